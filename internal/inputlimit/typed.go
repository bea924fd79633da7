package inputlimit

import (
	"reflect"
	"strconv"
	"strings"
	"sync"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/api/resource"
)

// The parser of quantities works out every digit, of 1e-999999999 too.
const (
	maxQuantityLength   = 1000
	maxQuantityExponent = 1000
)

// TypedJSON is JSON for text that is to be decoded into a Kubernetes type, such as
// that of into.
func (m *Meter) TypedJSON(text []byte, into any) error {
	// The text and the structs made of it are each held to the limits.
	structs := *m
	if err := m.JSON(text); err != nil {
		return err
	}
	w := typedWalk{meter: &structs}
	return asError(w.value(gjson.ParseBytes(text), reflect.TypeOf(into)))
}

type typedWalk struct {
	meter *Meter
}

func (w typedWalk) value(v gjson.Result, t reflect.Type) (err *Error) {
	if t = pointee(t); t == reflect.TypeFor[resource.Quantity]() {
		return checkQuantity(strings.Trim(v.Raw, `"`))
	}
	isCollection := t.Kind() == reflect.Slice || t.Kind() == reflect.Map
	if v.Type != gjson.JSON || !isCollection && t.Kind() != reflect.Struct {
		return nil
	}
	v.ForEach(func(key, item gjson.Result) bool {
		if isCollection {
			if err = w.meter.addValues(valuesOf(t.Elem())); err == nil {
				err = w.value(item, t.Elem())
			}
		} else if field, ok := jsonFields.of(t, jsonName)[foldCase(key.Str)]; ok {
			err = w.value(item, field)
		}
		return err == nil
	})
	return err
}

// valuesOf is what one item of a type counts.
func valuesOf(t reflect.Type) int { return 1 + int(pointee(t).Size())/structBytesPerValue }

func checkQuantity(text string) *Error {
	exponent := 0
	if i := strings.LastIndexAny(text, "eE"); i >= 0 {
		// It is 0 for the suffixes E and Ei, and the nearest int for too many digits.
		exponent, _ = strconv.Atoi(strings.TrimSpace(text[i+1:]))
	}
	if len(text) > maxQuantityLength || exponent > maxQuantityExponent || exponent < -maxQuantityExponent {
		return exceeded("the quantity %.30q has more than %d digits", text, maxQuantityLength)
	}
	return nil
}

// fieldCache has the types of structs' fields, by their names in one encoding.
type fieldCache struct{ byType sync.Map }

// Types never change, and reflecting on them costs more than measuring a small body.
var jsonFields, protobufFields fieldCache

func (c *fieldCache) of(t reflect.Type, nameOf func(reflect.StructField) string) map[string]reflect.Type {
	if fields, ok := c.byType.Load(t); ok {
		return fields.(map[string]reflect.Type)
	}
	fields := map[string]reflect.Type{}
	for _, field := range reflect.VisibleFields(t) {
		// An outer field wins over one of an embedded struct.
		if name := nameOf(field); name != "" && (fields[name] == nil || len(field.Index) == 1) {
			fields[name] = field.Type
		}
	}
	c.byType.Store(t, fields)
	return fields
}

func jsonName(field reflect.StructField) string {
	name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
	return foldCase(name)
}

// foldCase makes names equal that encoding/json takes for the same.
func foldCase(name string) string { return strings.ToLower(strings.ToUpper(name)) }

func pointee(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}
