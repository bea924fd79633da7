package kubelet

import (
	"encoding/json"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/strategicpatch"

	"edgeproxy.io/edgeproxy/internal/wire/canon"
)

// withoutNewerFields drops from a strategic merge patch of a pod the fields that are
// newer than the agent. The merge would fail on them, and nothing here reads them.
func withoutNewerFields(patch []byte) ([]byte, error) {
	content, err := canon.Unmarshal(patch)
	if err != nil {
		return nil, err
	}
	schema, err := strategicpatch.NewPatchMetaFromStruct(corev1.Pod{})
	if err != nil {
		return nil, err
	}
	dropUnknown(content, schema)
	return json.Marshal(content)
}

func dropUnknown(patch map[string]any, schema strategicpatch.PatchMetaFromStruct) {
	for key, value := range patch {
		field := key
		if strings.HasPrefix(key, "$") { // a directive, which may end in a field
			var named bool
			if _, field, named = strings.Cut(key, "/"); !named {
				continue
			}
		}
		lookup := schema.LookupPatchMetadataForStruct
		items, isList := value.([]any)
		if isList {
			lookup = schema.LookupPatchMetadataForSlice
		} else if _, isMap := value.(map[string]any); isMap {
			items = []any{value}
		} else {
			continue // the merge needs no schema for it
		}
		inner, _, err := lookup(field)
		if err != nil {
			delete(patch, key)
			continue
		}
		for _, item := range items {
			if object, ok := item.(map[string]any); ok {
				dropUnknown(object, inner.(strategicpatch.PatchMetaFromStruct))
			}
		}
	}
}
