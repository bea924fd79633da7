package e2e

import (
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"edgeproxy.io/edgeproxy/test/rig"
)

// typed returns a client that speaks one media type.
func (s *site) typed(c *rig.Clients, mediaType string) kubernetes.Interface {
	config := rest.CopyConfig(c.Config)
	config.ContentType, config.AcceptContentTypes = mediaType, mediaType
	return rig.Must(kubernetes.NewForConfig(config))(s)
}

const deploymentManifest = `
apiVersion: apps/v1
kind: Deployment
metadata: {namespace: NAMESPACE, name: app}
spec:
  selector: {matchLabels: {app: app}}
  template: {metadata: {labels: {app: app}}, spec: {containers: [{name: main, image: example.com/app}]}}`

func TestWritesAreForwarded(t *testing.T) {
	s := newSite(t, "filters: [{type: strip}]")
	e := s.joinWriter(nil)
	for _, mediaType := range []string{runtime.ContentTypeJSON, runtime.ContentTypeProtobuf} {
		s.run(mediaType, func(s *site) {
			ctx, client, name := s.Context(), s.typed(e.Clients, mediaType).CoreV1(), unique("object")
			configMaps, pods := client.ConfigMaps(s.namespace), client.Pods(s.namespace)
			made := rig.Must(configMaps.Create(ctx, &corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Name: name}, BinaryData: map[string][]byte{"raw": {0, 255}},
			}, metav1.CreateOptions{}))(s)
			made.Data = map[string]string{"value": "<é>"}
			updated := rig.Must(configMaps.Update(ctx, made, metav1.UpdateOptions{}))(s)
			stored := s.stored(name)
			s.same("the stored data", []any{stored.Data, stored.BinaryData}, []any{made.Data, map[string][]byte{"raw": {0, 255}}})
			s.same("the response's version", updated.ResourceVersion, stored.ResourceVersion)
			rig.Check(s, configMaps.Delete(ctx, name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &made.UID}}))
			s.get(cluster.Clients, s.core("configmaps/"+name)).is(http.StatusNotFound)

			s.schedule(name, e.Node)
			s.await(e.Clients, s.core("pods/"+name), http.StatusOK)
			pod := rig.Must(pods.Get(ctx, name, metav1.GetOptions{}))(s)
			pod.Status.Phase = corev1.PodRunning
			rig.Must(pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{}))(s)
			s.same("the stored phase", s.get(cluster.Clients, s.core("pods/"+name)).field("status.phase"), "Running")
			s.send(e.Clients, http.MethodPost, s.core("pods/"+name+"/eviction"),
				`{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":"`+name+`"}}`).is(http.StatusCreated)
			rig.Check(s, pods.Delete(ctx, name, *metav1.NewDeleteOptions(0)))
			s.get(cluster.Clients, s.core("pods/"+name)).is(http.StatusNotFound)
		})
	}

	s.run("scale", func(s *site) {
		s.grant(e.user(), fullRule("apps", "deployments/scale"))
		s.apply(deploymentManifest)
		deployments := s.typed(e.Clients, runtime.ContentTypeProtobuf).AppsV1().Deployments(s.namespace)
		scale := rig.Must(deployments.GetScale(s.Context(), "app", metav1.GetOptions{}))(s)
		scale.Spec.Replicas = 3
		rig.Must(deployments.UpdateScale(s.Context(), "app", scale, metav1.UpdateOptions{}))(s)
		s.same("replicas", s.get(cluster.Clients, s.grouped("apps/v1", "deployments/app")).field("spec.replicas"), 3)

		path, shape := s.grouped("apps/v1", "deployments/app/scale"), "[columnDefinitions.#.name,rows.0.cells.1,rows.0.cells.2].@ugly"
		s.same("the table", s.get(e.Clients, path, "Accept", readAsTable).field(shape), s.get(cluster.Clients, path, "Accept", readAsTable).field(shape))
	})
	s.run("a kind in protobuf that the proxy does not know", func(s *site) {
		s.grant(e.user(), fullRule("apiextensions.k8s.io", "customresourcedefinitions"))
		path := "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/" + s.defineGadgets(unique("proto")+".example.com").GroupResource().String()
		rig.Eventually(s, func() error { // the API server may still be writing its status
			body := s.get(cluster.Clients, path, "Accept", runtime.ContentTypeProtobuf).body
			return rig.Must(s.try(s.Context(), e.Clients, http.MethodPut, path, body, "Content-Type", runtime.ContentTypeProtobuf))(s).mismatch(http.StatusOK)
		})
	})
	s.run("as the node", func(s *site) {
		s.send(e.Clients, http.MethodPost, "/apis/authentication.k8s.io/v1/selfsubjectreviews", "{}").is(http.StatusCreated, `"username":"system:node:`+e.Node+`"`)
	})
	s.run("kubectl apply", func(s *site) {
		file := s.TempDir() + "/object.json"
		for _, value := range []string{"1", "2"} {
			rig.Check(s, rig.WriteFile(file, []byte(configMapJSON("applied", value))))
			rig.Must(e.Kubectl(s.Context(), "-n", s.namespace, "apply", "-f", file))(s)
			s.same("the stored value", s.stored("applied").Data["value"], value)
		}
	})
}

