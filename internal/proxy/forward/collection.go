package forward

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metascheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"edgeproxy.io/edgeproxy/internal/proxy/forward/guard"
	"edgeproxy.io/edgeproxy/internal/proxy/selector"
	"edgeproxy.io/edgeproxy/internal/wire/canon"
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// checkedPage is how many objects of a collection are held at once.
const checkedPage = "250"

// deleteCollection deletes a collection if the selectors pick the same objects from
// the node's view as from the cluster. It lists them, and then has the API server
// delete those of that very version, so that no object made since is among them.
func (x *exchange) deleteCollection(ctx context.Context) (none transport.Response, err error) {
	// The list may be made with the proxy's rights, and costs more than a review.
	if err := x.access.Check(ctx, x.caller, x.action()); err != nil {
		return none, err
	}
	sel, err := x.selector()
	if err != nil {
		return none, err
	}
	query := url.Values{"fieldSelector": {sel.QueryFields()}, "limit": {checkedPage}, "continue": x.info.Query["continue"]}
	if x.info.Query.Get("resourceVersionMatch") == string(metav1.ResourceVersionMatchExact) {
		query["resourceVersion"], query["resourceVersionMatch"] = x.info.Query["resourceVersion"], x.info.Query["resourceVersionMatch"]
	}
	var list *unstructured.Unstructured
	for list == nil || list.GetContinue() != "" {
		response, err := x.readForCheck(ctx, (&url.URL{Path: x.info.Path, RawQuery: query.Encode()}).RequestURI())
		switch {
		case err != nil:
			return none, err
		case response.Code == http.StatusForbidden:
			return none, apierrors.NewServiceUnavailable(fmt.Sprintf("the proxy must list %s to check this request, and may not", x.info.GR()))
		case response.Code != http.StatusOK:
			return response, nil
		}
		content, err := canon.Unmarshal(response.Body)
		if err != nil {
			return none, apierrors.NewInternalError(err)
		}
		list = cow.Object(content)
		if err := x.checkSelection(ctx, list, sel); err != nil {
			return none, err
		}
		query = url.Values{"fieldSelector": query["fieldSelector"], "limit": query["limit"], "continue": {list.GetContinue()}}
	}
	return x.deleteAt(ctx, list.GetResourceVersion())
}

// deleteAt deletes the objects that the collection had at a version.
func (x *exchange) deleteAt(ctx context.Context, version string) (none transport.Response, err error) {
	// A continue token names a version itself, and an aggregated API may have none.
	if x.info.Query.Get("continue") != "" || version == "" {
		return x.send(ctx, x.request)
	}
	// Without a body the options are read from the query, and the version would be a precondition on each object.
	if len(x.request.Body) == 0 {
		var options metav1.DeleteOptions
		if err := metascheme.ParameterCodec.DecodeParameters(x.info.Query, metav1.SchemeGroupVersion, &options); err != nil {
			return none, apierrors.NewBadRequest(err.Error())
		}
		if x.request.Body, err = json.Marshal(options); err != nil {
			return none, err
		}
		x.request.Header.Set("Content-Type", runtime.ContentTypeJSON)
	}
	return x.sendWith(ctx, url.Values{"resourceVersion": {version}, "resourceVersionMatch": {string(metav1.ResourceVersionMatchExact)}})
}

// checkSelection refuses the deletion if a page of the collection has an object that
// is selected as it is stored but not as the node lists it, or the other way round.
func (x *exchange) checkSelection(ctx context.Context, list *unstructured.Unstructured, sel *selector.Selector) error {
	if err := x.filters.InputRefusal(x.info.GR()); err != nil {
		return err
	}
	items, err := itemsOf(list)
	if err != nil {
		return err
	}
	for _, stored := range items {
		outcome := x.filter(stored, false)
		inCluster, clusterErr := selects(sel, stored)
		inView, viewErr := selects(sel, outcome.Object)
		switch {
		case clusterErr != nil || viewErr != nil:
			return apierrors.NewInternalError(fmt.Errorf("%s %s cannot be checked against the selectors", x.info.GR(), stored.GetName()))
		case outcome.Held && inCluster:
			return guard.HeldError(x.info, stored.GetName())
		case inCluster != inView:
			return x.refuse(ctx, x.guardRequest().RefuseCollection())
		}
	}
	return nil
}

// selects is false for nil, which stands for an object that the node does not get.
func selects(sel *selector.Selector, u *unstructured.Unstructured) (bool, error) {
	if u == nil || !sel.Narrows() {
		return u != nil, nil
	}
	o, err := cache.NewObject(u)
	return err == nil && sel.Matches(o), err
}
