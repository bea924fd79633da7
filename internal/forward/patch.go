package forward

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	strictjson "sigs.k8s.io/json"

	"edgeproxy.io/edgeproxy/internal/apirequest"
	"edgeproxy.io/edgeproxy/internal/canon"
	"edgeproxy.io/edgeproxy/internal/cow"
	"edgeproxy.io/edgeproxy/pkg/filter"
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

// patch lets the API server work out the result in a dry run, checks that, and
// then sends the patch for the version that was checked.
func (x *exchange) patch(ctx context.Context, stored *unstructured.Unstructured, outcome filter.Outcome) (none transport.Response, err error) {
	changed := slices.ContainsFunc(outcome.Trace, func(s filter.StepTrace) bool { return s.Verdict == filter.Changed && !s.Restorable })
	if !changed && !x.ownLabels() {
		return x.send(ctx, x.request)
	}
	body, pinned, err := x.pinPatch(ctx, stored.GetResourceVersion(), changed)
	if err != nil {
		return none, err
	}

	trial, info := x.request, *x.info
	info.Query = maps.Clone(info.Query)
	info.Query.Set("dryRun", "All")
	trial.URI = info.URI()
	response, err := x.send(ctx, trial)
	if err != nil || response.Code >= http.StatusMultipleChoices {
		return response, err
	}
	next, err := canon.Unmarshal(response.Body)
	if err != nil {
		return none, apierrors.NewInternalError(err)
	}
	if cow.String(next, "metadata", "resourceVersion") != stored.GetResourceVersion() {
		return none, errPinned
	}
	if err := x.check(ctx, stored, outcome, next); err != nil {
		return none, err
	}
	return x.sendChecked(ctx, string(x.patchType()), body, pinned)
}

// pinPatch makes the patch apply to one version only. pinned is false if the
// caller did so itself.
func (x *exchange) pinPatch(ctx context.Context, version string, filtered bool) (body []byte, pinned bool, err error) {
	if x.patchType() != types.JSONPatchType {
		patch, err := apirequest.DecodeBody(string(x.patchType()), x.request.Body)
		if err != nil {
			return nil, false, err
		}
		if cow.String(patch, "metadata", "resourceVersion") != "" {
			return x.request.Body, false, nil
		}
		body, err = json.Marshal(cow.Set(patch, version, "metadata", "resourceVersion"))
		return body, true, err
	}

	var operations []map[string]json.RawMessage
	if err := json.Unmarshal(x.request.Body, &operations); err != nil {
		return nil, false, apierrors.NewBadRequest("the body is not a JSON Patch: " + err.Error())
	}
	if filtered && slices.ContainsFunc(operations, func(op map[string]json.RawMessage) bool { return op["from"] != nil }) {
		return nil, false, x.forbid(ctx, "a copy or a move could bring out what a filter hid")
	}
	quoted, _ := json.Marshal(version) // a string always encodes
	body, err = json.Marshal(append(operations, map[string]json.RawMessage{
		"op": []byte(`"add"`), "path": []byte(`"/metadata/resourceVersion"`), "value": quoted,
	}))
	return body, true, err
}
