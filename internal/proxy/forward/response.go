package forward

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"edgeproxy.io/edgeproxy/internal/proxy/forward/guard"
	"edgeproxy.io/edgeproxy/internal/proxy/selector"
	"edgeproxy.io/edgeproxy/internal/wire/bookkeeping"
	"edgeproxy.io/edgeproxy/internal/wire/canon"
	"edgeproxy.io/edgeproxy/internal/wire/viewhash"
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// filterResponse puts the objects of a successful response through the chain.
func (x *exchange) filterResponse(response transport.Response) (transport.Response, error) {
	// A write has happened by now, and gets its answer. strip reads nothing that can be stale.
	if x.request.Method == http.MethodGet && x.chain.Shields(x.info.GR()) {
		if err := x.filters.InputRefusal(x.info.GR()); err != nil {
			return response, err
		}
	}
	content, err := canon.Unmarshal(response.Body)
	if err != nil {
		return response, apierrors.NewInternalError(fmt.Errorf("the API server's response cannot be filtered: %w", err))
	}
	u := cow.Object(content)
	var hashes []string
	switch {
	case !x.info.IsOwnKind(u.GetAPIVersion(), u.GetKind()):
		return response, nil
	case x.info.Verb == "list" || x.info.Verb == "deletecollection":
		response.Body, hashes, err = x.filterList(u)
	default:
		x.cacheWritten(response.Body)
		hashes = make([]string, 1)
		response.Body, hashes[0], err = x.filterObject(u)
	}
	viewhash.Set(response.Header, hashes...)
	err = cmp.Or(err, x.bookkeeping.Attach(response.Header))
	if len(response.Body)+len(response.Header.Get(viewhash.Header))+len(response.Header.Get(bookkeeping.Header)) > transport.MaxResponseBody {
		return response, tooLarge()
	}
	return response, err
}

func (x *exchange) filter(u *unstructured.Unstructured, direct bool) filter.Outcome {
	return x.filters.Filter(x.caller.Node, filter.Request{Resource: x.info.GVR(), Object: u, Direct: direct, Explain: true})
}

func (x *exchange) filterObject(u *unstructured.Unstructured) (object []byte, hash string, err error) {
	switch outcome := x.filter(u, true); {
	case outcome.Object != nil:
		encoding, err := canon.Marshal(outcome.Object.Object)
		if err == nil && x.wantsBookkeeping() {
			err = x.collectBookkeeping(u, outcome)
		}
		return encoding.JSON, hashOf(outcome, encoding.JSON), err
	case x.info.Verb != "get":
		encoding, err := canon.Marshal(receipt(u))
		return encoding.JSON, viewhash.Of(encoding.JSON), err
	case outcome.Held:
		return nil, "", guard.HeldError(x.info, x.info.Name)
	default:
		return nil, "", apierrors.NewNotFound(x.info.GR(), x.info.Name)
	}
}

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
	stored, err := itemsOf(list)
	if err != nil {
		return nil, nil, err
	}
	items := []any{}
	for i, u := range stored {
		outcome := x.filter(u, false)
		if outcome.Held {
			// Leaving it out would look like a deletion.
			return nil, nil, guard.HeldError(x.info, u.GetName())
		}
		if outcome.Object == nil {
			continue
		}
		// An item without a name, such as a metric's sample, is no object. Only its server knows what selects it.
		isObject := u.GetName() != ""
		if !isObject && outcome.Unchanged {
			items, hashes = append(items, cow.List(list.Object, "items")[i]), append(hashes, "")
			continue
		}
		o, err := cache.NewObject(outcome.Object)
		if err != nil {
			return nil, nil, err
		}
		if isObject && !sel.Matches(o) {
			continue
		}
		items, hashes = append(items, json.RawMessage(o.JSON())), append(hashes, hashOf(outcome, o.JSON()))
		if x.wantsBookkeeping() {
			if err := x.collectBookkeeping(u, x.filter(u, true)); err != nil {
				return nil, nil, err
			}
		}
	}
	// The count would give hidden objects away.
	unstructured.RemoveNestedField(list.Object, "metadata", "remainingItemCount")
	list.Object["items"] = items
	body, err = json.Marshal(list.Object)
	return body, hashes, err
}

func itemsOf(list *unstructured.Unstructured) (items []*unstructured.Unstructured, _ error) {
	for _, item := range cow.List(list.Object, "items") {
		content, ok := item.(map[string]any)
		if !ok {
			return nil, apierrors.NewInternalError(errors.New("the API server listed something that is not an object"))
		}
		// The items of built-in lists carry no kind, and filters expect one.
		if content["kind"] == nil {
			content = cow.Set(content, list.GetAPIVersion(), "apiVersion")
			content["kind"] = strings.TrimSuffix(list.GetKind(), "List")
		}
		items = append(items, cow.Object(content))
	}
	return items, nil
}

// hashOf identifies the node's copy, unless writing that back can do no harm.
func hashOf(outcome filter.Outcome, object []byte) string {
	if !guard.Alters(outcome) && !guard.Strips(outcome) {
		return ""
	}
	return viewhash.Of(object)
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

// filterRefusal keeps the API server from quoting what the filters hide. Its
// reasons for refusing a write can contain any stored value and, for a patch that
// does not decode, the whole object. The code, reason and fields stay.
func (x *exchange) filterRefusal(ctx context.Context, response transport.Response) transport.Response {
	quoting := []int{http.StatusBadRequest, http.StatusUnprocessableEntity, http.StatusInternalServerError}
	var status metav1.Status
	if !x.guardRequest().WritesObject() || !slices.Contains(quoting, response.Code) || json.Unmarshal(response.Body, &status) != nil {
		return response
	}
	var causes []metav1.StatusCause
	if status.Details != nil {
		causes = status.Details.Causes
	}
	if !x.conceals(ctx, slices.ContainsFunc(causes, func(c metav1.StatusCause) bool { return c.Field == "patch" })) {
		return response
	}

	const why = "edgeproxy leaves out the API server's words, which can quote what a filter hides"
	status.Code, status.Message = int32(response.Code), fmt.Sprintf("the write to %s %q was refused; %s", x.info.GR(), x.info.Name, why)
	for i, cause := range causes {
		causes[i].Message = string(cause.Type) + "; " + why
	}
	return transport.ErrorResponse(&apierrors.StatusError{ErrStatus: status})
}

// conceals reports whether the node may lack part of the stored object. Nearly
// every object has something stripped, so that counts only if all is quoted.
func (x *exchange) conceals(ctx context.Context, quotesAll bool) bool {
	if !quotesAll && !x.chain.Shields(x.info.GR()) {
		return false
	}
	stored, err := x.stored(ctx, "")
	if stored == nil {
		return err != nil
	}
	outcome := x.filter(stored, true)
	if outcome.Object != nil && x.wantsBookkeeping() && !hidesContent(outcome) {
		return false
	}
	return outcome.Object == nil || guard.Alters(outcome) || quotesAll && guard.Strips(outcome)
}
