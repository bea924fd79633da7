package identity

import (
	"slices"
	"strings"

	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

const passwordField = "clientpassword"

// withoutPasswords removes clientPassword, in any case and at any depth: as a
// field, as an entry of managedFields, and with any annotation that quotes it, as
// the copies that kubectl and other tools keep there do.
func withoutPasswords(v any) (result any, changed bool) {
	switch v := v.(type) {
	case map[string]any:
		m := v
		for key, value := range v {
			if strings.EqualFold(strings.TrimPrefix(key, "f:"), passwordField) {
				m, changed = cow.Delete(m, key), true
				continue
			}
			value, quoted := withoutQuotes(key, value)
			if value, nested := withoutPasswords(value); quoted || nested {
				m, changed = cow.Set(m, value, key), true
			}
		}
		return m, changed
	case []any:
		list := v
		for i, item := range v {
			if item, nested := withoutPasswords(item); nested {
				if !changed {
					list, changed = slices.Clone(v), true
				}
				list[i] = item
			}
		}
		return list, changed
	default:
		return v, false
	}
}

// withoutQuotes removes the annotations that mention the password, if key is
// that of annotations.
func withoutQuotes(key string, value any) (result any, changed bool) {
	if key != "annotations" {
		return value, false
	}
	result = value
	for name, text := range cow.Map(value) {
		if strings.Contains(strings.ToLower(cow.String(text)), passwordField) {
			result, changed = cow.Delete(cow.Map(result), name), true
		}
	}
	return result, changed
}
