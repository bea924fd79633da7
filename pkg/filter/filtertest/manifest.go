// Package filtertest tests filters without a cluster: manifests go in, and a
// node's copy comes out.
//
//	rig := filtertest.New(t, nodesAndOtherObjects, filtertest.Build(t, myType, "label: site"))
//	out := rig.Watch("edge-1", filtertest.Object(t, manifest))
//	filtertest.Equal(t, out.Object, wantedManifest)
//
// The filters run in a real chain, and each run fails the test if one modified
// its input or an object that it read.
package filtertest

import (
	"bufio"
	"errors"
	"io"
	"strings"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"

	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

// T is the part of testing.TB that property-testing libraries have too.
type T interface {
	Helper()
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// parse reads YAML documents, and takes the items of a List in its place.
func parse(t T, manifests string) (objects []*unstructured.Unstructured) {
	t.Helper()
	documents := utilyaml.NewYAMLReader(bufio.NewReader(strings.NewReader(manifests)))
	for {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return objects
		}
		var content map[string]any
		if err == nil {
			err = utilyaml.UnmarshalStrict(document, &content)
		}
		switch {
		case err != nil:
			t.Fatalf("%v in the manifest\n%s", err, document)
			return nil
		case content["kind"] == "List":
			for _, item := range cow.List(content, "items") {
				objects = append(objects, cow.Object(cow.Map(item)))
			}
		case content != nil:
			objects = append(objects, cow.Object(content))
		}
	}
}

// Object parses the manifest of one object, in YAML or JSON.
func Object(t T, manifest string) *unstructured.Unstructured {
	t.Helper()
	objects := parse(t, manifest)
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
