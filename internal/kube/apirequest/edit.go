package apirequest

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	strictjson "sigs.k8s.io/json"

	"edgeproxy.io/edgeproxy/internal/inputlimit"
)

// message is a built-in type.
type message interface {
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}

var errCannotMerge = errors.New("the edit cannot be merged with the unknown fields")

// EditBody encodes edited, which is a changed result of DecodeBody, in place of body.
// It gives JSON, except for protobuf with fields that are newer than this build.
// DecodeBody has dropped those, so there the edit is merged into the original bytes.
func EditBody(mediaType string, body []byte, edited map[string]any) (editedType string, _ []byte, _ error) {
	asJSON, err := json.Marshal(edited)
	if err != nil {
		return "", nil, apierrors.NewBadRequest(err.Error())
	}
	if mediaType != runtime.ContentTypeProtobuf {
		return runtime.ContentTypeJSON, asJSON, nil
	}
	meter := inputlimit.Object()
	if err := measureProtobuf(meter, body); err != nil {
		return "", nil, notAnObject(mediaType, err)
	}
	if !meter.SawUnknownFields() {
		return runtime.ContentTypeJSON, asJSON, nil
	}
	merged, err := editProtobuf(body, asJSON)
	if err != nil {
		return "", nil, apierrors.NewGenericServerResponse(http.StatusUnsupportedMediaType, "", schema.GroupResource{}, "",
			"edgeproxy must edit this body, and would lose fields that are newer than itself; send it as JSON, or upgrade edgeproxy", 0, false)
	}
	return mediaType, merged, nil
}

func editProtobuf(body, editedJSON []byte) ([]byte, error) {
	var envelope runtime.Unknown
	if err := envelope.Unmarshal(bytes.TrimPrefix(body, []byte(protobufMagic))); err != nil {
		return nil, err
	}
	empty, err := scheme.Scheme.New(envelope.GroupVersionKind())
	if _, ok := empty.(message); err != nil || !ok {
		return nil, errCannotMerge
	}
	known, edited, result := empty.DeepCopyObject().(message), empty.DeepCopyObject().(message), empty.DeepCopyObject().(message)
	unknown, err := strictjson.UnmarshalStrict(editedJSON, edited, strictjson.DisallowUnknownFields)
	if err := errors.Join(append(unknown, err, known.Unmarshal(envelope.Raw))...); err != nil {
		return nil, err
	}
	knownRaw, knownErr := known.Marshal()
	editedRaw, editedErr := edited.Marshal()
	if err := errors.Join(knownErr, editedErr); err != nil {
		return nil, err
	}
	if envelope.Raw, err = mergeMessages(knownRaw, envelope.Raw, editedRaw); err != nil {
		return nil, err
	}

	// The merge knows no types, so what it gives is checked.
	want := empty.DeepCopyObject().(message)
	if errors.Join(result.Unmarshal(envelope.Raw), want.Unmarshal(editedRaw)) != nil || !equality.Semantic.DeepEqual(result, want) {
		return nil, errCannotMerge
	}
	data, err := envelope.Marshal()
	return append([]byte(protobufMagic), data...), err
}

// mergeMessages is a three-way merge, field by field. base is original without its
// unknown fields, and edited is base after the edit.
func mergeMessages(base, original, edited []byte) (merged []byte, _ error) {
	inBase, baseErr := fieldsOf(base)
	inOriginal, originalErr := fieldsOf(original)
	inEdited, editedErr := fieldsOf(edited)
	if err := errors.Join(baseErr, originalErr, editedErr); err != nil {
		return nil, err
	}
	numbers := slices.AppendSeq(slices.Collect(maps.Keys(inOriginal)), maps.Keys(inEdited))
	slices.Sort(numbers)
	for _, number := range slices.Compact(numbers) {
		items, err := mergeField(number, inBase[number], inOriginal[number], inEdited[number])
		if err != nil {
			return nil, err
		}
		merged = append(merged, slices.Concat(items...)...)
	}
	return merged, nil
}

// mergeField takes the occurrences of one field, each with its tag.
func mergeField(number protowire.Number, base, original, edited [][]byte) ([][]byte, error) {
	switch {
	case slices.EqualFunc(base, edited, bytes.Equal):
		return original, nil
	case slices.EqualFunc(base, original, bytes.Equal), len(original) == 0:
		return edited, nil
	case len(base) != len(original) || len(base) != len(edited):
		return nil, errCannotMerge
	}
	items := make([][]byte, len(base))
	for i := range items {
		item, err := mergeMessages(contentOf(base[i]), contentOf(original[i]), contentOf(edited[i]))
		if err != nil {
			return nil, err
		}
		items[i] = protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), item)
	}
	return items, nil
}

func fieldsOf(data []byte) (map[protowire.Number][][]byte, error) {
	fields := map[protowire.Number][][]byte{}
	for len(data) > 0 {
		number, _, length := protowire.ConsumeField(data)
		if length < 0 {
			return nil, protowire.ParseError(length)
		}
		fields[number], data = append(fields[number], data[:length]), data[length:]
	}
	return fields, nil
}

// contentOf returns the message in a well-formed field, or nil if that holds a number.
func contentOf(field []byte) []byte {
	_, wireType, length := protowire.ConsumeTag(field)
	if wireType != protowire.BytesType {
		return nil
	}
	content, _ := protowire.ConsumeBytes(field[length:])
	return content
}
