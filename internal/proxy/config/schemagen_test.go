package config

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/pkg/filter"
)

const durationPattern = `^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$`

// jsonSchema is the part of JSON Schema draft 7, the one that editors know best, that the config needs.
type jsonSchema struct {
	Schema      string `json:"$schema,omitempty"`
	Title       string `json:"title,omitempty"`
	Description string `json:"description,omitempty"`

	Type    any      `json:"type,omitempty"` // a name, or a list of them
	Enum    []string `json:"enum,omitempty"`
	Pattern string   `json:"pattern,omitempty"`
	Minimum *int64   `json:"minimum,omitempty"`
	Maximum *int64   `json:"maximum,omitempty"`
	Default any      `json:"default,omitempty"`

	Required             []string               `json:"required,omitempty"`
	Properties           map[string]*jsonSchema `json:"properties,omitempty"`
	AdditionalProperties any                    `json:"additionalProperties,omitempty"` // false, or a schema
	Items                *jsonSchema            `json:"items,omitempty"`

	AllOf []*jsonSchema `json:"allOf,omitempty"`
	If    *jsonSchema   `json:"if,omitempty"`
	Then  *jsonSchema   `json:"then,omitempty"`
}

// generateSchema returns the JSON Schema of the config, for the filter types in registry.
// It covers keys and types; only Load can check expressions, selectors and names.
func generateSchema(registry *filter.Registry) ([]byte, error) {
	root := schemaOf(reflect.ValueOf(Default()), "", nil)
	root.Schema, root.Title = "http://json-schema.org/draft-07/schema#", "edgeproxy "+Kind
	root.Type, root.Required = "object", []string{"apiVersion", "kind"}

	step := schemaOf(reflect.ValueOf(stepKeys{OnError: filter.Hold}), "", nil)
	step.Type, step.Required, step.AdditionalProperties = "object", []string{"type"}, nil
	for _, t := range registry.Types() {
		if err := checkOptions(t); err != nil {
			return nil, err
		}
		step.Properties["type"].Enum = append(step.Properties["type"].Enum, t.Name())
		options := schemaOf(reflect.ValueOf(t.Defaults()), "", nil)
		options.Type = nil
		for key := range step.Properties {
			options.Properties[key] = &jsonSchema{}
		}
		step.AllOf = append(step.AllOf, &jsonSchema{
			If:   &jsonSchema{Required: []string{"type"}, Properties: map[string]*jsonSchema{"type": {Enum: []string{t.Name()}}}},
			Then: options,
		})
	}
	root.Properties["filters"] = &jsonSchema{Description: "The filters, which run in this order.", Type: []string{"array", "null"}, Items: step}

	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(root)
	return out.Bytes(), err
}

// schemaOf describes the type of v, with v as the default. within holds the
// types being described, to stop at one that contains itself.
func schemaOf(v reflect.Value, tag reflect.StructTag, within []reflect.Type) *jsonSchema {
	t := pointee(v.Type())
	for v.Kind() == reflect.Pointer && !v.IsNil() {
		v = v.Elem()
	}
	if v.Kind() == reflect.Pointer {
		v = reflect.Zero(t)
	}
	s := &jsonSchema{Description: tag.Get("doc")}
	if slices.Contains(within, t) {
		return s
	}
	within = append(within, t)
	if !v.IsZero() {
		s.Default = v.Interface()
	}
	element := func() *jsonSchema {
		e := schemaOf(reflect.Zero(t.Elem()), tag, within)
		e.Description = ""
		return e
	}

	switch shapeOf(t) {
	case shapeString:
		s.Type, s.Enum = "string", enumOf(tag)
	case shapeBool:
		s.Type = "boolean"
	case shapeNumber:
		s.Type = "number"
	case shapeInteger:
		s.Type = "integer"
		if least, err := strconv.ParseInt(tag.Get("min"), 10, 64); err == nil {
			s.Minimum = &least
		}
	case shapeDuration:
		// The one number that is a duration is 0.
		s.Type, s.Pattern = []string{"string", "integer"}, durationPattern
		s.Minimum, s.Maximum = new(int64), new(int64)
		if d, ok := s.Default.(metav1.Duration); ok {
			s.Default = strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.Duration.String())
		}
	case shapeList:
		s.Type, s.Items = []string{"array", "null"}, element()
	case shapeMap:
		s.Type, s.AdditionalProperties = []string{"object", "null"}, element()
	case shapeStruct:
		s.Type, s.Default = []string{"object", "null"}, nil
		s.Properties, s.AdditionalProperties = map[string]*jsonSchema{}, false
		for _, f := range fieldsOf(t) {
			value, err := v.FieldByIndexErr(f.Index)
			if err != nil {
				value = reflect.Zero(f.Type)
			}
			s.Properties[f.key] = schemaOf(value, f.Tag, within)
		}
	case shapeOpaque:
	}
	return s
}
