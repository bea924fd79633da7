package autonomy

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"
)

// recordAnnotation holds a record, as JSON, on each pod whose tolerations are edited.
const recordAnnotation = "edgeproxy.io/original-tolerations"

// record is all that is needed to give a pod its tolerations back.
type record struct {
	// UID tells the record from one that was copied into a manifest.
	UID   types.UID `json:"uid"`
	Edits []edit    `json:"edits"`
}

// edit is a change to the tolerationSeconds for one taint.
type edit struct {
	Key      string `json:"key"`
	Original *int64 `json:"original"`
	Set      *int64 `json:"set"` // nil is for ever
}

// encodeRecord returns the annotation's value, or nil if there is to be none.
func encodeRecord(pod types.UID, edits []edit) (*string, error) {
	if len(edits) == 0 {
		return nil, nil
	}
	data, err := json.Marshal(record{UID: pod, Edits: edits})
	return new(string(data)), err
}

// decodeRecord returns the edits that an annotation records for a pod.
func decodeRecord(pod types.UID, text string) ([]edit, error) {
	var r record
	if err := json.Unmarshal([]byte(text), &r); err != nil {
		return nil, fmt.Errorf("it is damaged: %w", err)
	}
	unseen := outageTaints()
	for _, e := range r.Edits {
		i := slices.Index(unseen, e.Key)
		if i < 0 || e.Original == nil {
			return nil, fmt.Errorf("its entry for %q is damaged", e.Key)
		}
		unseen = slices.Delete(unseen, i, i+1)
	}
	switch {
	case len(r.Edits) == 0:
		return nil, errors.New("it is damaged: it has no edits")
	case r.UID != pod:
		return nil, errors.New("it was written for another pod")
	}
	return r.Edits, nil
}
