package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"edgeproxy.io/edgeproxy/test/rig"
)

const lastAppliedField = `metadata.annotations.kubectl\.kubernetes\.io/last-applied-configuration`

// manifest returns the file of a ConfigMap with the label app=demo, and data as in "a: x".
func (s *site) manifest(name, data string) string {
	s.Helper()
	return s.file(fmt.Sprintf("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s, labels: {app: demo}}\ndata: {%s}", name, data))
}

func (s *site) tryKubectl(c *rig.Clients, args ...string) (string, error) {
	return c.Kubectl(s.Context(), append([]string{"--namespace", s.namespace}, args...)...)
}

func (s *site) kubectl(c *rig.Clients, args ...string) string {
	s.Helper()
	return rig.Must(s.tryKubectl(c, args...))(s)
}

func (s *site) storedField(name, field string) string {
	s.Helper()
	return s.get(cluster.Clients, s.core("configmaps/"+name)).is(http.StatusOK).field(field)
}

func (v *visitor) testApply() {
	for name, c := range map[string]*rig.Clients{"node": v.node, "pod": v.pod} {
		both, one := v.manifest(name, "a: x, b: x"), v.manifest(name, "a: x")
		v.contains("the first apply", v.kubectl(c, "apply", "-f", both), "created")
		v.contains("the same apply", v.kubectl(c, "apply", "-f", both), "unchanged")
		diff, _ := v.tryKubectl(c, "diff", "-f", one) // which exits with 1 for a difference
		v.contains("the diff", diff, "\n-  b: x\n")
		v.kubectl(c, "apply", "-f", one)
		v.same("the data", v.storedField(name, "data"), `{"a":"x"}`)
		v.same("the diff afterwards", v.kubectl(c, "diff", "-f", one), "")
	}

	// Filters other than strip apply to these.
	for _, labels := range []string{"a: x, b: x", "a: x"} {
		v.kubectl(v.pod, "apply", "-f", v.file(fmt.Sprintf(`---
{apiVersion: v1, kind: Service, metadata: {name: web, labels: {%[1]s}}, spec: {ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: web, labels: {%[1]s}}, spec: {containers: [{name: main, image: example.com/app}]}}`, labels)))
	}
	for _, object := range []string{"services/web", "pods/web"} {
		v.same("the labels of "+object, v.get(cluster.Clients, v.core(object)).field("metadata.labels"), `{"a":"x"}`)
	}
}

func (v *visitor) testPrune() {
	v.put("by-hand", "1")
	v.patch(cluster.Clients, v.core("configmaps/by-hand"), mergePatch, `{"metadata":{"labels":{"app":"demo"}}}`).is(http.StatusOK)
	kept := v.manifest("kept", "a: x")
	prune := []string{"--prune", "--selector", "app=demo", "--prune-allowlist", "core/v1/ConfigMap", "-f", kept}
	v.kubectl(v.pod, "apply", "-f", kept, "-f", v.manifest("dropped", "a: x"))
	diff, _ := v.tryKubectl(v.pod, append([]string{"diff"}, prune...)...)
	v.contains("the diff", diff, "-  name: dropped")
	v.contains("the output", v.kubectl(v.pod, append([]string{"apply"}, prune...)...), "configmap/dropped pruned")
	v.same("what is left", v.get(cluster.Clients, v.core("configmaps?labelSelector=app")).field("items.#.metadata.name"), `["by-hand","kept"]`)
}

func (v *visitor) testServerSideApply() {
	v.kubectl(v.pod, "apply", "-f", v.manifest("a", "a: x, b: x, c: x"))
	// This moves the fields to another manager, or else c would stay.
	v.kubectl(v.pod, "apply", "--server-side", "-f", v.manifest("a", "a: x, b: x"))
	v.same("the data after the move", v.storedField("a", "data"), `{"a":"x","b":"x"}`)
	v.kubectl(v.pod, "apply", "--server-side", "-f", v.manifest("a", "a: x"))
	v.same("the data", v.storedField("a", "data"), `{"a":"x"}`)
	v.lacks("the managers", v.storedField("a", "metadata.managedFields.#.manager"), "client-side")

	_, err := v.tryKubectl(v.pod, "apply", "--server-side", "--field-manager", "rival", "-f", v.manifest("a", "a: z"))
	v.contains("a rival's error", fmt.Sprint(err), `conflict with "kubectl"`)

	// A controller extracts its own fields from a get.
	const bookkeeping = "[" + lastAppliedField + ",metadata.managedFields.#.manager,metadata.managedFields.#.fieldsV1,metadata.resourceVersion]"
	v.same("a get", v.get(v.pod, v.core("configmaps/a")).field(bookkeeping), v.storedField("a", bookkeeping))
	v.patch(v.pod, v.core("configmaps/b"), applyPatch, configMapJSON("b", "1")).is(http.StatusCreated, `"manager":"test"`)
}

