package api

import (
	"context"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/kube/apirequest"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// linkFunc is a function as a Link.
type linkFunc func(context.Context, transport.Request) (transport.Response, error)

func (f linkFunc) Do(ctx context.Context, request transport.Request) (transport.Response, error) {
	return f(ctx, request)
}

// listenToKubelet sets a request up to tell the local layer what it says about one
// of the node's pods. What the caller is answered stays as it is. kubelet reports
// on one pod at a time, so these calls must not wait for a silent link.
func (q *request) listenToKubelet() {
	if q.caller != q.Store.Node || !q.info.Is("pods") {
		return
	}
	switch {
	case q.info.Verb == "patch" && q.info.Subresource == "status" && !q.info.Query.Has("dryRun"):
		q.Link = linkFunc(q.sendStatus)
	case q.isKubelet() && q.info.Verb == "get" && q.info.Subresource == "":
		q.listenToGet()
	case q.isKubelet() && q.isFirstRead():
		q.Store.KubeletStarted()
	}
}

// isKubelet tells kubelet from the people who use the node's kubeconfig too, and whose reads say nothing.
func (q *request) isKubelet() bool {
	return q.caller == q.Store.Node && strings.HasPrefix(q.r.UserAgent(), "kubelet")
}

// isFirstRead reports whether the request is an informer's first. Later ones name
// a version, or follow a 410.
func (q *request) isFirstRead() bool {
	version := q.info.Query.Get("resourceVersion")
	streamsList := q.info.Verb == "watch" && q.info.Query.Get("sendInitialEvents") == "true"
	return q.info.Verb == "list" && version == "0" || streamsList && (version == "" || version == "0")
}

func (q *request) listenToGet() {
	live := false
	q.Link = linkFunc(func(ctx context.Context, request transport.Request) (transport.Response, error) {
		defer q.Store.KubeletWaits()()
		response, err := q.Uplink.DoUnlessSilent(ctx, request)
		live = !unanswered(response, err)
		return response, err
	})
	q.onObject = func(pod []byte) { q.kubelet.Got(q.info.Key(), pod, live) }
}

func (q *request) sendStatus(ctx context.Context, request transport.Request) (transport.Response, error) {
	defer q.Store.KubeletWaits()()
	answered := q.kubelet.Patch(q.info.Key(), types.PatchType(apirequest.MediaType(request.Header)), request.Body)
	response, err := q.Uplink.DoUnlessSilent(ctx, request)
	if len(request.Body) > transport.MaxRequestBody { // it is cut short
		return response, err
	}
	if cause := answered(response); cause != nil {
		q.Log.Debug("a status patch changes nothing on this node", "pod", q.info.Key(), "cause", cause)
	}
	return response, err
}
