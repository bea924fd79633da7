package api

import (
	"context"
	"encoding/json"
	"net/http"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"edgeproxy.io/edgeproxy/internal/kube/apirequest"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// answerTunnelReviews sets a request up so that kubelet's reviews of the tunnel's
// credentials are answered here. Every other review goes to the cluster.
func (q *request) answerTunnelReviews() {
	if q.caller != q.Store.Node || q.info.Verb != "create" {
		return
	}
	switch q.info.GVR() {
	case authenticationv1.SchemeGroupVersion.WithResource("tokenreviews"):
		q.Link = reviewing(q.Link, q.Tunnel.ReviewToken)
	case authorizationv1.SchemeGroupVersion.WithResource("subjectaccessreviews"):
		q.Link = reviewing(q.Link, q.Tunnel.ReviewAccess)
	}
}

// reviewing returns a Link that passes on only the reviews which answer leaves alone.
func reviewing[Review any](next Link, answer func(*Review) (answered bool)) Link {
	return linkFunc(func(ctx context.Context, request transport.Request) (transport.Response, error) {
		review := new(Review)
		content, err := apirequest.DecodeBody(apirequest.MediaType(request.Header), request.Body)
		if err != nil || runtime.DefaultUnstructuredConverter.FromUnstructured(content, review) != nil || !answer(review) {
			return next.Do(ctx, request)
		}
		body, err := json.Marshal(review)
		return transport.Response{Code: http.StatusCreated, Header: http.Header{"Content-Type": {runtime.ContentTypeJSON}}, Body: body}, err
	})
}