func (v *visitor) testRemovingLastApplied() {
	for name, remove := range map[string]func(name, path string){
		"annotate": func(name, _ string) {
			v.kubectl(v.pod, "annotate", "configmap", name, "kubectl.kubernetes.io/last-applied-configuration-")
		},
		"replace": func(name, _ string) { v.kubectl(v.pod, "replace", "-f", v.manifest(name, "a: z")) },
		"put": func(_, path string) {
			v.send(v.pod, http.MethodPut, path, v.get(v.pod, path).with("", "metadata", "annotations")).is(http.StatusOK)
		},
		"patch": func(_, path string) {
			v.patch(v.pod, path, jsonPatch, `[{"op":"remove","path":"/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration"}]`).is(http.StatusOK)
		},
	} {
		v.apply(`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: NAMESPACE, name: %s, annotations: {kubectl.kubernetes.io/last-applied-configuration: "{}"}}}`, name)
		remove(name, v.core("configmaps/"+name))
		v.same("the annotations after "+name, v.storedField(name, "metadata.annotations"), "")
	}

	// The author of a list's copy, as an informer has it, never means to remove it.
	v.kubectl(v.pod, "apply", "-f", v.manifest("listed", "a: x"))
	listed := reply{site: v.site, body: v.get(v.pod, v.core("configmaps?fieldSelector=metadata.name%3Dlisted")).field("items.0")}
	v.send(v.pod, http.MethodPut, v.core("configmaps/listed"), listed.with("z", "data", "a")).is(http.StatusOK)
	v.contains("the record after a write from a list", v.storedField("listed", lastAppliedField), `"a":"x"`)
}

func (v *visitor) testHelm() {
	chart := v.TempDir()
	rig.Check(v, os.Mkdir(filepath.Join(chart, "templates"), 0o755))
	for name, content := range map[string]string{
		"Chart.yaml":            "{apiVersion: v2, name: demo, version: 1.0.0}",
		"templates/object.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: {{ .Release.Name }} }\ndata: {{ toJson .Values }}",
	} {
		rig.Check(v, rig.WriteFile(filepath.Join(chart, name), []byte(content)))
	}
	helm := func(args ...string) {
		v.Helper()
		rig.Must(rig.Helm(v, append(args, "--kubeconfig", v.pod.Kubeconfig, "--namespace", v.namespace)...))(v)
	}
	helm("install", "demo", chart, "--set", "a=x,b=x,c=x", "--server-side=false")
	helm("upgrade", "demo", chart, "--set", "a=x,b=x", "--server-side=false")
	v.same("the data after an upgrade", v.storedField("demo", "data"), `{"a":"x","b":"x"}`)
	// As kubectl does, helm moves the fields to another manager.
	helm("upgrade", "demo", chart, "--set", "a=z", "--server-side=true")
	v.same("the data after the move to server-side apply", v.storedField("demo", "data"), `{"a":"z"}`)
	helm("uninstall", "demo")
	v.get(cluster.Clients, v.core("configmaps/demo")).is(http.StatusNotFound)
}

