package selector

import (
	"slices"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"edgeproxy.io/edgeproxy/pkg/cache"
)

func parse(t *testing.T, resource, namespace, labels, fields string) *Selector {
	t.Helper()
	s, err := Parse(schema.ParseGroupResource(resource), namespace, labels, fields)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestOnlyEqualityOnIndexedFieldsGoesIntoTheQuery(t *testing.T) {
	for _, c := range []struct {
		resource, namespace, labels, fields string
		query                               cache.Query
		narrows                             bool
	}{
		{resource: "pods", namespace: "ns", query: cache.Query{Namespace: "ns"}},
		{resource: "pods", fields: "spec.nodeName=n,metadata.name==a,metadata.namespace=ns", query: cache.Query{Namespace: "ns", Name: "a", NodeName: "n"}},
		{resource: "pods", labels: "app=web", narrows: true},
		{resource: "pods", fields: "spec.nodeName!=n", narrows: true},
		{resource: "pods", fields: "spec.nodeName=", narrows: true},
		{resource: "pods", fields: "metadata.name=a,metadata.name=b", query: cache.Query{Name: "a"}, narrows: true},
		{resource: "pods", namespace: "ns", fields: "metadata.namespace=other", query: cache.Query{Namespace: "ns"}, narrows: true},
		// A filter may change spec.nodeName of anything but a pod.
		{resource: "pods.example.com", fields: "spec.nodeName=n", narrows: true},
	} {
		if s := parse(t, c.resource, c.namespace, c.labels, c.fields); s.Query != c.query || s.Narrows() != c.narrows {
			t.Errorf("%+v: the query is %+v, and Narrows is %t", c, s.Query, s.Narrows())
		}
	}
}

func TestMatches(t *testing.T) {
	for _, c := range []struct {
		resource, labels, fields, object string
		want                             bool
	}{
		{"pods", "app in (web,db),!old", "", `{metadata: {labels: {app: web}}}`, true},
		{"pods", "app=web", "", `{metadata: {}}`, false},
		{"pods", "app=web", "status.phase=Running", `{metadata: {labels: {app: web}}, status: {phase: Failed}}`, false},
		{"pods", "", "status.phase!=Failed,status.phase!=Succeeded", `{status: {phase: Running}}`, true},
		{"pods", "", "status.phase!=Failed,status.phase!=Succeeded", `{status: {phase: Succeeded}}`, false},
		{"pods", "", "spec.nodeName=", `{spec: {}}`, true},
		{"pods", "", "spec.host=n", `{spec: {nodeName: "n"}}`, true},
		{"pods", "", "spec.hostNetwork=false", `{spec: {}}`, true},
		{"pods", "", "spec.hostNetwork=false", `{spec: {hostNetwork: true}}`, false},
		{"nodes", "", "spec.unschedulable=false", `{spec: {}}`, true},
		{"services", "", "spec.clusterIP!=None", `{spec: {clusterIP: None}}`, false},
		{"replicasets.apps", "", "status.replicas=0", `{status: {}}`, true},
		{"jobs.batch", "", "status.successful=2", `{status: {succeeded: 2}}`, true},
		{"events", "", "source=kubelet", `{source: {component: kubelet}, reportingComponent: other}`, true},
		{"events", "", "source=kubelet", `{source: {}, reportingComponent: kubelet}`, true},
	} {
		var u unstructured.Unstructured
		if err := yaml.Unmarshal([]byte(c.object), &u.Object); err != nil {
			t.Fatal(err)
		}
		o, err := cache.NewObject(&u)
		if err != nil {
			t.Fatal(err)
		}
		if got := parse(t, c.resource, "", c.labels, c.fields).Matches(o); got != c.want {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}

func TestTheAPIServerIsToldEveryFieldButOnlyIndexedValues(t *testing.T) {
	s := parse(t, "pods", "", "", "status.phase!=Failed,spec.nodeName=n,status.phase!=Unknown")
	if got, want := s.FieldNames(), []string{"spec.nodeName", "status.phase"}; !slices.Equal(got, want) {
		t.Errorf("FieldNames is %v, want %v", got, want)
	}
	const anyPhase = ",status.phase!=edgeproxy: no such value"
	if got, want := s.QueryFields(), "spec.nodeName=n"+anyPhase+anyPhase; got != want {
		t.Errorf("QueryFields is %q, want %q", got, want)
	}
}

func TestMalformedSelectorsAreBadRequests(t *testing.T) {
	for _, c := range [][2]string{{"app in (", ""}, {"", "status.phase"}} {
		if _, err := Parse(schema.GroupResource{Resource: "pods"}, "", c[0], c[1]); !apierrors.IsBadRequest(err) {
			t.Errorf("%q: got %v", c, err)
		}
	}
}
