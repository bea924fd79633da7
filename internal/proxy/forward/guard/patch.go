package guard

import (
	"maps"
	"slices"
	"strings"

	"github.com/go-openapi/jsonpointer"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	strictjson "sigs.k8s.io/json"

	"edgeproxy.io/edgeproxy/internal/excerpt"
	"edgeproxy.io/edgeproxy/internal/kube/apirequest"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

func (r Request) patchType() types.PatchType { return types.PatchType(apirequest.MediaType(r.Header)) }

// reportsStatus recognises kubelet's reports on its pods and its node: merge
// patches of the status and nothing else. They are the node's own knowledge,
// and must get through even while a filter fails.
func (r Request) reportsStatus() bool {
	kubeletStatus := r.Subresource == "status" && (r.Is("pods") || r.Is("nodes"))
	merges := r.patchType() == types.StrategicMergePatchType || r.patchType() == types.MergePatchType
	if !kubeletStatus || !merges {
		return false
	}
	patch, err := apirequest.DecodeBody(string(r.patchType()), r.Body)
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
	return len(patch) == 0 && !r.repeatsKeys()
}

// repeatsKeys reports whether the body names a field twice, in which case two
// parsers can read different things in it.
func (r Request) repeatsKeys() bool {
	repeats, err := strictjson.UnmarshalStrict(r.Body, new(any), strictjson.DisallowDuplicateFields)
	return err == nil && len(repeats) > 0
}

// replacesParts reports whether the patch can drop fields that it does not name,
// which it does by replacing or removing something that contains them.
func (r Request) replacesParts() bool {
	if r.patchType() == types.JSONPatchType {
		return true
	}
	patch, err := apirequest.DecodeBody(string(r.patchType()), r.Body)
	return err == nil && replaces(patch)
}

func replaces(value any) bool {
	switch value := value.(type) {
	case map[string]any:
		return value["$patch"] != nil || slices.ContainsFunc(slices.Collect(maps.Values(value)), replaces)
	case []any:
		return true
	default:
		return value == nil
	}
}

// patch checks the result of the API server's dry run, and then extends the patch
// to restore stripped fields and to apply only to the version that was checked.
func (w Write) patch(s State) (Verdict, error) {
	filtered := Alters(s.Outcome) || Strips(s.Outcome)
	if !filtered && !w.guardsLabels() {
		return Verdict{}, nil
	}
	patch, err := w.parsePatch()
	switch {
	case err != nil:
		return Verdict{}, err
	case filtered && patch.copies():
		return w.forbid("a copy or a move could bring out what a filter hid"), nil
	case s.DryRun == nil:
		return Verdict{NeedsDryRun: true}, nil
	case s.DryRun.GetResourceVersion() != s.Stored.GetResourceVersion():
		return Verdict{}, ErrChanged
	}
	next, _ := restore(s.Outcome, s.DryRun.Object)
	next, _, warning := w.restoreEdgeLabel(s, next)
	if why := w.check(s, next); why != "" {
		return w.forbid(why), nil
	}

	for _, path := range differences(nil, s.DryRun.Object, next) {
		// A JSON Patch cannot add below a map that it has removed.
		for len(path) > 1 && cow.Get(s.DryRun.Object, path[:len(path)-1]...) == nil {
			path = path[:len(path)-1]
		}
		patch.set(cow.Get(next, path...), path...)
	}
	pinned := ResourceVersion(patch.object) == ""
	patch.set(s.Stored.GetResourceVersion(), "metadata", "resourceVersion")
	if w.keepsEdgeLabel() && w.applies() {
		// If the Node goes meanwhile, only a UID stops an apply from making a new one, without the label.
		patch.set(s.Stored.GetUID(), "metadata", "uid")
	}
	if patch.object != nil {
		return rewrite(string(w.patchType()), patch.object, pinned, warning)
	}
	return rewrite(string(w.patchType()), patch.operations, pinned, warning)
}

// editablePatch is a JSON Patch or, if object is set, a patch of any other type.
type editablePatch struct {
	object     map[string]any
	operations []map[string]any
}

func (r Request) parsePatch() (p editablePatch, err error) {
	if r.patchType() != types.JSONPatchType {
		p.object, err = apirequest.DecodeBody(string(r.patchType()), r.Body)
		return p, err
	}
	if err := r.CheckBody(r.Header, r.Body); err != nil {
		return p, err
	}
	if err := strictjson.UnmarshalCaseSensitivePreserveInts(r.Body, &p.operations); err != nil {
		return p, apierrors.NewBadRequest(excerpt.Message("the body is not a JSON Patch: " + err.Error()))
	}
	return p, nil
}

func (p *editablePatch) copies() bool {
	return slices.ContainsFunc(p.operations, func(op map[string]any) bool { return op["from"] != nil })
}

// set makes the patch end by setting a field.
func (p *editablePatch) set(value any, path ...string) {
	if p.object != nil {
		// In place: a copy for each field would cost the patch's size each time.
		parent, last := p.object, len(path)-1
		for _, name := range path[:last] {
			if cow.Map(parent, name) == nil {
				parent[name] = map[string]any{}
			}
			parent = cow.Map(parent, name)
		}
		parent[path[last]] = value
		return
	}
	var pointer strings.Builder
	for _, name := range path {
		pointer.WriteString("/" + jsonpointer.Escape(name))
	}
	p.operations = append(p.operations, map[string]any{"op": "add", "path": pointer.String(), "value": value})
}
