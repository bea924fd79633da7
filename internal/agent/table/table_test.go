package table

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The cells of real objects are compared with the API server's in test/tables.

func TestObjectsThatTheAPIServerWouldNeverStore(t *testing.T) {
	printers := map[string]Printer{"default": Default(), "custom": Custom(nil)}
	for _, name := range []string{
		"configmaps", "cronjobs.batch", "csidrivers.storage.k8s.io", "csinodes.storage.k8s.io", "daemonsets.apps",
		"deployments.apps", "endpoints", "endpointslices.discovery.k8s.io", "events", "events.events.k8s.io", "jobs.batch",
		"leases.coordination.k8s.io", "namespaces", "nodes", "persistentvolumeclaims", "persistentvolumes", "pods",
		"replicasets.apps", "runtimeclasses.node.k8s.io", "secrets", "serviceaccounts", "servicecidrs.networking.k8s.io",
		"services", "statefulsets.apps",
	} {
		p, ok := Builtin(schema.ParseGroupResource(name))
		if !ok {
			t.Fatalf("no printer for %s", name)
		}
		printers[name] = p
	}
	for name, p := range printers {
		for _, stripped := range []string{`{}`, `null`, `{"spec":null,"status":{}}`} {
			if cells, err := p.Cells([]byte(stripped), time.Now()); err != nil || len(cells) != len(p.Columns()) {
				t.Errorf("%s of %s: %v, %v", name, stripped, cells, err)
			}
		}
		if _, err := p.Cells([]byte(`{"metadata":`), time.Now()); err == nil {
			t.Errorf("%s took broken JSON", name)
		}
	}
	if _, ok := Builtin(schema.GroupResource{Group: "example.com", Resource: "pods"}); ok {
		t.Error("a custom resource got the printer of its namesake")
	}
}

func TestCustomCells(t *testing.T) {
	cells, err := Custom([]Column{
		{Type: "integer", JSONPath: ".big"},
		{Type: "date", JSONPath: ".at"},
		{Type: "string", JSONPath: ".broken["},
		{Type: "string", JSONPath: ".nothing"},
		{Type: "boolean", JSONPath: ".at"},
	}).Cells([]byte(`{"metadata":{"name":"a"},"big":9007199254740993,"at":"1970-01-01T00:00:00Z","nothing":null}`), time.Unix(90, 0))
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff([]any{"a", int64(9007199254740993), "90s", nil, nil, nil}, cells); diff != "" {
		t.Error(diff)
	}
}
