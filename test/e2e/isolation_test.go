package e2e

import (
	"fmt"
	"net/http"
	"testing"

	"edgeproxy.io/edgeproxy/test/rig"
)

// The proxy runs as an administrator, so any right that it lent would show.
func TestNodeKeepsToItsOwn(t *testing.T) {
	s := newSite(t, "filters: [{type: topology}, {type: launch-priority}, {type: strip}]")
	e, other := s.join(nil), newNode(t, nil)
	for _, name := range []string{"used", "theirs", "unused"} {
		s.apply("apiVersion: v1\nkind: Secret\nmetadata: {namespace: NAMESPACE, name: %s}\nstringData: {value: %[1]s}", name)
	}
	theirs := s.schedule("theirs", other, "theirs")
	s.schedule("mine", e.Node, "used")
	s.await(e.Clients, s.core("secrets/used"), http.StatusOK)
	s.get(e.Clients, s.core("secrets?fieldSelector=metadata.name%3Dused")).is(http.StatusOK, "used")

	for _, path := range []string{
		"secrets", "secrets/theirs", "secrets/unused", "secrets/unused?resourceVersion=0", "secrets/absent", "pods/theirs",
		"secrets?fieldSelector=metadata.name%3Dunused", "secrets?watch=true&fieldSelector=metadata.name%3Dtheirs",
	} {
		s.get(e.Clients, s.core(path)).is(http.StatusForbidden)
	}

	node, pod := "/api/v1/nodes/"+other, s.core("pods/theirs")
	nodeBefore, podBefore := s.get(cluster.Clients, node), s.get(cluster.Clients, pod)
	for _, r := range []reply{
		s.send(e.Clients, http.MethodPut, node, nodeBefore.with("1", "metadata", "labels", "touched")),
		s.patch(e.Clients, node, mergePatch, `{"spec":{"unschedulable":true}}`),
		s.patch(e.Clients, node+"/status", strategicPatch, `{"status":{"phase":"Terminated"}}`),
		s.send(e.Clients, http.MethodDelete, node, ""),
		s.send(e.Clients, http.MethodPut, pod+"/status", podBefore.with("Failed", "status", "phase")),
		s.patch(e.Clients, pod+"/status", strategicPatch, `{"status":{"phase":"Failed"}}`),
		s.send(e.Clients, http.MethodDelete, pod, ""),
		s.send(e.Clients, http.MethodPost, s.core("serviceaccounts/default/token"), tokenRequest(theirs)),
		s.send(e.Clients, http.MethodPost, "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases", `{"metadata":{"name":"`+other+`"}}`),
		s.send(e.Clients, http.MethodPut, s.core("secrets/unused"), `{"metadata":{"name":"unused","resourceVersion":"1"}}`),
	} {
		r.is(http.StatusForbidden)
	}
	s.same("the other Node's version", s.get(cluster.Clients, node).version(), nodeBefore.version())
	s.same("the other pod's version", s.get(cluster.Clients, pod).version(), podBefore.version())

	pods := rig.Must(e.WithToken(rig.Must(cluster.ServiceAccountToken(t.Context(), s.namespace, "default"))(t)))(t)
	for _, caller := range []*rig.Clients{e.Clients, pods} {
		for _, header := range []string{"Impersonate-User", "impersonate-group", "Impersonate-Uid", "Impersonate-Extra-Scopes"} {
			for _, path := range []string{s.core("secrets/used"), s.core("services"), "/version"} {
				s.get(caller, path, header, "system:masters").is(http.StatusForbidden, "impersonation")
			}
		}
		s.get(caller, s.core("secrets/unused"), "X-Remote-User", "admin", "X-Remote-Group", "system:masters").is(http.StatusForbidden)
	}
}

