package api

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"

	"github.com/tidwall/gjson"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/agent/store"
	"edgeproxy.io/edgeproxy/internal/apirequest"
	"edgeproxy.io/edgeproxy/internal/cow"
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
	if err := q.refreshView(ctx); err != nil {
		return err
	}
	if q.Store.Raised(q.info.GR(), q.info.Key()) {
		body = q.translate(body)
	}
	response, err := q.Link.Do(ctx, q.outgoing(body))
	switch {
	case errors.Is(err, transport.ErrOffline), q.info.Name == "", q.info.Query.Has("dryRun"):
	case err == nil && response.Code == http.StatusOK && q.info.Verb != "delete" && (q.info.Subresource == "" || q.info.Subresource == "status"):
		q.Store.Wrote(q.caller, q.info.GVR(), q.info.Key(), &response)
	case unanswered(response, err), response.Code < http.StatusMultipleChoices:
		q.Store.Wrote(q.caller, q.info.GVR(), q.info.Key(), nil)
	}
	return q.answerFromLink(ctx, response, err)
}

// refreshView reads an object again whose filtered copy a client may be writing
// back. If its view has changed, that raises its version and the copy conflicts.
// The proxy's own check would miss what the filters no longer hide.
func (q *request) refreshView(ctx context.Context) error {
	if q.info.Verb != "update" && q.info.Verb != "patch" || !q.Store.ShownFiltered(q.info.GR(), q.info.Key()) {
		return nil
	}
	response, err := q.Link.Do(ctx, transport.Request{Method: http.MethodGet, URI: q.info.ObjectPath(), Token: q.caller.Token})
	if unanswered(response, err) {
		return apierrors.NewServiceUnavailable("the write was not sent, because the object could not be read to check it")
	}
	if response.Code == http.StatusOK {
		q.localise(response.Body, response.Header.Get(apirequest.ViewHeader))
	}
	return nil
}

// translate puts the cluster's version in place of the local one on which a
// write depends. A body that does not parse is left for the API server to refuse.
func (q *request) translate(body []byte) []byte {
	mediaType := apirequest.MediaType(q.r.Header)
	if mediaType == string(types.JSONPatchType) {
		return q.translateOperations(body)
	}
	content, err := apirequest.DecodeBody(mediaType, body)
	if err != nil {
		return body
	}
	path := []string{"metadata", "resourceVersion"}
	switch {
	case q.info.Verb == "delete":
		path = []string{"preconditions", "resourceVersion"}
	case q.info.Subresource == "eviction":
		path = []string{"deleteOptions", "preconditions", "resourceVersion"}
	}
	version, changed := q.clusterVersion(cow.Get(content, path...))
	if !changed {
		return body
	}
	translated, err := json.Marshal(cow.Set(content, version, path...))
	if err != nil {
		return body
	}
	if q.info.Verb != "patch" { // a patch's type stays, and YAML includes JSON
		q.r.Header.Set("Content-Type", runtime.ContentTypeJSON)
	}
	return translated
}

func (q *request) translateOperations(body []byte) []byte {
	var operations []map[string]json.RawMessage
	if json.Unmarshal(body, &operations) != nil {
		return body
	}
	for _, op := range operations {
		if gjson.ParseBytes(op["path"]).String() == "/metadata/resourceVersion" {
			if version, changed := q.clusterVersion(gjson.ParseBytes(op["value"]).Value()); changed {
				op["value"] = strconv.AppendQuote(nil, version)
			}
		}
	}
	translated, err := json.Marshal(operations)
	if err != nil {
		return body
	}
	return translated
}

func (q *request) clusterVersion(value any) (version string, changed bool) {
	text, _ := value.(string)
	local, err := parseVersion(text)
	if err != nil || local == 0 {
		return text, false
	}
	cluster := q.Store.ClusterVersion(q.info.GR(), q.info.Key(), local)
	return formatVersion(cluster), cluster != local
}

// serveToken is the one write that is answered without a link: with the last
// token that was issued for the same pod and audiences. kubelet cannot start a
// pod without one.
func (q *request) serveToken(ctx context.Context, body []byte) error {
	content, err := apirequest.DecodeBody(apirequest.MediaType(q.r.Header), body)
	wanted := store.TokenRequest{Namespace: q.info.Namespace, ServiceAccount: q.info.Name, PodUID: cow.String(content, "spec", "boundObjectRef", "uid")}
	if err != nil || wanted.PodUID == "" {
		return q.forwardAndAnswer(ctx, body)
	}
	for _, audience := range cow.List(content, "spec", "audiences") {
		wanted.Audiences = append(wanted.Audiences, cow.String(audience))
	}
	slices.Sort(wanted.Audiences)

	response, err := q.Link.Do(ctx, q.outgoing(body))
	if kept := q.Store.KeptToken(wanted); kept != nil && unanswered(response, err) {
		q.answeredBy("store")
		return q.writeObject(ctx, http.StatusCreated, kept)
	}
	switch response.Code {
	case http.StatusCreated:
		q.Store.KeepToken(wanted, response.Body)
		// The link may be gone by the time that the pod first shows this token.
		token := gjson.GetBytes(response.Body, "status.token").String()
		if owner, ok := ownerOfIssued(token); ok && len(wanted.Audiences) == 0 {
			q.Store.SetIdentity(token, owner)
		}
	case http.StatusForbidden, http.StatusNotFound:
		q.Store.KeepToken(wanted, nil)
	}
	return q.answerFromLink(ctx, response, err)
}
