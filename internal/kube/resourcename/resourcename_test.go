package resourcename

import (
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/pkg/filter"
)

func TestRightNamesAreAccepted(t *testing.T) {
	names := []string{"azureidentities.aadpodidentity.k8s.io", "services.serving.knative.dev", "pods.metrics.k8s.io", "jobs.batch.volcano.sh"}
	for _, b := range Builtins() {
		names = append(names, b.String())
	}
	for _, name := range names {
		if got, err := Parse(name); err != nil || got != schema.ParseGroupResource(name) {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

func TestBuiltInResourcesAreSpeltAsForKubectl(t *testing.T) {
	for want, names := range map[string][]string{
		"pods":                            {"Pods", "Pod", "pod", "po", "pods.", "pods.v1."},
		"events":                          {"ev", "Event"},
		"events.events.k8s.io":            {"events.events", "ev.v1.events.k8s.io"},
		"endpointslices.discovery.k8s.io": {"endpointslices", "EndpointSlice", "endpointslices.discovery", "endpointslices.v1.discovery.k8s.io"},
		"deployments.apps":                {"deployments", "deploy", "deployment.apps", "deployments.v1.apps"},
	} {
		for _, name := range names {
			if got, err := Parse(name); err != nil || got.String() != want {
				t.Errorf("%q: got %v, %v, want %s", name, got, err, want)
			}
		}
	}
}

func TestWrongNamesGetTheRightSpelling(t *testing.T) {
	for want, names := range map[string][]string{
		`write "pods"`:                {"pods.core", "pods.apps"},
		`write "deployments.apps"`:    {"deployments.extensions", "deployments.apps.k8s.io"},
		`write "widgets.example.com"`: {"Widgets.example.com", "widgets.v1beta1.example.com"},
		"not a built-in resource":     {"widgets", "servcies"},
		"not the name of a resource":  {"", "pods/status", "apps/v1/deployments", "pods,services", "a..b"},
		"wildcard":                    {"*", "*.apps", "pods.*", "pod*"},
	} {
		for _, name := range names {
			if _, err := Parse(name); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%q: got %v, want %s", name, err, want)
			}
		}
	}
}

func TestParseList(t *testing.T) {
	got, err := ParseList([]string{"*", "pods", "po"})
	if want := []schema.GroupResource{{Resource: filter.AnyResource}, {Resource: "pods"}}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v, want %v", got, err, want)
	}
	if _, err := ParseList([]string{"pods", "widgets"}); err == nil || !strings.HasPrefix(err.Error(), "resources[1]: ") {
		t.Errorf("got %v, want the index", err)
	}
	if _, err := ParseList(nil); err == nil {
		t.Error("an empty list is accepted")
	}
}
