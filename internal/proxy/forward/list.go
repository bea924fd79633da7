package forward

import (
	"context"
	"encoding/json"
	"errors"
	"net/url"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"edgeproxy.io/edgeproxy/internal/proxy/forward/guard"
	"edgeproxy.io/edgeproxy/internal/proxy/selector"
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

func (x *exchange) selector() (*selector.Selector, error) {
	return selector.Parse(x.info.GR(), "", x.info.Query.Get("labelSelector"), x.info.Query.Get("fieldSelector"))
}

// listUnselected leaves to filterList what a filter can change. The API server
// would select by the stored values.
func (x *exchange) listUnselected(ctx context.Context) (transport.Response, error) {
	sel, err := x.selector()
	if err != nil {
		return transport.Response{}, err
	}
	return x.sendWith(ctx, url.Values{"labelSelector": nil, "fieldSelector": {sel.QueryFields()}})
}

// filterList returns the node's copy of a list, and the hash of each item.
func (x *exchange) filterList(list *unstructured.Unstructured) (body []byte, hashes []string, err error) {
	sel, err := x.selector()
	if err != nil {
		return nil, nil, err
	}
	items := []any{}
	for _, item := range cow.List(list.Object, "items") {
		content, ok := item.(map[string]any)
		if !ok {
			return nil, nil, apierrors.NewInternalError(errors.New("the API server listed something that is not an object"))
		}
		// The items of built-in lists carry no kind, and filters expect one.
		if content["kind"] == nil {
			content["apiVersion"], content["kind"] = list.GetAPIVersion(), strings.TrimSuffix(list.GetKind(), "List")
		}
		outcome := x.filter(cow.Object(content), false)
		if outcome.Held {
			// Leaving it out would look like a deletion.
			return nil, nil, guard.HeldError(x.info, cow.String(content, "metadata", "name"))
		}
		if outcome.Object == nil {
			continue
		}
		if o, err := cache.NewObject(outcome.Object); err != nil {
			return nil, nil, err
		} else if sel.Matches(o) {
			items, hashes = append(items, json.RawMessage(o.JSON())), append(hashes, hashOf(outcome, o.JSON()))
		}
	}
	// The count would give hidden objects away.
	unstructured.RemoveNestedField(list.Object, "metadata", "remainingItemCount")
	list.Object["items"] = items
	body, err = json.Marshal(list.Object)
	return body, hashes, err
}
