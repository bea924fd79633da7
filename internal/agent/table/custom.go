package table

import (
	"cmp"
	"reflect"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/jsonpath"

	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

// Column is one of a CustomResourceDefinition's additionalPrinterColumns.
type Column struct {
	Name        string `json:"name"`
	Type        string `json:"type"`
	Format      string `json:"format,omitempty"`
	Description string `json:"description,omitempty"`
	Priority    int32  `json:"priority,omitempty"`
	JSONPath    string `json:"jsonPath"`
}

// Custom returns the printer of a custom resource: its name and then cols, or
// its name and age if there are none. A column whose path is invalid, finds
// nothing or finds another type has empty cells.
func Custom(cols []Column) Printer {
	if len(cols) == 0 {
		cols = []Column{{Name: "Age", Type: "date", Description: ageColumn().Description, JSONPath: ".metadata.creationTimestamp"}}
	}
	columns := []definition{nameColumn()}
	paths := map[int]*jsonpath.JSONPath{} // by column, if its path parses
	for _, c := range cols {
		path := jsonpath.New(c.Name).AllowMissingKeys(true)
		if path.Parse("{"+c.JSONPath+"}") == nil {
			paths[len(columns)] = path
		}
		columns = append(columns, definition{
			Name: c.Name, Type: c.Type, Format: c.Format, Priority: c.Priority,
			Description: cmp.Or(c.Description, "The value at "+c.JSONPath+"."),
		})
	}
	var mu sync.Mutex // A JSONPath keeps state while it runs.
	return typed(func(object *map[string]any, now time.Time) []any {
		cells := make([]any, len(columns))
		cells[0] = cow.String(*object, "metadata", "name")
		mu.Lock()
		defer mu.Unlock()
		for i, path := range paths {
			if found, err := path.FindResults(*object); err == nil && len(found) > 0 && len(found[0]) > 0 {
				cells[i] = customCell(path, columns[i].Type, found[0][0].Interface(), now)
			}
		}
		return cells
	}, columns...)
}

func customCell(path *jsonpath.JSONPath, columnType string, value any, now time.Time) any {
	if columnType == "string" && value != nil {
		var shown strings.Builder
		if path.PrintResults(&shown, []reflect.Value{reflect.ValueOf(value)}) != nil {
			return nil
		}
		return shown.String()
	}
	switch v := value.(type) {
	case int64:
		return numberCell(columnType, v)
	case float64:
		return numberCell(columnType, v)
	case bool:
		if columnType == "boolean" {
			return v
		}
	case string:
		if columnType == "date" {
			var t metav1.Time
			if t.UnmarshalQueryParameter(v) != nil {
				return "<invalid>"
			}
			return since(t, now)
		}
	}
	return nil
}

func numberCell[T int64 | float64](columnType string, value T) any {
	switch columnType {
	case "integer":
		return int64(value)
	case "number":
		return float64(value)
	}
	return nil
}
