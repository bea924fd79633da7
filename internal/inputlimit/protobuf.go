package inputlimit

import (
	"errors"
	"reflect"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Protobuf measures a message that is to be decoded into a Kubernetes type, such as
// that of into. The error may also be about the wire format.
func (m *Meter) Protobuf(message []byte, into any) error {
	// Two bytes can stand for a struct of a thousand. What is real spends a byte or more on each value.
	m.maxValues = min(m.maxValues, m.values+freeProtobufValues+len(message))
	w := protobufWalk{meter: m}
	return w.message(message, pointee(reflect.TypeOf(into)), 1)
}

// SawUnknownFields reports whether Protobuf has met a field that its type lacks.
func (m *Meter) SawUnknownFields() bool { return m.unknownFields }

// protobufWalk needs the Go types, as the wire format does not tell a message from a string.
type protobufWalk struct {
	meter *Meter
}

func (w protobufWalk) message(data []byte, t reflect.Type, depth int) error {
	if depth > MaxDepth {
		return tooDeep()
	}
	for len(data) > 0 {
		number, wireType, length := protowire.ConsumeField(data)
		if length < 0 {
			return protowire.ParseError(length)
		}
		var content []byte
		if wireType == protowire.BytesType {
			_, _, tagLength := protowire.ConsumeTag(data)
			content, _ = protowire.ConsumeBytes(data[tagLength:])
		} else if t.Kind() == reflect.Map && !isNumber(t.Elem()) {
			// The decoder would read a length here all the same, and so see other fields.
			return errors.New("the entry of a map has the wrong wire type")
		}
		if err := w.field(content, t, number, depth); err != nil {
			return err
		}
		data = data[length:]
	}
	return nil
}

// field takes one occurrence of a field of parent. A number has no content.
func (w protobufWalk) field(content []byte, parent reflect.Type, number protowire.Number, depth int) error {
	switch parent {
	case reflect.TypeFor[resource.Quantity]():
		return asError(checkQuantity(string(content)))
	case reflect.TypeFor[metav1.FieldsV1](), reflect.TypeFor[runtime.RawExtension]():
		return w.meter.JSON(content)
	}
	t := w.fieldType(parent, number)
	if t == nil {
		// The fields of a time have no tags, since it decodes itself.
		isTime := parent == reflect.TypeFor[metav1.Time]() || parent == reflect.TypeFor[metav1.MicroTime]()
		w.meter.unknownFields = w.meter.unknownFields || parent.Kind() == reflect.Struct && !isTime
		return nil // the decoder skips it
	}

	values := 0
	switch {
	case t.Kind() == reflect.Map:
		values = valuesOf(t.Elem())
	case t.Kind() == reflect.Pointer:
		values, t = valuesOf(t), t.Elem()
	case isRepeated(t):
		t = t.Elem()
		values = valuesOf(t)
		if isNumber(t) {
			values = max(len(content), 1) // packed, in a byte or more each
		}
	}
	if err := w.meter.addValues(values); err != nil {
		return err
	}
	if t.Kind() == reflect.Struct || t.Kind() == reflect.Map || isListMessage(t) {
		return w.message(content, t, depth+1)
	}
	return nil
}

func (w protobufWalk) fieldType(parent reflect.Type, number protowire.Number) reflect.Type {
	const mapValue = 2 // the field of a map's entry that follows its key
	switch {
	case parent.Kind() == reflect.Struct:
		return protobufFields.of(parent, protobufNumber)[strconv.Itoa(int(number))]
	case parent.Kind() == reflect.Slice:
		return reflect.SliceOf(parent.Elem())
	case number == mapValue:
		return parent.Elem()
	default:
		return nil
	}
}

func isNumber(t reflect.Type) bool { return reflect.Bool <= t.Kind() && t.Kind() <= reflect.Float64 }

func isRepeated(t reflect.Type) bool {
	return t.Kind() == reflect.Slice && t.Elem().Kind() != reflect.Uint8 && !isListMessage(t)
}

// isListMessage recognises a list that is a message of its own, as a user's extra values are.
func isListMessage(t reflect.Type) bool {
	return t.Kind() == reflect.Slice && reflect.PointerTo(t).Implements(reflect.TypeFor[interface{ Unmarshal([]byte) error }]())
}

// protobufNumber reads a tag such as "bytes,2,rep,name=containers". An embedded
// struct is a message of its own, so its fields are left out.
func protobufNumber(field reflect.StructField) string {
	if parts := strings.Split(field.Tag.Get("protobuf"), ","); len(parts) > 1 && len(field.Index) == 1 {
		return parts[1]
	}
	return ""
}
