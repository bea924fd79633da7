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

func TestWrongNamesGetTheRightSpelling(t *testing.T) {
	for want, names := range map[string][]string{
		`write "pods"`:      {"Pods", "Pod", "pod", "po", "pods.", "pods.v1", "pods.v1.", "pods.core", " pods", "pods.apps"},
		`write "endpoints"`: {"endpoint", "ep"},
		`write "endpointslices.discovery.k8s.io"`: {"endpointslices", "EndpointSlice", "endpointslices.discovery", "endpointslices.v1.discovery.k8s.io"},
		`write "deployments.apps"`:                {"deploy", "deployment.apps", "deployments.v1.apps", "deployments.apps.k8s.io"},
		`write "widgets.example.com"`:             {"Widgets.example.com", "widgets.v1beta1.example.com"},
		"not a resource of the core group":        {"widgets", "servcies"},
		"not the name of a resource":              {"", "pods/status", "apps/v1/deployments", "pods,services", "a..b"},
		"wildcard":                                {"*", "*.apps", "pods.*", "pod*"},
	} {
		for _, name := range names {
			if _, err := Parse(name); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%q: got %v, want %s", name, err, want)
			}
		}
	}
}

func TestParseList(t *testing.T) {
	got, err := ParseList([]string{"*", "pods", "pods"})
	if want := []schema.GroupResource{{Resource: filter.AnyResource}, {Resource: "pods"}}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v, want %v", got, err, want)
	}
	if _, err := ParseList([]string{"pods", "svc"}); err == nil || !strings.HasPrefix(err.Error(), "resources[1]: ") {
		t.Errorf("got %v, want the index", err)
	}
	if _, err := ParseList(nil); err == nil {
		t.Error("an empty list is accepted")
	}
}
