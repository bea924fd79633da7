package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"edgeproxy.io/edgeproxy/internal/agent/trust"
	"edgeproxy.io/edgeproxy/internal/kube/apirequest"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// checkRootCA keeps the agent's CA out of the cluster, where every pod would trust it.
func (q *request) checkRootCA(body []byte) error {
	named := q.isRootCA(q.info.Name) || q.info.Is("configmaps") && q.info.Verb == "create" && bytes.Contains(body, []byte(rootCA))
	if named && q.ca.MayBeIn(body) {
		return apierrors.NewForbidden(q.info.GR(), rootCA, errors.New("edgeproxy refuses this write: it would store the CA that the agent added to this node's copy"))
	}
	return nil
}

// keepCAOnNode removes the agent's CA from a write to any other object that withCA
// may have added it to, so that the cluster gets what it would get from elsewhere.
func (q *request) keepCAOnNode() {
	if q.r.Method == http.MethodGet || !q.info.Is("configmaps") && !q.info.Is("secrets") && !q.isTrustBundle() {
		return
	}
	next := q.Link
	q.Link = linkFunc(func(ctx context.Context, request transport.Request) (transport.Response, error) {
		if q.isOwn(request) && len(request.Body) <= transport.MaxRequestBody && q.ca.MayBeIn(request.Body) {
			if err := q.removeCA(&request); err != nil {
				return transport.ErrorResponse(err), nil
			}
		}
		return next.Do(ctx, request)
	})
}

// removeCA leaves a body that does not parse for the API server to refuse.
func (q *request) removeCA(write *transport.Request) error {
	leave, err := q.toDecode(write.Body)
	if err != nil {
		return err
	}
	defer leave()
	mediaType := apirequest.MediaType(write.Header)
	if mediaType == string(types.JSONPatchType) {
		var operations []any
		if kjson.Unmarshal(write.Body, &operations) == nil {
			write.Body, err = json.Marshal(q.withoutCA(operations))
		}
		return err
	}
	if content, decodeErr := apirequest.DecodeBody(mediaType, write.Body); decodeErr == nil {
		q.withoutCA(content)
		err = q.editBody(write, content)
	}
	return err
}

// withoutCA edits maps and lists in place.
func (q *request) withoutCA(value any) any {
	switch value := value.(type) {
	case map[string]any:
		for key, field := range value {
			value[key] = q.withoutCA(field)
		}
	case []any:
		for i, item := range value {
			value[i] = q.withoutCA(item)
		}
	case string:
		return trust.InBase64(string(q.ca.Remove([]byte(value))), q.ca.Remove)
	}
	return value
}