func TestNodeCannotChangeItsGroup(t *testing.T) {
	s := newSite(t, `
filters:
  - type: topology
  - {type: cel, resources: [configmaps], nodeSelector: tier, match: "'zone' in node.annotations", drop: true}
  - type: strip`)
	e := s.join(map[string]string{rig.GroupLabel: "north", "tier": "edge"})
	path := "/api/v1/nodes/" + e.Node
	for _, target := range []string{path, path + "/status"} {
		s.run("writing "+target[len("/api/v1/"):], func(s *site) {
			own := s.get(e.Clients, path).is(http.StatusOK)
			moved := own.with("south", "metadata", "labels", rig.GroupLabel)
			unpinned := reply{site: s, body: moved}.with("", "metadata", "resourceVersion")
			label := fmt.Sprintf(`{"metadata":{"labels":{%q:"south"}}}`, rig.GroupLabel)
			const pointer = "/metadata/labels/apps.kubeedge.io~1belonging-to"
			for name, r := range map[string]reply{
				"PUT":                   s.send(e.Clients, http.MethodPut, target, moved),
				"PUT without a version": s.send(e.Clients, http.MethodPut, target, unpinned),
				"PUT without the label": s.send(e.Clients, http.MethodPut, target, own.with("", "metadata", "labels", rig.GroupLabel)),
				"merge":                 s.patch(e.Clients, target, mergePatch, label),
				"merge, no labels":      s.patch(e.Clients, target, mergePatch, `{"metadata":{"labels":null}}`),
				"strategic":             s.patch(e.Clients, target, strategicPatch, label),
				"strategic replace":     s.patch(e.Clients, target, strategicPatch, `{"metadata":{"labels":{"$patch":"replace","tier":"edge"}}}`),
				"JSON replace":          s.patch(e.Clients, target, jsonPatch, `[{"op":"replace","path":"`+pointer+`","value":"south"}]`),
				"JSON remove":           s.patch(e.Clients, target, jsonPatch, `[{"op":"remove","path":"`+pointer+`"}]`),
				"JSON copy":             s.patch(e.Clients, target, jsonPatch, `[{"op":"copy","from":"/metadata/name","path":"`+pointer+`"}]`),
				"apply": s.patch(e.Clients, target, applyPatch,
					fmt.Sprintf("apiVersion: v1\nkind: Node\nmetadata: {name: %s, labels: {%s: south}}", e.Node, rig.GroupLabel)),
				"a nodeSelector's label": s.patch(e.Clients, target, mergePatch, `{"metadata":{"labels":{"tier":null}}}`),
				"a rule's annotation":    s.patch(e.Clients, target, mergePatch, `{"metadata":{"annotations":{"zone":"a"}}}`),
			} {
				if err := r.mismatch(http.StatusForbidden, "only an administrator may change it"); err != nil {
					s.Errorf("%s: %v", name, err)
				}
			}
			// A field given twice must not be one thing to the check and another to the cluster.
			s.patch(e.Clients, target, strategicPatch, label[:len(label)-1]+`,"metadata":{}}`)
			s.patch(e.Clients, target, mergePatch, label[:len(label)-1]+`,"metadata":{}}`)
			s.send(e.Clients, http.MethodPut, target, label[:len(label)-1]+","+own.body[1:])
			s.same("the stored labels", s.get(cluster.Clients, path).field("metadata.labels"), own.field("metadata.labels"))
		})
	}

	s.run("everything else", func(s *site) {
		s.send(e.Clients, http.MethodPut, path, s.get(e.Clients, path).with("1", "metadata", "labels", "put")).is(http.StatusOK)
		s.patch(e.Clients, path, mergePatch, `{"metadata":{"labels":{"merge":"1"}}}`).is(http.StatusOK)
		s.patch(e.Clients, path, jsonPatch, `[{"op":"add","path":"/metadata/labels/json","value":"1"}]`).is(http.StatusOK)
		s.patch(e.Clients, path, applyPatch, "apiVersion: v1\nkind: Node\nmetadata: {name: "+e.Node+", labels: {apply: '1'}}").is(http.StatusOK)
		s.patch(e.Clients, path+"/status", strategicPatch, `{"metadata":{"labels":{"status":"1"}},"status":{"capacity":{"pods":"7"}}}`).is(http.StatusOK)
		stored := s.get(cluster.Clients, path)
		s.same("the stored labels", stored.field("metadata.labels.[put,merge,json,apply,status]"), `["1","1","1","1","1"]`)
		s.same("the stored capacity", stored.field("status.capacity.pods"), 7)
	})
}