// Each request goes to the API server and to the agent, as the same node.
func TestForwardedAnswersAreTheAPIServers(t *testing.T) {
	s := newSite(t, `filters: [{type: cel, resources: [configmaps], match: "false", drop: true}, {type: strip}]`)
	e := s.joinWriter(nil)
	direct := rig.Must(cluster.AsNode(e.Node))(t)
	s.put("a", "1")
	outdated := s.get(direct, s.core("configmaps/a")).body
	s.put("a", "2")
	for name, c := range map[string]struct {
		method, path, mediaType, body string
		code                          int
	}{
		"exists":       {"POST", "configmaps", plainJSON, configMapJSON("a", "1"), 409},
		"outdated":     {"PUT", "configmaps/a", plainJSON, outdated, 409},
		"precondition": {"DELETE", "configmaps/a", plainJSON, `{"preconditions":{"uid":"other"}}`, 409},
		"invalid":      {"POST", "configmaps", plainJSON, configMapJSON("Not valid", "1"), 422},
		"failed test":  {"PATCH", "configmaps/a", jsonPatch, `[{"op":"test","path":"/data/value","value":"0"}]`, 422},
		"malformed":    {"PUT", "configmaps/a", plainJSON, "{", 400},
		"other name":   {"PUT", "configmaps/a", plainJSON, configMapJSON("b", "1"), 400},
		"media type":   {"PUT", "configmaps/a", "text/plain", "a", 415},
		"absent":       {"PUT", "configmaps/b", plainJSON, configMapJSON("b", "1"), 404},
		"subresource":  {"GET", "configmaps/a/status", plainJSON, "", 403},
		"forbidden":    {"DELETE", "secrets/a", plainJSON, "", 403},
		"warning":      {"POST", "configmaps?dryRun=All", plainJSON, `{"metadata":{"name":"b"},"surplus":1}`, 201},
		"warning, PUT": {"PUT", "configmaps/a?dryRun=All", plainJSON, `{"metadata":{"name":"a"},"surplus":1}`, 200},
		"strict":       {"PUT", "configmaps/a?fieldValidation=Strict", plainJSON, `{"metadata":{"name":"a"},"surplus":1}`, 400},
		"too large":    {"POST", "configmaps", plainJSON, configMapJSON("b", strings.Repeat("x", 3<<20)), 413},
	} {
		s.run(name, func(s *site) {
			ask := func(clients *rig.Clients) reply {
				return rig.Must(s.try(s.Context(), clients, c.method, s.core(c.path), c.body, "Content-Type", c.mediaType))(s).is(c.code)
			}
			want, got := ask(direct), ask(e.Clients)
			s.same("kind and reason", got.field("[kind,reason]"), want.field("[kind,reason]"))
			s.same("warnings", got.header["Warning"], want.header["Warning"])
			s.same("there is a warning", len(got.header["Warning"]) > 0, strings.HasPrefix(name, "warning"))
		})
	}
	s.awaitValues(cluster.Clients, "a=2")
	s.same("connections", e.link.Connections(), 1)
}

