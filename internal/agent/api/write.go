package api

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"edgeproxy.io/edgeproxy/internal/agent/store"
	"edgeproxy.io/edgeproxy/internal/agent/tokens"
	"edgeproxy.io/edgeproxy/internal/kube/apirequest"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// readBody stops one byte over the limit on size, for which the link answers 413.
// It refuses a smaller body that would expand past the other limits.
func (q *request) readBody() ([]byte, error) {
	body, err := io.ReadAll(io.LimitReader(q.r.Body, transport.MaxRequestBody+1))
	if err != nil {
		return nil, apierrors.NewBadRequest("reading the body: " + err.Error())
	}
	if len(body) > transport.MaxRequestBody {
		return body, nil
	}
	leave, err := q.toDecode(body)
	if err != nil {
		return nil, err
	}
	defer leave()
	return body, q.info.CheckBody(q.r.Header, body)
}

// toDecode makes the heavy bodies of pods take turns. The node's never wait.
func (q *request) toDecode(body []byte) (leave func(), err error) {
	if q.caller == q.Store.Node {
		return func() {}, nil
	}
	return q.bodies.Enter(q.r.Context(), q.caller.Owner, q.r.Header, body)
}

// serveWrite forwards a write once. Without a link it fails at once with 503.
func (q *request) serveWrite(ctx context.Context) error {
	body, err := q.readBody()
	if err != nil {
		return err
	}
	if len(body) > transport.MaxRequestBody { // it is cut short, and must not be edited
		return q.forwardAndAnswer(ctx, body)
	}
	if err := q.checkRootCA(body); err != nil {
		return err
	}
	if q.info.Verb == "create" && q.info.Is("serviceaccounts") && q.info.Subresource == "token" && q.caller.Token == "" && !q.info.Query.Has("dryRun") {
		return q.serveToken(ctx, body)
	}
	request := q.outgoing(body)
	if q.info.Name != "" {
		leave, err := q.toDecode(body)
		if err != nil {
			return err
		}
		defer leave() // also after a panic
		if err := q.translate(&request); err != nil {
			return err
		}
		leave()
	}
	write := q.Store.BeginWrite(q.caller, q.info.GVR())
	response, err := q.do(ctx, request)
	if !errors.Is(err, transport.ErrOffline) && !q.info.Query.Has("dryRun") {
		q.endWrite(write, response, err)
	}
	return q.answerFromLink(ctx, response, err)
}

// acknowledge makes later lists wait for a write that has been carried out.
func (q *request) acknowledge(response []byte) {
	metadata := gjson.GetBytes(response, "metadata")
	switch version := metadata.Get("resourceVersion").Uint(); {
	case q.info.Subresource == "token", version == 0 && q.info.Name == "" && q.info.Verb == "create": // nothing was stored
	// The response to a deletion, or to the removal of the last finalizer, has the version before it.
	case strings.HasPrefix(q.info.Verb, "delete"), metadata.Get("deletionTimestamp").Exists():
		q.Store.Acknowledged(q.info.GR(), 0)
	default:
		q.Store.Acknowledged(q.info.GR(), version)
	}
}

// endWrite tells the store what a write that was sent may have done.
func (q *request) endWrite(write store.Write, response transport.Response, err error) {
	if err == nil && response.Code < http.StatusMultipleChoices {
		q.acknowledge(response.Body)
	}
	object := q.info.Key()
	if q.info.Verb == "create" && object.Name == "" {
		if object.Name = gjson.GetBytes(response.Body, "metadata.name").String(); object.Name == "" {
			return // it failed, or was a review, or the link broke and nobody has heard of the object
		}
	}
	switch {
	case unanswered(response, err):
		write.End(object, store.Unknown, response)
	case response.Code >= http.StatusMultipleChoices, q.info.Subresource == "token":
	case strings.HasPrefix(q.info.Verb, "delete"):
		write.End(object, store.Deleted, response)
	case q.info.Subresource == "" || q.info.Subresource == "status":
		write.End(object, store.Stored, response)
	default:
		write.End(object, store.Changed, response)
	}
}

// serveToken is the one write that is answered without a link: with the last
// token that was issued for the same pod and audiences. kubelet cannot start a
// pod without one.
func (q *request) serveToken(ctx context.Context, body []byte) error {
	content, err := apirequest.DecodeBody(apirequest.MediaType(q.r.Header), body)
	wanted := tokens.Request{Namespace: q.info.Namespace, ServiceAccount: q.info.Name, PodUID: cow.String(content, "spec", "boundObjectRef", "uid")}
	if err != nil || wanted.PodUID == "" {
		return q.forwardAndAnswer(ctx, body)
	}
	for _, audience := range cow.List(content, "spec", "audiences") {
		wanted.Audiences = append(wanted.Audiences, cow.String(audience))
	}
	slices.Sort(wanted.Audiences)

	response, err := q.Link.Do(ctx, q.outgoing(body))
	if cached := q.Store.Tokens.Issued(wanted); cached != nil && unanswered(response, err) {
		q.Store.Tokens.Interrupted() // the link may be up, and the API server down
		q.answeredBy("store")
		return q.writeObject(ctx, http.StatusCreated, cached)
	}
	switch response.Code {
	case http.StatusCreated:
		q.Store.Tokens.SetIssued(wanted, response.Body)
	case http.StatusForbidden, http.StatusNotFound:
		q.Store.Tokens.SetIssued(wanted, nil)
	}
	return q.answerFromLink(ctx, response, err)
}
