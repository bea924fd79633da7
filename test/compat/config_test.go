//go:build compat

package compat

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"edgeproxy.io/edgeproxy/test/rig"
)

// TestConfigKeys takes the keys from the release's generated schema. Today's
// `validate` must accept each with values that the release's accepts, and
// today's schema must give it the same default.
func TestConfigKeys(t *testing.T) {
	forEachRelease(t, func(t *testing.T, released, today build) {
		was, is := configKeys(t, released), configKeys(t, today)
		for _, path := range slices.Sorted(maps.Keys(was)) {
			old := was[path]
			for _, config := range old.examples(t, released) {
				if err := validate(t, today, config); err != nil {
					t.Errorf("the config key %s: %s is refused: %v", path, config, err)
				}
			}
			current, exists := is[path]
			switch {
			case !exists:
				t.Errorf("the config key %s is gone from the schema", path)
			case !reflect.DeepEqual(current.Default, old.Default):
				t.Errorf("the default of the config key %s has changed from %v to %v", path, old.Default, current.Default)
			}
		}
	})
}

// schema is the part of JSON Schema that says which keys exist.
type schema struct {
	Enum       []any
	Default    any
	Properties map[string]schema
	Items      *schema
	// AllOf has an entry for each filter type: if the type is that, then these are its options.
	AllOf []struct{ If, Then schema }
}

type object = map[string]any

// configKey is a key that has no keys below it.
type configKey struct {
	schema
	path string
	// config returns a whole config in which the key has a value.
	config func(value any) object
}

// configKeys returns a build's keys by path, such as limits.concurrentSyncs or
// filters[topology].groupLabel.
func configKeys(t *testing.T, b build) map[string]configKey {
	var root schema
	rig.Check(t, json.Unmarshal(b.read(t, "configs/config.schema.json"), &root))
	filters := root.Properties["filters"].Items
	if filters == nil || len(filters.AllOf) == 0 {
		t.Fatalf("found no filter types in the schema of %s", b.name)
	}
	delete(root.Properties, "filters")

	keys := map[string]configKey{}
	withHeader := func(body object) object {
		return merged(object{"apiVersion": "edgeproxy.io/v1alpha1", "kind": "ProxyConfig"}, body)
	}
	addKeys(keys, "", root.Properties, withHeader)
	for _, entry := range filters.AllOf {
		filterType := entry.If.Properties["type"].Enum[0].(string)
		options := merged(entry.Then.Properties, filters.Properties)
		options["type"] = schema{Enum: []any{filterType}}
		addKeys(keys, "filters["+filterType+"].", options, func(options object) object {
			return withHeader(object{"filters": []any{completeFilter(filterType, options)}})
		})
	}
	return keys
}

// addKeys adds the keys of a section. config puts the section into a whole config.
func addKeys(keys map[string]configKey, prefix string, section map[string]schema, config func(section object) object) {
	for name, property := range section {
		path := prefix + name
		if len(property.Properties) > 0 {
			addKeys(keys, path+".", property.Properties, func(inner object) object { return config(object{name: inner}) })
			continue
		}
		keys[path] = configKey{property, path, func(value any) object { return config(object{name: value}) }}
	}
}

// completeFilter adds to options those that a filter's type cannot do without.
func completeFilter(filterType string, options object) object {
	required := object{"type": filterType}
	if filterType == "cel" {
		required["resources"] = []any{"configmaps"}
		required["match"] = "true"
		required["drop"] = options["patch"] == nil // a rule drops or patches
	}
	return merged(required, options)
}

func merged[V any](base, overrides map[string]V) map[string]V {
	result := maps.Clone(base)
	maps.Copy(result, overrides)
	return result
}

// examples returns configs that set the key: to each value of its enum, or else
// to its default, or else to the first sample value that the release accepts.
func (k configKey) examples(t *testing.T, released build) (configs []string) {
	encode := func(value any) string { return string(rig.Must(json.Marshal(k.config(value)))(t)) }
	for _, value := range k.Enum {
		configs = append(configs, encode(value))
	}
	if len(configs) > 0 {
		return configs
	}
	if k.Default != nil {
		return []string{encode(k.Default)}
	}
	samples := []any{true, "true", "[]", "", 1}
	if k.Items != nil {
		samples = []any{[]any{"configmaps"}, []any{"127.0.0.1:10444"}, []any{"/status"}, []any{}}
	}
	for _, value := range samples {
		if validate(t, released, encode(value)) == nil {
			return []string{encode(value)}
		}
	}
	t.Errorf("the release accepts no sample value for the config key %s; add one here, or see completeFilter", k.path)
	return nil
}

func validate(t *testing.T, b build, config string) error {
	file := filepath.Join(t.TempDir(), "config.json")
	rig.Check(t, os.WriteFile(file, []byte(config), 0o600))
	_, err := b.edgeproxy(t.Context(), "validate", "--config", file)
	return err
}
