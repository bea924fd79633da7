package config

import (
	"cmp"
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/internal/excerpt"
)

// shape is the kind of value that a Go type takes in the file.
type shape int

const (
	shapeOpaque shape = iota // the type decides for itself
	shapeString
	shapeBool
	shapeInteger
	shapeNumber
	shapeDuration
	shapeList
	shapeMap
	shapeStruct
)

func (s shape) String() string {
	return [...]string{
		"a value", "a string", "true or false", "a whole number", "a number",
		"a duration such as 30s, 10m or 24h", "a list", "a mapping", "a mapping",
	}[s]
}

func shapeOf(t reflect.Type) shape {
	t = pointee(t)
	switch zero, pointer := reflect.Zero(t), reflect.PointerTo(t); {
	case t == reflect.TypeFor[metav1.Duration]():
		return shapeDuration
	case pointer.Implements(reflect.TypeFor[json.Unmarshaler]()),
		pointer.Implements(reflect.TypeFor[encoding.TextUnmarshaler]()),
		t == reflect.TypeFor[[]byte]():
		return shapeOpaque
	case t.Kind() == reflect.String:
		return shapeString
	case t.Kind() == reflect.Bool:
		return shapeBool
	case zero.CanInt(), zero.CanUint():
		return shapeInteger
	case zero.CanFloat():
		return shapeNumber
	case t.Kind() == reflect.Slice, t.Kind() == reflect.Array:
		return shapeList
	case t.Kind() == reflect.Map:
		return shapeMap
	case t.Kind() == reflect.Struct:
		return shapeStruct
	default:
		return shapeOpaque
	}
}

func pointee(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}

// field is a struct field that is a key in the file.
type field struct {
	reflect.StructField
	key string
}

// fieldsOf lists the keys of a struct as encoding/json sees them.
func fieldsOf(t reflect.Type) []field {
	if t = pointee(t); t.Kind() != reflect.Struct {
		return nil
	}
	var fields []field
	for f := range t.Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		switch {
		case f.Tag.Get("json") == "-":
		case f.Anonymous && name == "" && pointee(f.Type).Kind() == reflect.Struct:
			for _, inner := range fieldsOf(f.Type) {
				inner.Index = slices.Concat(f.Index, inner.Index)
				fields = append(fields, inner)
			}
		case f.IsExported():
			fields = append(fields, field{f, cmp.Or(name, f.Name)})
		}
	}
	return fields
}

func enumOf(tag reflect.StructTag) []string {
	if tag.Get("enum") == "" {
		return nil
	}
	return strings.Split(tag.Get("enum"), ",")
}

// join keeps a path short, since that of each value repeats all the keys above it.
func join(path, key string) string {
	const maxPath = 256
	if path != "" {
		key = path + "." + key
	}
	return excerpt.Of(key, maxPath)
}
