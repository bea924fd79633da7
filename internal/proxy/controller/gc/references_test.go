package gc

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func referencesIn(content any) (found []string) {
	findReferences("", content, func(r reference) { found = append(found, r.resource+"/"+r.name) })
	slices.Sort(found)
	return found
}

func TestReferences(t *testing.T) {
	for manifest, want := range map[string][]string{
		`metadata: {annotations: {@secret-1a: a, @configmap-1a: b}}`:                            {"configmaps/b", "secrets/a"},
		`spec: {jobTemplate: {spec: {template: {metadata: {annotations: {@secret-x: a}}}}}}`:    {"secrets/a"},
		`metadata: {annotations: {@secret-a-b: a, @secret: b, @service-x: c, @secret-x: ""}}`:   nil,
		`metadata: {labels: {@secret-x: a}, annotations: {secret-x: b}}`:                        nil,
		`spec: {containers: [{name: a, env: [{name: b, value: c}]}], volumes: [{name: d}]}`:     nil,
		`spec: {containers: 3, volumes: [null, {secret: 4}, {configMap: {name: a, items: 5}}]}`: {"configmaps/a"},
	} {
		var content map[string]any
		if err := yaml.Unmarshal([]byte(strings.ReplaceAll(manifest, "@", annotationPrefix)), &content); err != nil {
			t.Fatal(err)
		}
		if got := referencesIn(content); !slices.Equal(got, want) {
			t.Errorf("%s refers to %v, want %v", manifest, got, want)
		}
	}
}

// A new kind of volume in a later k8s.io/api fails this test until it is known.
func TestEveryReferenceInAPodSpecIsFound(t *testing.T) {
	checked := 0
	var walk func(typ reflect.Type, path []string)
	walk = func(typ reflect.Type, path []string) {
		for typ.Kind() == reflect.Pointer || typ.Kind() == reflect.Slice {
			typ = typ.Elem()
		}
		if typ.Kind() != reflect.Struct {
			return
		}
		for field := range typ.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			if !field.IsExported() {
				continue
			}
			if name == "" {
				walk(field.Type, path)
				continue
			}
			path := append(slices.Clone(path), name)
			if typ != reflect.TypeFor[corev1.LocalObjectReference]() && name != "secretName" {
				walk(field.Type, path)
				continue
			}
			var content any = "x"
			for _, step := range slices.Backward(path) {
				content = map[string]any{step: content}
			}
			want := "secrets/x"
			if strings.Contains(fmt.Sprint(path), "configMap") {
				want = "configmaps/x"
			}
			if got := referencesIn(content); !slices.Equal(got, []string{want}) {
				t.Errorf("%v refers to %v, want %s", path, got, want)
			}
			checked++
		}
	}
	walk(reflect.TypeFor[corev1.PodSpec](), nil)
	if checked < 26 {
		t.Errorf("only %d fields were checked", checked)
	}
}
