package api

import (
	"context"
	"net/http"
	"net/url"

	"github.com/tidwall/gjson"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/agent/responses"
	"edgeproxy.io/edgeproxy/internal/kube/apirequest"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// listOfQuery names the whole, current list for a query.
func listOfQuery(query transport.Query) responses.Get {
	uri := url.URL{Path: "/apis/" + query.Resource.GroupVersion().String()}
	if query.Resource.Group == "" {
		uri.Path = "/api/" + query.Resource.Version
	}
	if query.Namespace != "" {
		uri.Path += "/namespaces/" + query.Namespace
	}
	uri.Path += "/" + query.Resource.Resource
	selectors := url.Values{}
	if query.LabelSelector != "" {
		selectors.Set("labelSelector", query.LabelSelector)
	}
	if query.FieldSelector != "" {
		selectors.Set("fieldSelector", query.FieldSelector)
	}
	uri.RawQuery = selectors.Encode()
	return responses.Get{Path: uri.RequestURI(), Resource: query.Resource, Object: types.NamespacedName{Namespace: query.Namespace}}
}

// wantsCurrentList reports whether the whole, current list would satisfy a request.
// A server is free to disregard the limit.
func wantsCurrentList(opts *internalversion.ListOptions) bool {
	anyVersion := opts.ResourceVersion == "" || opts.ResourceVersion == "0"
	return !opts.Watch && opts.Continue == "" && anyVersion && opts.ResourceVersionMatch != metav1.ResourceVersionMatchExact
}

// serveWithoutCollection answers a list or a watch for which the store gave the
// error cause in place of a collection.
func (q *request) serveWithoutCollection(ctx context.Context, opts *internalversion.ListOptions, cause error) error {
	get := listOfQuery(q.query(opts))
	read := q.Store.BeginRead(q.caller, get)
	defer read.End()

	response, failure := transport.Response{}, cause
	// A subscription takes the right to watch, a resource that can be watched, and room.
	// An API server that is throttling needs no further request, and a watch could not follow that list.
	noRoom := apierrors.IsTooManyRequests(cause) && !apirequest.IsThrottled(cause)
	if !opts.Watch && (apierrors.IsForbidden(cause) || apierrors.IsMethodNotSupported(cause) || noRoom) {
		if opts.Continue != "" {
			return apierrors.NewResourceExpired("the collection that this continue token belongs to has ended; start the list again")
		}
		leave, err := q.seats.toForward(ctx)
		if err != nil {
			return err
		}
		defer leave()
		if err := q.dropLocalVersion(opts); err != nil {
			return err
		}
		response, failure = q.do(ctx, q.outgoing(nil))
	} else if !transport.Transient(cause) {
		if apierrors.IsNotFound(cause) { // as for a custom resource that is not installed
			read.Cache(transport.ErrorResponse(cause))
		}
		return cause
	}

	switch {
	case unanswered(response, failure):
		cached, have := q.Store.CachedResponse(q.caller.Owner, get)
		if have && (cached.Code == http.StatusNotFound || wantsCurrentList(opts)) {
			read.Answered()
			q.answeredBy("store")
			return q.answer(ctx, cached)
		}
	case response.Code != http.StatusOK:
		read.Cache(response)
	case wantsCurrentList(opts) && gjson.GetBytes(response.Body, "metadata.continue").String() == "":
		read.Cache(response)
	default:
		read.Answered() // the store fetches the whole list if a pod needs it
	}
	return q.answerFromLink(ctx, response, failure)
}

// dropLocalVersion asks for the latest list in place of one that is not older than a
// version. The cluster does not know local versions.
func (q *request) dropLocalVersion(opts *internalversion.ListOptions) error {
	switch version, _ := parseVersion(opts.ResourceVersion); {
	case version == 0:
	case !wantsExactList(opts):
		q.info.Query.Del("resourceVersion")
		q.info.Query.Del("resourceVersionMatch")
	case q.Store.IsRaised(q.info.GR(), version):
		return errNotTheClusters(version)
	}
	return nil
}

func errNotTheClusters(version uint64) error {
	return apierrors.NewResourceExpired("resource version " + formatVersion(version) + " is this node's own, and the list at it is not known")
}

// localiseList gives a forwarded list a version from which its client can watch.
func (q *request) localiseList(meta *metav1.ListMeta, items []gjson.Result, views []string) {
	cluster, _ := parseVersion(meta.ResourceVersion)
	opts, err := q.listOptions()
	if q.info.Verb != "list" || cluster == 0 || err != nil || opts.Continue != "" || meta.Continue != "" {
		return
	}
	byKey := make(map[types.NamespacedName]string, len(items))
	for i, item := range items {
		byKey[keyIn(item.Get("metadata"))] = views[i]
	}
	meta.ResourceVersion = formatVersion(q.Store.RecordList(q.caller.Owner, q.query(opts), cluster, byKey))
}
