package api

import (
	"bytes"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/kube/apirequest"
	"edgeproxy.io/edgeproxy/internal/wire/bookkeeping"
	"edgeproxy.io/edgeproxy/internal/wire/canon"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// wantsBookkeeping reports whether the answer is to have the managedFields and the
// last-applied annotation that the filter strip removes. See package bookkeeping.
func (q *request) wantsBookkeeping() bool {
	switch {
	case q.format.as.Kind == kindTable, q.info.Verb == "watch", q.info.Verb == "deletecollection":
		return false
	case q.info.Verb == "list":
		return q.mayPrune()
	case q.program() == "kubelet", q.program() == "kube-proxy":
		return false
	case q.caller != q.Store.Node, q.tracksManagers():
		return true
	default:
		// A distribution's kubelet can have any name. These are what it keeps sending.
		return !slices.Contains([]string{"nodes", "leases", "pods", "events"}, q.info.Resource)
	}
}

// tracksManagers reports whether the client has a use for the managedFields of any
// object. Others get them only of one that has been applied, so that the rest are
// the same in a response as in a list.
func (q *request) tracksManagers() bool {
	return q.fromKubectl() || q.fromHelm() || q.info.Query.Has("fieldManager")
}

// askForBookkeeping makes the link fetch it, for withBookkeeping. Whatever else
// handles the response, the store included, sees the node's usual copy.
func (q *request) askForBookkeeping() {
	if !q.wantsBookkeeping() {
		return
	}
	next := q.Link
	q.Link = linkFunc(func(ctx context.Context, request transport.Request) (transport.Response, error) {
		if !q.isOwn(request) {
			return next.Do(ctx, request)
		}
		if err := q.checkApply(request.Body); err != nil {
			return transport.ErrorResponse(err), nil
		}
		request.Header = request.Header.Clone()
		switch {
		case q.knowsLastApplied(request):
			request.Header.Set(bookkeeping.Header, bookkeeping.Seen)
		case q.tracksManagers():
			request.Header.Set(bookkeeping.Header, bookkeeping.Wanted)
		default:
			request.Header.Set(bookkeeping.Header, bookkeeping.IfApplied)
		}
		response, err := next.Do(ctx, request)
		if unanswered(response, err) {
			return response, err
		}
		if q.bookkeeping, err = bookkeeping.Detach(response.Header); err != nil {
			return transport.Response{}, apierrors.NewInternalError(fmt.Errorf("the proxy's bookkeeping is malformed: %w", err))
		}
		q.answeredLive = true
		if err := q.checkPrune(); err != nil {
			return transport.ErrorResponse(err), nil
		}
		return response, nil
	})
}

// knowsLastApplied reports whether a write that removes the annotation is meant to.
// Others may come from a list's copy, which never had it.
func (q *request) knowsLastApplied(write transport.Request) bool {
	if q.info.Verb != "patch" && q.info.Verb != "update" {
		return false
	}
	declares := apirequest.MediaType(write.Header) == string(types.ApplyYAMLPatchType)
	return declares || namesLastApplied(write.Body) || q.lastGet() == gotRecord
}

// namesLastApplied leaves out the key's prefix, after which a JSON Patch escapes the slash.
func namesLastApplied(body []byte) bool {
	return bytes.Contains(body, []byte(path.Base(corev1.LastAppliedConfigAnnotation)))
}

// withBookkeeping returns an object of the answer with what came beside it.
func (q *request) withBookkeeping(object []byte) []byte {
	if len(q.bookkeeping) == 0 {
		return object
	}
	metadata := gjson.GetBytes(object, "metadata")
	fields, ok := q.bookkeeping[bookkeeping.Key(metadata.Get("namespace").Str, metadata.Get("name").Str)]
	if !ok {
		return object
	}
	content, err := canon.Unmarshal(object)
	if err != nil {
		return object
	}
	return encodeOr(object, fields.AddTo(content))
}

// isOwn tells the client's request from those that are made on the way, as for a token.
func (q *request) isOwn(request transport.Request) bool {
	own, _, _ := strings.Cut(q.info.URI(), "?")
	sent, _, _ := strings.Cut(request.URI, "?")
	return request.Method == q.r.Method && sent == own
}
