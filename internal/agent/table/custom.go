package table

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/util/jsonpath"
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

type customPrinter struct {
	columns []definition

	mu    sync.Mutex           // A JSONPath keeps state while it runs.
	paths []*jsonpath.JSONPath // of columns[1:]; nil where the path does not parse
}

// Custom returns the printer of a custom resource: its name and then cols, or
// its name and age if there are none. A column whose path is invalid, finds
// nothing or finds another type has empty cells.
func Custom(cols []Column) Printer {
	if len(cols) == 0 {
		cols = []Column{{Name: "Age", Type: "date", Description: ageColumn().Description, JSONPath: ".metadata.creationTimestamp"}}
	}
	p := &customPrinter{columns: []definition{nameColumn()}}
	for _, c := range cols {
		p.columns = append(p.columns, definition{
			Name: c.Name, Type: c.Type, Format: c.Format, Priority: c.Priority,
			Description: cmp.Or(c.Description, "The value at "+c.JSONPath+"."),
		})
		path := jsonpath.New(c.Name).AllowMissingKeys(true)
		if path.Parse("{"+c.JSONPath+"}") != nil {
			path = nil
		}
		p.paths = append(p.paths, path)
	}
	return p
}

func (p *customPrinter) Columns() []metav1.TableColumnDefinition { return slices.Clone(p.columns) }

func (p *customPrinter) Cells(objectJSON []byte, now time.Time) ([]any, error) {
	var object unstructured.Unstructured
	if err := json.Unmarshal(objectJSON, &object.Object); err != nil {
		return nil, fmt.Errorf("read a custom resource for its table row: %w", err)
	}
	cells := make([]any, len(p.columns))
	cells[0] = object.GetName()
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, path := range p.paths {
		if path == nil {
			continue
		}
		if found, err := path.FindResults(object.Object); err == nil && len(found) > 0 && len(found[0]) > 0 {
			cells[i+1] = customCell(path, p.columns[i+1].Type, found[0][0].Interface(), now)
		}
	}
	return cells, nil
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
