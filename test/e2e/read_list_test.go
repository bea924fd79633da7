package e2e

import (
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

func (r *reader) testList() {
	var empty corev1.ConfigMapList
	r.equal("status", r.getJSON(r.path("configmaps"), "application/json", &empty), http.StatusOK)
	r.equal("type", empty.TypeMeta, metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMapList"})
	r.equal("items, which must not be null", empty.Items, []corev1.ConfigMap{})

	for _, name := range []string{"b", "c", "a"} {
		r.put(name, "<é> & \"1\"\n", "")
	}
	list := r.list(metav1.ListOptions{})
	r.equal("order", r.names(list), "a b c")
	if r.version(list.ResourceVersion) <= r.version(empty.ResourceVersion) {
		r.Errorf("the list's version went from %s to %s", empty.ResourceVersion, list.ResourceVersion)
	}
	for _, item := range list.Items {
		if r.version(item.ResourceVersion) > r.version(list.ResourceVersion) {
			r.Errorf("%s has version %s in a list of version %s", item.Name, item.ResourceVersion, list.ResourceVersion)
		}
	}
	again := r.list(metav1.ListOptions{ResourceVersion: list.ResourceVersion, ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan})
	r.equal("a list not older than the last", again.Items, list.Items)
}

func (r *reader) testGet() {
	r.put("a", "1", "tier=edge")
	want := rig.Must(cluster.Client.CoreV1().ConfigMaps(r.namespace).Get(r.Context(), "a", metav1.GetOptions{}))(r)
	for _, query := range []string{"", "?resourceVersion=0"} {
		var got corev1.ConfigMap
		r.equal("status of get"+query, r.getJSON(r.path("configmaps/a"+query), "application/json", &got), http.StatusOK)
		r.equal("type of get"+query, got.TypeMeta, metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"})
		r.equal("difference of get"+query, readDiff(want, &got), "")
	}
}

func (r *reader) testScopes() {
	other := *r
	other.namespace = r.namespace + "-z"
	rig.Check(r, cluster.CreateNamespace(r.Context(), other.namespace))
	other.remove(rootCA)
	label := "case=" + r.namespace
	r.put("here", "1", label)
	other.put("there", "1", label)

	configMaps := corev1.SchemeGroupVersion.WithResource("configmaps")
	r.awaitNames(configMaps, r.namespace, metav1.ListOptions{LabelSelector: label}, "here")
	r.awaitNames(configMaps, "", metav1.ListOptions{FieldSelector: "metadata.namespace=" + r.namespace}, "here")
	// The API server orders by NAMESPACE/NAME as one string, and "-" precedes "/".
	r.awaitNames(configMaps, "", metav1.ListOptions{LabelSelector: label}, "there here")
	r.awaitNames(configMaps, unique("absent"), metav1.ListOptions{}, "")
	r.awaitNames(corev1.SchemeGroupVersion.WithResource("nodes"), "", metav1.ListOptions{FieldSelector: "metadata.name=" + r.node}, r.node)
}

func (r *reader) testLabelSelectors() {
	r.put("a", "1", "tier=edge,size=1")
	r.put("b", "1", "tier=cloud,size=5")
	r.put("c", "1", "")
	for selector, want := range map[string]string{
		"tier=edge":            "a",
		"tier!=edge":           "b c",
		"tier in (edge,cloud)": "a b",
		"tier notin (cloud)":   "a c",
		"tier":                 "a b",
		"!tier":                "c",
		"tier,size>2":          "b",
		"tier=none":            "",
	} {
		r.awaitNames(corev1.SchemeGroupVersion.WithResource("configmaps"), r.namespace, metav1.ListOptions{LabelSelector: selector}, want)
	}
}

func (r *reader) pod(name, node string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: r.namespace, Name: name},
		Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "main", Image: "example.com/app"}}},
	}
}

func (r *reader) testFieldSelectors() {
	headless := rig.Service(r.namespace, "headless")
	headless.Spec.ClusterIP = corev1.ClusterIPNone
	rig.Check(r, cluster.ApplyObjects(r.Context(), headless, rig.Service(r.namespace, "web"),
		r.pod("mine", r.node), r.pod("other", unique("node")), r.pod("unscheduled", "")))
	for _, c := range []struct{ resource, selector, want string }{
		{"pods", "", "mine other unscheduled"},
		{"pods", "metadata.name=other", "other"},
		{"pods", "metadata.name!=other", "mine unscheduled"},
		{"pods", "spec.nodeName=" + r.node, "mine"},
		{"pods", "spec.nodeName=", "unscheduled"},
		{"pods", "spec.nodeName!=,status.phase=Pending", "mine other"},
		{"pods", "spec.hostNetwork=false", "mine other unscheduled"},
		{"pods", "status.phase=Running", ""},
		{"services", "spec.clusterIP!=None", "web"},
		{"services", "spec.type=ClusterIP", "headless web"},
	} {
		r.awaitNames(corev1.SchemeGroupVersion.WithResource(c.resource), r.namespace, metav1.ListOptions{FieldSelector: c.selector}, c.want)
	}
}

func (r *reader) testPaging() {
	for name := range strings.FieldsSeq("a b c d e") {
		r.put(name, "1", "name="+name)
	}
	pages := func(options metav1.ListOptions) (names []string) {
		for range 10 {
			page := r.list(options)
			names = append(names, r.names(page))
			if options.Continue = page.Continue; page.Continue == "" {
				break
			}
		}
		return names
	}
	r.equal("pages", pages(metav1.ListOptions{Limit: 2}), []string{"a b", "c d", "e"})
	r.equal("one full page", pages(metav1.ListOptions{Limit: 5}), []string{"a b c d e"})
	r.equal("pages of a selection", pages(metav1.ListOptions{Limit: 3, LabelSelector: "name!=b"}), []string{"a c d", "e"})
	r.equal("remaining items", r.list(metav1.ListOptions{Limit: 2}).RemainingItemCount, new(int64(3)))
}

// The pages of one list are one snapshot. A server that no longer has it may
// say so, but must not mix two.
func (r *reader) testPagingAcrossWrite() {
	for name := range strings.FieldsSeq("a b c") {
		r.put(name, "old", "")
	}
	first := r.list(metav1.ListOptions{Limit: 1})
	r.put("b", "new", "")
	r.remove("c")
	r.put("d", "new", "")

	second, err := r.configMaps().List(r.Context(), metav1.ListOptions{Limit: 10, Continue: first.Continue})
	if apierrors.IsResourceExpired(err) {
		return
	}
	rig.Check(r, err)
	r.equal("version", second.ResourceVersion, first.ResourceVersion)
	r.equal("names", r.names(second), "b c")
	for _, item := range second.Items {
		r.equal("value of "+item.Name, item.Data["value"], "old")
	}
}
