// Package filtertest runs filters on manifests through a real chain, and checks
// on each run that the filters left their input alone.
package filtertest

import (
	"strings"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"edgeproxy.io/edgeproxy/internal/wire/canon"
)

// T is the part of testing.TB that a property test has too.
type T interface {
	Helper()
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// Objects parses YAML documents, which lines of "---" separate.
func Objects(t T, manifests string) []*unstructured.Unstructured {
	t.Helper()
	var objects []*unstructured.Unstructured
	for document := range strings.SplitSeq(manifests, "\n---\n") {
		data, err := yaml.YAMLToJSONStrict([]byte(document))
		if err != nil {
			t.Fatalf("%v in the manifest\n%s", err, document)
		}
		content, err := canon.Unmarshal(data)
		if err != nil {
			t.Fatalf("%v in the manifest\n%s", err, document)
		}
		if content != nil {
			objects = append(objects, &unstructured.Unstructured{Object: content})
		}
	}
	return objects
}

// Object parses one YAML document.
func Object(t T, manifest string) *unstructured.Unstructured {
	t.Helper()
	objects := Objects(t, manifest)
	if len(objects) != 1 {
		t.Fatalf("found %d objects, want one, in\n%s", len(objects), manifest)
	}
	return objects[0]
}

// Equal fails the test unless got is the object in the manifest want.
func Equal(t T, got *unstructured.Unstructured, want string) {
	t.Helper()
	if got == nil {
		t.Fatalf("got no object, want\n%s", want)
		return
	}
	if diff := cmp.Diff(Object(t, want).Object, got.Object); diff != "" {
		t.Errorf("wrong object (-want +got):\n%s", diff)
	}
}