// maskConfig hides the ConfigMaps named hidden, and masks a value and a label of the others.
const maskConfig = `
filters:
  - {type: cel, name: hide, resources: [configmaps], match: "object.metadata.name.startsWith('hidden')", drop: true}
  - type: cel
    name: mask
    resources: [configmaps]
    patch: "[{'op': 'add', 'path': '/data/value', 'value': 'masked'}, {'op': 'add', 'path': '/metadata/labels', 'value': {'note': 'masked'}}]"
`

func TestNoWayAroundTheChain(t *testing.T) {
	s := newSite(t, maskConfig)
	const secret = "classified"
	for _, name := range []string{"shown", "hidden"} {
		s.apply("apiVersion: v1\nkind: ConfigMap\nmetadata: {namespace: NAMESPACE, name: %s, labels: {note: %s}}\ndata: {value: %[2]s}", name, secret)
	}
	watcher, lister := s.joinWriter(nil), s.joinWithoutWatch()
	s.awaitValues(watcher.Clients, "shown=masked")

	const metadata = "application/json;g=meta.k8s.io;v=v1;as=PartialObjectMetadata"
	for name, e := range map[string]*edge{"subscribed": watcher, "forwarded": lister} {
		s.run(name, func(s *site) {
			for _, accept := range []string{plainJSON, runtime.ContentTypeProtobuf, readAsTable, metadata + "List," + metadata} {
				for _, path := range []string{"configmaps", "configmaps?includeObject=Object", "configmaps?limit=5", "configmaps/shown", "configmaps/shown?resourceVersion=0", "configmaps/shown/"} {
					if strings.HasPrefix(accept, metadata) && strings.Contains(path, "shown") {
						accept = metadata
					}
					r := s.get(e.Clients, s.core(path), "Accept", accept).is(http.StatusOK, "masked")
					s.lacks(r.request+" as "+accept, r.body, secret)
					s.lacks(r.request+" as "+accept, r.body, "hidden")
				}
				s.get(e.Clients, s.core("configmaps/hidden"), "Accept", accept).is(http.StatusNotFound)
			}
			s.same("a selection by a masked label", s.get(e.Clients, s.core("configmaps?labelSelector=note%3D"+secret)).field("items"), "[]")
			s.same("a selection by the mask", s.get(e.Clients, s.core("configmaps?labelSelector=note%3Dmasked")).field("items.#.metadata.name"), `["shown"]`)
			s.same("a selection by a field", s.get(e.Clients, s.core("configmaps?fieldSelector=metadata.name!%3Dshown")).field("items"), "[]")
			s.get(e.Clients, s.core("configmaps?fieldSelector=data.value%3D"+secret)).is(http.StatusBadRequest)
		})
	}

	s.run("writes", func(s *site) {
		c := watcher.Clients
		for _, r := range []reply{
			s.patch(c, s.core("configmaps/shown"), mergePatch, `{"data":{"other":"1"}}`).is(http.StatusOK, "masked"),
			s.patch(c, s.core("configmaps/shown?dryRun=All"), mergePatch, `{}`).is(http.StatusOK, "masked"),
			s.patch(c, s.core("configmaps/shown"), jsonPatch, `[{"op":"copy","from":"/data/value","path":"/data/copy"}]`).is(http.StatusForbidden),
			s.patch(c, s.core("configmaps/shown"), mergePatch, `{"data":{"other":1}}`).is(http.StatusUnprocessableEntity, `"field":"patch"`),
			s.patch(c, s.core("configmaps/shown?fieldValidation=Strict"), jsonPatch, `[{"op":"add","path":"/surplus","value":1}]`).is(http.StatusUnprocessableEntity),
			s.send(c, http.MethodPost, s.core("configmaps"), configMapJSON("new", secret)).is(http.StatusCreated, "masked"),
			s.send(c, http.MethodPost, s.core("configmaps"), configMapJSON("hidden-new", secret)).is(http.StatusCreated),
			s.patch(c, s.core("configmaps/hidden"), mergePatch, `{}`).is(http.StatusNotFound),
			s.patch(c, s.core("configmaps/hidden"), applyPatch, configMapJSON("hidden", "1")).is(http.StatusNotFound),
			s.send(c, http.MethodPut, s.core("configmaps/hidden"), configMapJSON("hidden", "1")).is(http.StatusNotFound),
			s.send(c, http.MethodDelete, s.core("configmaps/hidden"), "").is(http.StatusNotFound),
			s.send(c, http.MethodDelete, s.core("configmaps"), "").is(http.StatusForbidden),
		} {
			s.lacks(r.request, r.body, secret)
		}
		s.same("the hidden object", s.stored("hidden").Data, map[string]string{"value": secret})
		s.same("the masked object", s.stored("shown").Data, map[string]string{"value": secret, "other": "1"})
	})
}

