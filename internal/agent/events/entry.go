package events

import (
	"encoding/json"
	"errors"
	"fmt"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
)

// entry is all that the cluster has missed of one Event. It has at least one of
// Event and Patch. Its JSON is the record on disk.
type entry struct {
	// Sequence orders the entries by their last change. The clock may not.
	Sequence uint64 `json:"sequence"`
	// Event is the whole Event, with Patch applied.
	Event json.RawMessage `json:"event,omitempty"`
	// Patch is the sum of the missed patches, for a cluster that has the Event.
	Patch json.RawMessage `json:"patch,omitempty"`

	warning bool
	// attempts counts the deliveries that failed, and serverErrors those of them
	// for which the Event itself may be to blame.
	attempts, serverErrors int
}

func (e *entry) size() int { return len(e.Event) + len(e.Patch) }

func (e *entry) isWarning() bool {
	return gjson.GetBytes(e.Event, "type").String() == corev1.EventTypeWarning
}

// decodeEvent reads the body of a create, or the API server's response.
func decodeEvent(mediaType string, body []byte) (*corev1.Event, error) {
	if len(body) > maxEventBytes {
		return nil, errTooLarge
	}
	event := &corev1.Event{}
	switch mediaType {
	case runtime.ContentTypeJSON, "":
		if err := json.Unmarshal(body, event); err != nil {
			return nil, err
		}
	case runtime.ContentTypeProtobuf:
		_, kind, err := protobuf.NewSerializer(scheme.Scheme, scheme.Scheme).Decode(body, nil, event)
		if err != nil {
			return nil, err
		}
		event.SetGroupVersionKind(*kind)
	default:
		return nil, fmt.Errorf("its type is %q", mediaType)
	}
	if event.Kind != "" && event.Kind != "Event" || event.APIVersion != "" && event.APIVersion != "v1" {
		return nil, errors.New("it is not an Event of v1")
	}
	return event, nil
}

// encodeEvent returns the body of a create, without what the API server fills in.
func encodeEvent(event corev1.Event) []byte {
	event.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Event"}
	event.ResourceVersion, event.UID, event.ManagedFields, event.CreationTimestamp = "", "", nil, metav1.Time{}
	data, _ := json.Marshal(event) // it has just been decoded
	return data
}

// checkPatch accepts the patches that can be merged with each other. Outside its
// metadata an Event has no list, so there a strategic merge patch is a plain one.
func checkPatch(mediaType string, patch []byte) error {
	switch {
	case len(patch) > maxEventBytes:
		return errTooLarge
	case mediaType != string(types.StrategicMergePatchType) && mediaType != string(types.MergePatchType):
		return fmt.Errorf("its type is %q", mediaType)
	case !gjson.ParseBytes(patch).IsObject():
		return errors.New("it is not an object")
	case gjson.GetBytes(patch, "metadata").Exists():
		return errors.New("it changes the metadata")
	}
	return json.Unmarshal(patch, &corev1.Event{})
}

// patched returns the entry with a patch folded in.
func (e entry) patched(patch []byte) (_ entry, err error) {
	if e.Event != nil {
		if e.Event, err = jsonpatch.MergePatch(e.Event, patch); err != nil {
			return e, err
		}
	}
	if e.Patch == nil {
		e.Patch = []byte("{}")
	}
	e.Patch, err = jsonpatch.MergeMergePatches(e.Patch, patch)
	return e, err
}
