package adminapi

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	wire "edgeproxy.io/edgeproxy/internal/wire/adminapi"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

// careless puts the value at a path wherever a filter can put text.
type careless struct {
	path []string
	fail bool
}

func (careless) Spec() filter.Spec {
	return filter.Spec{Resources: []schema.GroupResource{{Resource: filter.AnyResource}}}
}

func (c careless) Apply(obj *unstructured.Unstructured, r *filter.Reader) (filter.Result, error) {
	value := strings.ToUpper(cow.String(obj.Object, c.path...))
	r.Node().Label("site")
	r.Node().Label(value)
	r.Warn("Fixed", "the same for all")
	r.Warn("Careless", value)
	if c.fail {
		return filter.Keep(), errors.New("bad value " + value)
	}
	return filter.Replace(cow.Object(cow.Set(obj.Object, []any{map[string]any{value: value}}, "extra"))), nil
}

func TestNothingDerivedFromASecretIsShown(t *testing.T) {
	chain, err := filter.NewChain([]filter.Step{
		{Name: "data", Filter: careless{path: []string{"data", "password"}}},
		{Name: "annotation", Filter: careless{path: []string{"metadata", "annotations", corev1.LastAppliedConfigAnnotation}}},
		{Name: "error", Filter: careless{path: []string{"data", "password"}, fail: true}},
	}, nil)
	if err != nil {
		t.Fatal(err)
	}
	run := func(kind string, prepare func(*unstructured.Unstructured) *unstructured.Unstructured) filter.Outcome {
		return chain.Run(filter.Request{Target: filter.NewTarget("n", nil), Explain: true, Object: prepare(cow.Object(map[string]any{
			"apiVersion": "v1", "kind": kind, "data": map[string]any{"password": "hunter2"},
			"metadata": map[string]any{"name": "s", "annotations": map[string]any{corev1.LastAppliedConfigAnnotation: "hunter3"}},
		}))})
	}
	whole := (*unstructured.Unstructured).DeepCopy
	leaks := func(steps []wire.Step) bool { return strings.Contains(strings.ToLower(fmt.Sprint(steps)), "hunter") }
	if !leaks(stepsOf(run("Secret", whole))) {
		t.Fatal("the filters leak nothing, so the test proves nothing")
	}

	steps := secretSteps(run("Secret", whole), run("Secret", blank))
	if leaks(steps) {
		t.Errorf("a Secret shows: %v", steps)
	}
	for _, want := range []string{"label site is not set", "the same for all", "extra:", "(redacted key 1)", withheld} {
		if !strings.Contains(fmt.Sprint(steps), want) {
			t.Errorf("%q is missing from %v", want, steps)
		}
	}
	if steps = verdictsOnly(run("ConfigMap", whole)); leaks(steps) || len(steps) != 3 || steps[2].Verdict != filter.Failed {
		t.Errorf("verdicts only: %v", steps)
	}
}
