package guard

import (
	"bytes"
	"encoding/json"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/kube/apirequest"
	"edgeproxy.io/edgeproxy/internal/kube/edgelabel"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

// protobufMagic comes before the envelope of a body in protobuf.
const protobufMagic = "k8s\x00"

// The numbers of the protobuf fields on the way to a label.
const (
	fieldMetadata, fieldLabels = 1, 11
	fieldKey, fieldValue       = 1, 2
)

// keepsEdgeLabel reports whether the request's object must get or keep the edge
// label. That binds pods too: a node sees their tokens, and its network plugin
// may usually patch Nodes.
func (r Request) keepsEdgeLabel() bool { return r.EdgeLabel && r.Is("nodes") }

// Registers reports whether the request creates a Node that must be labelled. It needs no State.
func (r Request) Registers() bool {
	return r.keepsEdgeLabel() && r.Verb == "create" && r.Subresource == ""
}

func (r Request) applies() bool {
	return r.Verb == "patch" && r.patchType() == types.ApplyYAMLPatchType
}

func edgeLabelOf(node map[string]any) any { return cow.Get(node, "metadata", "labels", edgelabel.Key) }

// absentNode decides on a write to a Node that does not exist. None goes on as
// it came, because the Node may exist by the time that it arrives.
func (w Write) absentNode() (Verdict, error) {
	if w.Verb == "patch" && !w.applies() {
		return Verdict{Refusal: apierrors.NewNotFound(w.GR(), w.Name)}, nil
	}
	mediaType := apirequest.MediaType(w.Header)
	node, err := apirequest.DecodeBody(mediaType, w.Body)
	if err != nil {
		return Verdict{}, err
	}
	if !isMap(node["metadata"]) || !isMap(cow.Get(node, "metadata", "labels")) {
		return Verdict{}, apierrors.NewBadRequest("the body is not a Node: its metadata and its labels must be maps")
	}
	verdict := Verdict{MediaType: mediaType, Warning: overruled(node, edgelabel.Value)}
	if mediaType == runtime.ContentTypeProtobuf {
		verdict.Body, err = labelProtobuf(w.Body)
	} else {
		verdict.Body, err = json.Marshal(cow.Set(node, edgelabel.Value, "metadata", "labels", edgelabel.Key))
		if !w.applies() {
			verdict.MediaType = runtime.ContentTypeJSON
		}
	}
	if err != nil {
		return Verdict{}, apierrors.NewBadRequest(err.Error())
	}
	return verdict, nil
}

func isMap(value any) bool {
	_, ok := value.(map[string]any)
	return ok || value == nil
}

// labelProtobuf appends a second metadata with only the label. A decoder merges
// it over the first, and fields that this build does not know stay as they are.
func labelProtobuf(body []byte) ([]byte, error) {
	var envelope runtime.Unknown
	if err := envelope.Unmarshal(bytes.TrimPrefix(body, []byte(protobufMagic))); err != nil {
		return nil, err
	}
	entry := appendField(appendField(nil, fieldKey, []byte(edgelabel.Key)), fieldValue, []byte(edgelabel.Value))
	envelope.Raw = appendField(envelope.Raw, fieldMetadata, appendField(nil, fieldLabels, entry))
	data, err := envelope.Marshal()
	return append([]byte(protobufMagic), data...), err
}

func appendField(message []byte, number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(message, number, protowire.BytesType), value)
}

// restoreEdgeLabel gives the stored label back to the result of a PUT or an apply.
// These state a whole object, whose author need not know of the label.
func (w Write) restoreEdgeLabel(s State, next map[string]any) (_ map[string]any, restored bool, warning string) {
	if whole := w.Verb == "update" || w.applies(); !whole || !w.shedsEdgeLabel(s, next) {
		return next, false, ""
	}
	stored := s.Stored.GetLabels()[edgelabel.Key]
	return cow.Set(next, stored, "metadata", "labels", edgelabel.Key), true, overruled(next, stored)
}

// shedsEdgeLabel reports whether the stored Node has the label, and next lacks it or has another value.
func (w Write) shedsEdgeLabel(s State, next map[string]any) bool {
	stored, labelled := edgeLabelOf(s.Stored.Object).(string)
	return w.keepsEdgeLabel() && labelled && edgeLabelOf(next) != stored
}

// overruled returns a warning if a Node asks for another value of the label than it gets.
func overruled(node map[string]any, value string) string {
	if asked := edgeLabelOf(node); asked == nil || asked == value {
		return ""
	}
	return fmt.Sprintf("edgeproxy set the label %s to %s: it marks the nodes that use the proxy", edgelabel.Key, value)
}
