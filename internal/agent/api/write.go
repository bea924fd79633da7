package api

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"

	"github.com/tidwall/gjson"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"edgeproxy.io/edgeproxy/internal/agent/tokens"
	"edgeproxy.io/edgeproxy/internal/kube/apirequest"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// readBody stops one byte over the limit, for which the link answers 413.
func (q *request) readBody() ([]byte, error) {
	body, err := io.ReadAll(io.LimitReader(q.r.Body, transport.MaxRequestBody+1))
	if err != nil {
		return nil, apierrors.NewBadRequest("reading the body: " + err.Error())
	}
	return body, nil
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
		q.translate(&request)
	}
	response, err := q.Link.Do(ctx, request)
	switch {
	case errors.Is(err, transport.ErrOffline), q.info.Name == "", q.info.Query.Has("dryRun"):
	case err == nil && response.Code == http.StatusOK && q.info.Verb != "delete" && (q.info.Subresource == "" || q.info.Subresource == "status"):
		q.Store.Wrote(q.caller, q.info.GVR(), q.info.Key(), &response)
	case unanswered(response, err), response.Code < http.StatusMultipleChoices:
		q.Store.Wrote(q.caller, q.info.GVR(), q.info.Key(), nil)
	}
	return q.answerFromLink(ctx, response, err)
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
		q.answeredBy("store")
		return q.writeObject(ctx, http.StatusCreated, cached)
	}
	switch response.Code {
	case http.StatusCreated:
		q.Store.Tokens.SetIssued(wanted, response.Body)
		// The link may be gone by the time that the pod first shows this token.
		token := gjson.GetBytes(response.Body, "status.token").String()
		if owner, ok := ownerOfIssued(token); ok && len(wanted.Audiences) == 0 {
			q.Store.Tokens.SetIdentity(token, owner)
		}
	case http.StatusForbidden, http.StatusNotFound:
		q.Store.Tokens.SetIssued(wanted, nil)
	}
	return q.answerFromLink(ctx, response, err)
}
