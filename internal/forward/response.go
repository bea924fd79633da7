package forward

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/cespare/xxhash/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"edgeproxy.io/edgeproxy/internal/apirequest"
	"edgeproxy.io/edgeproxy/internal/canon"
	"edgeproxy.io/edgeproxy/internal/cow"
	"edgeproxy.io/edgeproxy/internal/selector"
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// filterResponse puts the objects of a successful response through the chain.
func (x *exchange) filterResponse(response transport.Response) (transport.Response, error) {
	content, err := canon.Unmarshal(response.Body)
	if err != nil {
		return response, apierrors.NewInternalError(fmt.Errorf("the API server's response cannot be filtered: %w", err))
	}
	u, altered := cow.Object(content), false
	switch {
	case !x.info.IsOwnKind(u.GetAPIVersion(), u.GetKind()):
		return response, nil
	case x.info.Verb == "list" || x.info.Verb == "deletecollection":
		content, err = x.filterList(u)
	default:
		x.remember(response.Body)
		content, altered, err = x.filterObject(u)
	}
	if err != nil {
		return response, err
	}
	if response.Body, err = json.Marshal(content); altered {
		response.Header.Set(apirequest.ViewHeader, strconv.FormatUint(xxhash.Sum64(response.Body), 36))
	}
	return response, err
}

func (x *exchange) filter(u *unstructured.Unstructured, direct, explain bool) filter.Outcome {
	return x.filters.Filter(x.caller.Node, filter.Request{Resource: x.info.GVR(), Object: u, Direct: direct, Explain: explain})
}

func (x *exchange) filterObject(u *unstructured.Unstructured) (content map[string]any, altered bool, err error) {
	switch outcome := x.filter(u, true, x.chain.Shields(x.info.GR())); {
	case outcome.Object != nil:
		return outcome.Object.Object, alters(outcome), nil
	case x.info.Verb != "get":
		return receipt(u), true, nil
	case outcome.Held:
		return nil, false, x.held(x.info.Name)
	default:
		return nil, false, apierrors.NewNotFound(x.info.GR(), x.info.Name)
	}
}

// alters reports whether a filter that is not restorable changed the object.
func alters(outcome filter.Outcome) bool {
	return slices.ContainsFunc(outcome.Trace, func(s filter.StepTrace) bool { return s.Verdict == filter.Changed && !s.Restorable })
}

// held is a 503, on which the agent answers a read from the copy that it has.
func (x *exchange) held(name string) error {
	return apierrors.NewServiceUnavailable(fmt.Sprintf("a filter fails on %s %s; the proxy's log and the object's Events say why", x.info.GR(), name))
}

// receipt stands in for an object that was written but may not be shown. The
// write has happened, so an error would be a lie.
func receipt(u *unstructured.Unstructured) map[string]any {
	content := map[string]any{"apiVersion": u.GetAPIVersion(), "kind": u.GetKind()}
	for _, field := range []string{"name", "namespace", "uid", "resourceVersion", "deletionTimestamp"} {
		if value := cow.Get(u.Object, "metadata", field); value != nil {
			content = cow.Set(content, value, "metadata", field)
		}
	}
	// kubelet does not finish a pod's deletion without it.
	if phase := cow.Get(u.Object, "status", "phase"); phase != nil && u.GetKind() == "Pod" {
		content = cow.Set(content, phase, "status", "phase")
	}
	return content
}

func (x *exchange) filterList(list *unstructured.Unstructured) (map[string]any, error) {
	sel, err := selector.Parse(x.info.GR(), "", x.info.Query.Get("labelSelector"), x.info.Query.Get("fieldSelector"))
	if err != nil {
		return nil, err
	}
	kind := list.GetKind()
	kind = kind[:max(len(kind)-len("List"), 0)]
	items := []any{}
	for _, item := range cow.List(list.Object, "items") {
		content, ok := item.(map[string]any)
		if !ok {
			return nil, apierrors.NewInternalError(errors.New("the API server listed something that is not an object"))
		}
		// The items of built-in lists carry no kind, and filters expect one.
		content["apiVersion"], content["kind"] = list.GetAPIVersion(), kind
		outcome := x.filter(cow.Object(content), false, false)
		if outcome.Held {
			// Leaving it out would look like a deletion.
			return nil, x.held(cow.String(content, "metadata", "name"))
		}
		if outcome.Object == nil {
			continue
		}
		if o, err := cache.NewObject(outcome.Object); err != nil {
			return nil, err
		} else if sel.Matches(o) {
			items = append(items, json.RawMessage(o.JSON()))
		}
	}
	// The count would give hidden objects away.
	unstructured.RemoveNestedField(list.Object, "metadata", "remainingItemCount")
	list.Object["items"] = items
	return list.Object, nil
}
