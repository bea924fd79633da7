// Package table turns objects into the rows that kubectl get shows, so that
// the agent can answer as=Table from its own store as the API server would.
package table

import (
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/json"
)

// Printer makes the rows of one resource. It is safe for concurrent use.
type Printer interface {
	// Columns returns every column; those of -o wide have a priority above 0.
	Columns() []metav1.TableColumnDefinition
	// Cells returns one value per column, with ages counted up to now.
	Cells(objectJSON []byte, now time.Time) ([]any, error)
}

// Builtin returns the printer of a built-in resource, if there is one.
func Builtin(gr schema.GroupResource) (Printer, bool) {
	build, ok := map[string]func() Printer{
		"configmaps":                      configMaps,
		"cronjobs.batch":                  cronJobs,
		"csidrivers.storage.k8s.io":       csiDrivers,
		"csinodes.storage.k8s.io":         csiNodes,
		"daemonsets.apps":                 daemonSets,
		"deployments.apps":                deployments,
		"endpoints":                       endpoints,
		"endpointslices.discovery.k8s.io": endpointSlices,
		"events":                          events,
		"events.events.k8s.io":            groupEvents,
		"jobs.batch":                      jobs,
		"leases.coordination.k8s.io":      leases,
		"namespaces":                      namespaces,
		"nodes":                           nodes,
		"persistentvolumeclaims":          claims,
		"persistentvolumes":               volumes,
		"pods":                            pods,
		"replicasets.apps":                replicaSets,
		"runtimeclasses.node.k8s.io":      runtimeClasses,
		"secrets":                         secrets,
		"serviceaccounts":                 serviceAccounts,
		"servicecidrs.networking.k8s.io":  serviceCIDRs,
		"services":                        services,
		"statefulsets.apps":               statefulSets,
	}[gr.String()]
	if !ok {
		return nil, false
	}
	return build(), true
}

// Default returns the printer for a resource that has no other.
func Default() Printer {
	return typed(func(o *metav1.PartialObjectMetadata, _ time.Time) []any {
		return []any{o.Name, o.CreationTimestamp.UTC().Format(time.RFC3339)}
	}, nameColumn(), definition{Name: "Created At", Type: "date", Description: "When the object was created."})
}

type definition = metav1.TableColumnDefinition

// typedPrinter decodes each object into a T. Filters may have removed any
// field, so row must not count on the API server's defaults.
type typedPrinter[T any] struct {
	columns []definition
	row     func(object *T, now time.Time) []any
}

func typed[T any](row func(*T, time.Time) []any, columns ...definition) Printer {
	return typedPrinter[T]{columns: columns, row: row}
}

func (p typedPrinter[T]) Columns() []metav1.TableColumnDefinition { return slices.Clone(p.columns) }

func (p typedPrinter[T]) Cells(objectJSON []byte, now time.Time) ([]any, error) {
	var object T
	if err := json.Unmarshal(objectJSON, &object); err != nil {
		return nil, fmt.Errorf("read an object as %T for its table row: %w", object, err)
	}
	return p.row(&object, now), nil
}

func text(name, description string) definition {
	return definition{Name: name, Type: "string", Description: description}
}

func integer(name, description string) definition {
	return definition{Name: name, Type: "integer", Description: description}
}

func boolean(name, description string) definition {
	return definition{Name: name, Type: "boolean", Description: description}
}

func wide(name, description string) definition {
	return definition{Name: name, Type: "string", Description: description, Priority: 1}
}

func nameColumn() definition {
	return definition{Name: "Name", Type: "string", Format: "name", Description: "The object's name."}
}

func ageColumn() definition { return text("Age", "The time since the object was created.") }

const (
	none    = "<none>"
	unset   = "<unset>"
	unknown = "<unknown>"
)

func since(t metav1.Time, now time.Time) string {
	if t.IsZero() {
		return unknown
	}
	return duration.HumanDuration(now.Sub(t.Time))
}

// joined lists the text of each item, with commas between.
func joined[T any](items []T, show func(T) string) string {
	return strings.Join(each(items, show), ",")
}

func each[T any](items []T, show func(T) string) []string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = show(item)
	}
	return texts
}

// firstFew lists three items and counts the rest.
func firstFew(items []string) string {
	const shown = 3
	if len(items) <= shown {
		return strings.Join(items, ",")
	}
	return fmt.Sprintf("%s + %d more...", strings.Join(items[:shown], ","), len(items)-shown)
}

func ratio[T int | int32](part, whole T) string { return fmt.Sprintf("%d/%d", part, whole) }
