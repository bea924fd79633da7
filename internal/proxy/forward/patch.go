package forward

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	strictjson "sigs.k8s.io/json"

	"edgeproxy.io/edgeproxy/internal/kube/apirequest"
	"edgeproxy.io/edgeproxy/internal/wire/canon"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

func (x *exchange) patchType() types.PatchType {
	return types.PatchType(apirequest.MediaType(x.request.Header))
}

// reportsStatus recognises kubelet's reports on its pods and its node: merge
// patches of the status and nothing else. They are the node's own knowledge,
// and must get through even while a filter fails.
func (x *exchange) reportsStatus() bool {
	if x.info.Subresource != "status" || !x.info.Is("pods") && !x.info.Is("nodes") ||
		x.patchType() != types.StrategicMergePatchType && x.patchType() != types.MergePatchType {
		return false
	}
	patch, err := canon.Unmarshal(x.request.Body)
	if err != nil {
		return false
	}
	if metadata, ok := patch["metadata"].(map[string]any); ok {
		delete(metadata, "uid")
		delete(metadata, "resourceVersion")
		if len(metadata) == 0 {
			delete(patch, "metadata")
		}
	}
	delete(patch, "status")
	return len(patch) == 0 && !x.repeatsKeys()
}

// repeatsKeys reports whether the body names a field twice, in which case two
// parsers can read different things in it.
func (x *exchange) repeatsKeys() bool {
	var body any
	repeats, err := strictjson.UnmarshalStrict(x.request.Body, &body, strictjson.DisallowDuplicateFields)
	return err == nil && len(repeats) > 0
}

// replacesParts reports whether the patch can drop fields that it does not name,
// which it does by replacing or removing something that holds them.
func (x *exchange) replacesParts() bool {
	if x.patchType() == types.JSONPatchType {
		return true
	}
	var replaces func(any) bool
	replaces = func(value any) bool {
		switch value := value.(type) {
		case map[string]any:
			return value["$patch"] != nil || slices.ContainsFunc(slices.Collect(maps.Values(value)), replaces)
		case []any:
			return true
		default:
			return value == nil
		}
	}
	patch, err := apirequest.DecodeBody(string(x.patchType()), x.request.Body)
	return err == nil && replaces(patch)
}

// patch lets the API server work out the result in a dry run, checks that, and
// then sends the patch for the version that was checked.
func (x *exchange) patch(ctx context.Context, stored *unstructured.Unstructured, outcome filter.Outcome) (none transport.Response, err error) {
	changed := alters(outcome) || strips(outcome)
	if !changed && !x.ownLabels() {
		return x.send(ctx, x.request)
	}
	edit, err := x.parsePatch()
	if err != nil {
		return none, err
	}
	if changed && edit.copies() {
		return none, x.forbid(ctx, "a copy or a move could bring out what a filter hid")
	}

	response, err := x.sendWith(ctx, url.Values{"dryRun": {"All"}})
	if err != nil || response.Code >= http.StatusMultipleChoices {
		return response, err
	}
	result, err := canon.Unmarshal(response.Body)
	if err != nil {
		return none, apierrors.NewInternalError(err)
	}
	if cow.String(result, "metadata", "resourceVersion") != stored.GetResourceVersion() {
		return none, errPinned
	}
	next, _ := restore(outcome, result)
	if err := x.check(ctx, stored, outcome, next); err != nil {
		return none, err
	}

	for _, path := range differences(nil, result, next) {
		// A JSON Patch cannot add below a map that it has removed.
		for len(path) > 1 && cow.Get(result, path[:len(path)-1]...) == nil {
			path = path[:len(path)-1]
		}
		edit.set(cow.Get(next, path...), path...)
	}
	pinned := cow.String(edit.object, "metadata", "resourceVersion") == ""
	edit.set(stored.GetResourceVersion(), "metadata", "resourceVersion")
	body, err := edit.encode()
	if err != nil {
		return none, apierrors.NewBadRequest(err.Error())
	}
	return x.sendChecked(ctx, string(x.patchType()), body, pinned)
}

// editablePatch is a JSON Patch or, if object is set, a patch of any other type.
type editablePatch struct {
	object     map[string]any
	operations []map[string]any
}

func (x *exchange) parsePatch() (p *editablePatch, err error) {
	p = &editablePatch{}
	if x.patchType() != types.JSONPatchType {
		p.object, err = apirequest.DecodeBody(string(x.patchType()), x.request.Body)
	} else if err = strictjson.UnmarshalCaseSensitivePreserveInts(x.request.Body, &p.operations); err != nil {
		err = apierrors.NewBadRequest("the body is not a JSON Patch: " + err.Error())
	}
	return p, err
}

func (p *editablePatch) copies() bool {
	return slices.ContainsFunc(p.operations, func(op map[string]any) bool { return op["from"] != nil })
}

// set makes the patch end by setting a field.
func (p *editablePatch) set(value any, path ...string) {
	if p.object != nil {
		p.object = cow.Set(p.object, value, path...)
		return
	}
	var pointer strings.Builder
	for _, name := range path {
		pointer.WriteString("/" + strings.NewReplacer("~", "~0", "/", "~1").Replace(name))
	}
	p.operations = append(p.operations, map[string]any{"op": "add", "path": pointer.String(), "value": value})
}

func (p *editablePatch) encode() ([]byte, error) {
	if p.object != nil {
		return json.Marshal(p.object)
	}
	return json.Marshal(p.operations)
}
