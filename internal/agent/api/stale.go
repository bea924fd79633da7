package api

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metascheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/internal/kube/apirequest"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// The texts never vary, so that kubectl prints each only once.
const (
	staleText        = "this answer may be stale: it is the node's stored copy, which is not following the cluster at present"
	staleWarning     = `299 - "` + staleText + `"`
	stalePodsWarning = `299 - "` + staleText + `; run 'edgeproxy status' on the node for the true state of its pods"`

	// kubeletWarningEvery spares kubelet's log. It logs every warning, and without
	// a link it repeats its reads every 10 s.
	kubeletWarningEvery = 10 * time.Minute
)

// warnIfStale makes a read's answer carry a Warning if it may be out of date. That
// is decided as the header is written, so it holds for every way to an answer.
// It must follow whatever replaces q.Link.
func (q *request) warnIfStale() {
	if q.r.Method != http.MethodGet {
		return
	}
	link := &observedLink{Link: q.Link}
	q.Link, q.w = link, &staleWriter{ResponseWriter: q.w, request: q, link: link}
}

// observedLink is the link for one read. It notes how the cluster took that.
type observedLink struct {
	Link
	asked, answered atomic.Bool
}

func (l *observedLink) Do(ctx context.Context, request transport.Request) (transport.Response, error) {
	if strings.HasPrefix(request.URI, apirequest.ColumnsPath) { // a table's columns, not its rows
		return l.Link.Do(ctx, request)
	}
	l.asked.Store(true)
	response, err := l.Link.Do(ctx, request)
	l.answered.Store(!unanswered(response, err))
	return response, err
}

type staleWriter struct {
	http.ResponseWriter
	request *request
	link    *observedLink
}

// Unwrap is for http.ResponseController.
func (w *staleWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *staleWriter) WriteHeader(code int) {
	q := w.request
	// That an object does not exist may be out of date too.
	fromData := code == http.StatusOK || code == http.StatusNotFound && q.info.Verb == "get"
	if fromData && w.stale() && q.wantsWarning() {
		warning := staleWarning
		if q.info.Is("pods") {
			warning = stalePodsWarning
		}
		w.Header().Add("Warning", warning)
	}
	w.ResponseWriter.WriteHeader(code)
}

func (w *staleWriter) stale() bool {
	q := w.request
	switch {
	case w.link.asked.Load():
		return !w.link.answered.Load()
	case q.Uplink.Silent():
		return true
	case q.info.Verb == "list" || q.info.Verb == "watch":
		var opts internalversion.ListOptions
		err := metascheme.ParameterCodec.DecodeParameters(q.info.Query, metav1.SchemeGroupVersion, &opts)
		return err != nil || !q.Store.QueryUpToDate(q.caller.Owner, q.query(&opts))
	default:
		return !q.Store.ObjectUpToDate(q.caller.Owner, q.info.GVR(), q.info.Key())
	}
}

func (q *request) wantsWarning() bool {
	return !q.isKubelet() || q.kubeletWarnings.Allow()
}