func TestBookkeepingGoesOnlyWhereItMay(t *testing.T) {
	s := newSite(t, `
filters:
  - type: strip
  - {type: cel, name: mask, resources: [configmaps], match: "object.metadata.name == 'masked'", patch: "[{'op': 'remove', 'path': '/data/b'}]"}
  - {type: cel, name: add, resources: [configmaps], match: "object.metadata.name == 'added'", patch: "[{'op': 'add', 'path': '/data/site', 'value': 'x'}]"}`)
	e := s.joinWriter(nil)
	s.kubectl(cluster.Clients, "apply", "-f", s.manifest("plain", "a: x, b: x"), "-f", s.manifest("added", "a: x, b: x"), "-f", s.manifest("masked", "a: x, b: classified"))
	isLean := func(r reply) {
		s.Helper()
		s.lacks(r.request, r.is(http.StatusOK).body, "managedFields")
		s.lacks(r.request, r.body, "last-applied")
	}

	s.run("not to kubelet and kube-proxy", func(s *site) {
		for _, agent := range []string{"kubelet/v1.34.3", "kube-proxy/v1.34.3"} {
			isLean(s.get(e.Clients, s.core("configmaps/plain"), "User-Agent", agent))
			isLean(s.get(e.Clients, s.core("configmaps"), "User-Agent", agent))
		}
		isLean(s.get(e.Clients, "/api/v1/nodes/"+e.Node, "User-Agent", "k3s/v1.34.3"))
		isLean(s.patch(e.Clients, "/api/v1/nodes/"+e.Node+"/status", strategicPatch, `{"status":{"phase":"Running"}}`))
	})
	s.run("not to a controller, of an object that nobody has applied", func(s *site) {
		s.lacks("a create's response", s.send(e.Clients, http.MethodPost, s.core("configmaps"), configMapJSON("made", "1")).is(http.StatusCreated).body, "managedFields")
		isLean(s.get(e.Clients, s.core("configmaps/made")))
		s.get(e.Clients, s.core("configmaps/made"), "User-Agent", "kubectl/v1.34.3").is(http.StatusOK, "managedFields")
		s.get(e.Clients, s.core("configmaps/plain")).is(http.StatusOK, "managedFields", "last-applied")
	})
	s.run("to a prune that does not name its command", func(s *site) {
		list := s.core("configmaps?fieldSelector=metadata.name%3Dplain")
		s.get(e.Clients, list, "User-Agent", "kubectl/v1.34.3").is(http.StatusOK, "last-applied")
		isLean(s.get(e.Clients, list+"&limit=500", "User-Agent", "kubectl/v1.34.3"))
		isLean(s.get(e.Clients, list, "User-Agent", "kubectl/v1.34.3", "Kubectl-Command", "kubectl get"))
	})
	s.run("not past a filter that hides something", func(s *site) {
		before := s.get(cluster.Clients, s.core("configmaps/masked")).body
		isLean(s.get(e.Clients, s.core("configmaps/masked"), "User-Agent", "kubectl/v1.34.3"))
		_, err := s.tryKubectl(e.Clients, "apply", "-f", s.manifest("masked", "c: x"))
		s.contains("the error of an apply", fmt.Sprint(err), "could quote what a filter hides")
		_, err = s.tryKubectl(e.Clients, "apply", "--prune", "--selector", "app=demo", "--prune-allowlist", "core/v1/ConfigMap", "-f", s.manifest("plain", "a: x, b: x"))
		s.contains("the error of a prune", fmt.Sprint(err), "refuses this list, for "+s.namespace+"/masked")
		s.same("the object", s.get(cluster.Clients, s.core("configmaps/masked")).body, before)
	})
	s.run("past a filter that only adds", func(s *site) {
		s.kubectl(e.Clients, "apply", "-f", s.manifest("added", "a: x"))
		s.same("the data", s.storedField("added", "data"), `{"a":"x"}`)
	})
	s.run("an apply does not go on from the store's copy", func(s *site) {
		path, asKubectl := s.core("configmaps/plain"), []string{"User-Agent", "kubectl/v1.34.3", "Content-Type", mergePatch}
		apply := func() reply {
			const patch = `{"metadata":{"annotations":{"kubectl.kubernetes.io/last-applied-configuration":"{}"}}}`
			return rig.Must(s.try(s.Context(), e.Clients, http.MethodPatch, path, patch, asKubectl...))(s)
		}
		s.cut(e)
		isLean(s.get(e.Clients, path, asKubectl...))
		s.restore(e)
		apply().is(http.StatusConflict, "without its last-applied annotation")
		s.get(e.Clients, path, asKubectl...).is(http.StatusOK, "last-applied")
		apply().is(http.StatusOK)
	})
}

func TestDeletingACollectionSparesWhatIsHidden(t *testing.T) {
	s := newSite(t, maskConfig)
	e := s.joinWriter(nil)
	for _, name := range []string{"shown", "hidden"} {
		s.apply("{apiVersion: v1, kind: ConfigMap, metadata: {namespace: NAMESPACE, name: %s, labels: {note: stored}}, data: {value: x}}", name)
	}
	// The last two select by a label that the node sees otherwise.
	for _, query := range []string{"", "?fieldSelector=metadata.name%3Dhidden", "?labelSelector=note%3Dmasked", "?fieldSelector=metadata.name%3Dshown&labelSelector=note%3Dstored"} {
		s.send(e.Clients, http.MethodDelete, s.core("configmaps"+query), "").is(http.StatusForbidden, "one by one")
	}
	s.lacks("the refusal without the right", s.send(s.account(e, "app"), http.MethodDelete, s.core("configmaps"), "").is(http.StatusForbidden).body, "one by one")
	s.awaitValues(cluster.Clients, "hidden=x shown=x")
	s.send(e.Clients, http.MethodDelete, s.core("configmaps?fieldSelector=metadata.name!%3Dhidden"), "").is(http.StatusOK, "masked")
	s.awaitValues(cluster.Clients, "hidden=x")
}