// These writes reach the API server without a guard's trial run.
func TestRefusalsQuoteNothingHidden(t *testing.T) {
	s := newSite(t, `
filters:
  - {type: cel, resources: [pods], disruptive: true, patch: "[{'op': 'replace', 'path': '/spec/containers/0/image', 'value': 'masked'}]"}
  - {type: strip, resources: [configmaps], fields: [/data/value]}`)
	e := s.joinWriter(nil)
	s.put("a", "classified")
	s.schedule("app", e.Node)
	s.await(e.Clients, s.core("pods/app"), http.StatusOK, "masked")
	s.lacks("a status patch's refusal", s.patch(e.Clients, s.core("pods/app/status"), mergePatch, `{"status":{"phase":1}}`).is(http.StatusUnprocessableEntity).body, "example.com/app")
	s.lacks("a patch's refusal", s.patch(e.Clients, s.core("configmaps/a"), mergePatch, `{"immutable":1}`).is(http.StatusUnprocessableEntity).body, "classified")
	s.patch(e.Clients, s.core("configmaps/a"), mergePatch, `{"data":{"not valid":"1"}}`).is(http.StatusUnprocessableEntity, "a valid config key")
}

// kubectl sorts by the objects in a table's rows, which it decodes by their kind.
func TestForwardedListSorts(t *testing.T) {
	s := newSite(t, "")
	s.put("a", "2")
	s.put("b", "1")
	out := rig.Must(s.joinWithoutWatch().Kubectl(t.Context(), "-n", s.namespace, "get", "cm", "--no-headers", "--sort-by", ".data.value"))(t)
	s.same("the first name", strings.Fields(out)[0], "b")
}

// kubelet patches the difference to what it gets, so a get must show the true phase.
func TestWatchOnlyChangesAreAbsentFromGets(t *testing.T) {
	s := newSite(t, "filters: [{type: sidecar}]")
	e := s.join(nil)
	s.apply(`
apiVersion: v1
kind: Pod
metadata: {namespace: NAMESPACE, name: job}
spec:
  nodeName: %s
  restartPolicy: Never
  containers:
    - {name: main, image: example.com/app}
    - {name: helper, image: example.com/app, env: [{name: KRUISE_TERMINATE_SIDECAR_WHEN_JOB_EXIT, value: "true"}]}`, e.Node)
	pod := s.core("pods/job")
	s.await(e.Clients, pod, http.StatusOK)
	s.await(e.Clients, ownPods(e.Node), http.StatusOK, "job")
	report := s.patch(e.Clients, pod+"/status", strategicPatch, `{"status":{"phase":"Running","containerStatuses":[
		{"name":"main","state":{"terminated":{"exitCode":0}}},{"name":"helper","state":{"running":{}}}]}}`).is(http.StatusOK)
	s.await(e.Clients, ownPods(e.Node), http.StatusOK, `"phase":"Succeeded"`)
	s.same("the phase in the patch's response", report.field("status.phase"), "Running")
	live := s.get(e.Clients, pod)
	s.same("the phase in a get", live.field("status.phase"), "Running")

	// The store has both copies.
	const canonical = `@pretty:{"sortKeys":true}`
	s.same("a cached get", s.get(e.Clients, pod+"?resourceVersion=0").field(canonical), live.field(canonical))
	s.cut(e)
	rig.Check(t, e.Restart(t.Context()))
	s.same("a get without the link", s.get(e.Clients, pod).field(canonical), live.field(canonical))
	s.lacks("a list without the link", s.get(e.Clients, ownPods(e.Node)).is(http.StatusOK, "Succeeded").body, "Running")
	s.restore(e)

	s.patch(e.Clients, pod+"/status", strategicPatch, `{"status":{"phase":"Succeeded"}}`).is(http.StatusOK)
	s.same("the stored phase and annotations", s.get(cluster.Clients, pod).field("[status.phase,metadata.annotations]"), `["Succeeded"]`)
}
