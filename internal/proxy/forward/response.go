package forward

import (
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"edgeproxy.io/edgeproxy/internal/wire/canon"
	"edgeproxy.io/edgeproxy/internal/wire/viewhash"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// filterResponse puts the objects of a successful response through the chain.
func (x *exchange) filterResponse(response transport.Response) (transport.Response, error) {
	content, err := canon.Unmarshal(response.Body)
	if err != nil {
		return response, apierrors.NewInternalError(fmt.Errorf("the API server's response cannot be filtered: %w", err))
	}
	u := cow.Object(content)
	var views []string
	switch {
	case !x.info.IsOwnKind(u.GetAPIVersion(), u.GetKind()):
		return response, nil
	case x.info.Verb == "list" || x.info.Verb == "deletecollection":
		response.Body, views, err = x.filterList(u)
	default:
		x.remember(response.Body)
		views = make([]string, 1)
		response.Body, views[0], err = x.filterObject(u)
	}
	viewhash.Set(response.Header, views...)
	if len(response.Body)+len(response.Header.Get(viewhash.Header)) > transport.MaxResponseBody {
		return response, tooLarge()
	}
	return response, err
}

func (x *exchange) filter(u *unstructured.Unstructured, direct bool) filter.Outcome {
	return x.filters.Filter(x.caller.Node, filter.Request{Resource: x.info.GVR(), Object: u, Direct: direct, Explain: true})
}

func (x *exchange) filterObject(u *unstructured.Unstructured) (object []byte, view string, err error) {
	switch outcome := x.filter(u, true); {
	case outcome.Object != nil:
		encoding, err := canon.Marshal(outcome.Object.Object)
		return encoding.JSON, viewOf(outcome, encoding.JSON), err
	case x.info.Verb != "get":
		encoding, err := canon.Marshal(receipt(u))
		return encoding.JSON, viewhash.Of(encoding.JSON), err
	case outcome.Held:
		return nil, "", x.held(x.info.Name)
	default:
		return nil, "", apierrors.NewNotFound(x.info.GR(), x.info.Name)
	}
}

// viewOf names the node's copy, unless writing that back can do no harm.
func viewOf(outcome filter.Outcome, object []byte) string {
	if !alters(outcome) && !strips(outcome) {
		return ""
	}
	return viewhash.Of(object)
}

// alters reports whether a filter that is not restorable changed the object.
func alters(outcome filter.Outcome) bool {
	return slices.ContainsFunc(outcome.Trace, func(s filter.StepTrace) bool { return s.Verdict == filter.Changed && !s.Restorable })
}

// strips reports whether the node's copy lacks something that a write has to get back.
func strips(outcome filter.Outcome) bool {
	_, restored := restore(outcome, outcome.Object.Object)
	return restored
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
