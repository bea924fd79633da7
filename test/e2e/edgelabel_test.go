package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/internal/kube/edgelabel"
	"edgeproxy.io/edgeproxy/test/rig"
)

const (
	nodesPath        = "/api/v1/nodes"
	edgeLabelField   = `metadata.labels.edgeproxy\.io/edge`
	edgeLabelPatches = "edgeproxy_edge_label_patches_total"
	shedEdgeLabel    = `{"metadata":{"labels":{"edgeproxy.io/edge":null}}}`
)

// nodeJSON is a Node whose labels are these members of a JSON object.
func nodeJSON(name, labels string) string {
	return fmt.Sprintf(`{"apiVersion":"v1","kind":"Node","metadata":{"name":%q,"labels":{%s}}}`, name, labels)
}

func (s *site) edgeLabel(node string) string {
	s.Helper()
	return s.get(cluster.Clients, nodesPath+"/"+node).is(http.StatusOK).field(edgeLabelField)
}

func (s *site) awaitEdgeLabel(node string) {
	s.Helper()
	rig.Eventually(s, func() error { return differs("the edge label of "+node, s.edgeLabel(node), edgelabel.Value) })
}

func (s *site) deleteNode(node string) {
	s.Helper()
	rig.Check(s, cluster.Client.CoreV1().Nodes().Delete(s.Context(), node, metav1.DeleteOptions{}))
}

// nodeEditor returns the clients of a pod on the agent's node that may do anything to Nodes.
func (s *site) nodeEditor(agent *rig.Agent) *rig.Clients {
	s.Helper()
	s.grant(rig.User("system:serviceaccount:"+s.namespace+":editor"), fullRule("", "nodes", "nodes/status"))
	return rig.Must(agent.WithToken(rig.Must(cluster.ServiceAccountToken(s.Context(), s.namespace, "editor"))(s)))(s)
}

func TestNodesAreCreatedWithTheEdgeLabel(t *testing.T) {
	s := newSite(t, "filters: []")
	node := unique("node")
	agent := s.proxy.NewAgent(t, rig.AgentOptions{Node: node})
	path := nodesPath + "/" + node

	for caller, c := range map[string]*rig.Clients{"node": agent.Clients, "pod": s.nodeEditor(agent)} {
		for _, asked := range []string{"", "false"} {
			labels, body := map[string]string{"rack": "7"}, nodeJSON(node, `"rack":"7"`)
			if asked != "" {
				labels[edgelabel.Key], body = asked, nodeJSON(node, `"rack":"7","edgeproxy.io/edge":"false"`)
			}
			for form, create := range map[string]func(*site) reply{
				"JSON": func(s *site) reply { return s.send(c, http.MethodPost, nodesPath, body) },
				"YAML": func(s *site) reply {
					return rig.Must(s.try(s.Context(), c, http.MethodPost, nodesPath, "# a Node\n"+body, "Content-Type", "application/yaml"))(s)
				},
				"protobuf": func(s *site) reply {
					return s.sendProtobuf(c, http.MethodPost, nodesPath, &corev1.Node{
						TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Node"}, ObjectMeta: metav1.ObjectMeta{Name: node, Labels: labels},
					})
				},
				"apply": func(s *site) reply { return s.patch(c, path, applyPatch, body) },
			} {
				s.run(fmt.Sprintf("%s by a %s that asks for %q", form, caller, asked), func(s *site) {
					created := create(s).is(http.StatusCreated)
					defer s.deleteNode(node)
					s.same("the edge label of the first version", created.field(edgeLabelField), edgelabel.Value)
					s.same("its own label", created.field("metadata.labels.rack"), "7")
					s.same("a warning", strings.Contains(created.header.Get("Warning"), edgelabel.Key), asked != "")
				})
			}
		}
	}
	s.send(agent.Clients, http.MethodPut, path, nodeJSON(node, "")).is(http.StatusNotFound)
	s.patch(agent.Clients, path, mergePatch, shedEdgeLabel).is(http.StatusNotFound)
	s.send(agent.Clients, http.MethodPost, nodesPath, `{"metadata":`).is(http.StatusBadRequest)

	// The applier owns the label by now, so the API server would drop it from its next apply.
	s.patch(agent.Clients, path, applyPatch, nodeJSON(node, `"rack":"7"`)).is(http.StatusCreated)
	again := s.patch(agent.Clients, path, applyPatch, nodeJSON(node, `"rack":"8"`)).is(http.StatusOK, `"rack":"8"`)
	s.same("the edge label after a second apply", again.field(edgeLabelField), edgelabel.Value)
	s.same("patches", s.metric(s.proxy.Admin, edgeLabelPatches), 0)
}

func TestEdgeLabelCannotBeShed(t *testing.T) {
	for name, config := range map[string]string{
		"no filters":         "filters: []",
		"a filter reads it":  "filters: [{type: topology, nodeSelector: edgeproxy.io/edge=true}]",
		"Nodes are stripped": "filters: [{type: strip}]",
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, config)
			node := newNode(t, map[string]string{"rack": "7"})
			path := nodesPath + "/" + node
			// A node may not change its taints, which the bodies below lack.
			unlabelled := s.patch(cluster.Clients, path, mergePatch, `{"spec":{"taints":null}}`).is(http.StatusOK).body
			agent := s.proxy.NewAgent(t, rig.AgentOptions{Node: node})
			s.awaitEdgeLabel(node)

			for caller, c := range map[string]*rig.Clients{"node": agent.Clients, "pod": s.nodeEditor(agent)} {
				for _, subresource := range []string{"", "/status"} {
					s.run(caller+subresource, func(s *site) { s.tryToShed(c, node, path+subresource, unlabelled) })
				}
			}
			s.same("patches, as the label never went", s.metric(s.proxy.Admin, edgeLabelPatches), 1)
		})
	}
}

func (s *site) tryToShed(c *rig.Clients, node, path, unlabelled string) {
	for _, patch := range [][2]string{
		{mergePatch, shedEdgeLabel},
		{mergePatch, `{"metadata":{"labels":null}}`},
		{mergePatch, `{"metadata":{"labels":{"edgeproxy.io/edge":"false"}},"status":{}}`},
		{strategicPatch, shedEdgeLabel},
		{strategicPatch, `{"metadata":{"labels":{"$patch":"replace","rack":"7"}}}`},
		{strategicPatch, `{"metadata":{"labels":{"$patch":"delete"}}}`},
		{jsonPatch, `[{"op":"remove","path":"/metadata/labels/edgeproxy.io~1edge"}]`},
		{jsonPatch, `[{"op":"replace","path":"/metadata/labels","value":{}}]`},
	} {
		s.patch(c, path, patch[0], patch[1]).is(http.StatusForbidden, "edgeproxy refuses this write", edgelabel.Key)
	}

	kept := func(r reply) {
		s.Helper()
		s.same("the edge label after "+r.request, r.is(http.StatusOK).field(edgeLabelField), edgelabel.Value)
	}
	const other = `"edgeproxy.io/edge":"false"`
	kept(s.send(c, http.MethodPut, path, s.get(cluster.Clients, path).with("", "metadata", "labels", edgelabel.Key)))
	kept(s.send(c, http.MethodPut, path, nodeJSON(node, "")))
	kept(s.send(c, http.MethodPut, path, nodeJSON(node, other)))
	kept(s.sendProtobuf(c, http.MethodPut, path, &corev1.Node{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Node"}, ObjectMeta: metav1.ObjectMeta{Name: node},
	}))
	kept(s.patch(c, path, applyPatch, nodeJSON(node, other)))
	kept(s.patch(c, path, applyPatch, nodeJSON(node, "")))
	kept(s.patch(c, path, strategicPatch, `{"status":{"nodeInfo":{"bootID":"1"}}}`))
	kept(s.patch(c, path, mergePatch, `{"metadata":{"labels":{"rack":"8"}}}`))
	s.send(c, http.MethodPut, path, unlabelled).is(http.StatusConflict, "the object has been modified")
}

func TestConnectedNodesGetTheEdgeLabel(t *testing.T) {
	s := newSite(t, "filters: []")
	cloud, node := newNode(t, nil), newNode(t, map[string]string{edgelabel.Key: "false"})
	link := rig.NewLink(t, s.proxy.Addr)
	e := &edge{s.proxy.NewAgent(t, rig.AgentOptions{Node: node, Servers: []string{link.Addr}}), link}
	patches := 0.0
	awaitPatch := func(node string) {
		t.Helper()
		s.awaitEdgeLabel(node)
		patches++
		s.awaitMetric(s.proxy.Admin, patches, edgeLabelPatches, "result", "success")
	}
	awaitPatch(node)

	t.Log("an administrator removes it")
	rig.Check(t, cluster.LabelNode(t.Context(), node, edgelabel.Key, ""))
	awaitPatch(node)

	t.Log("the Node is made again by someone else")
	s.deleteNode(node)
	rig.Check(t, cluster.CreateNode(t.Context(), node, nil))
	awaitPatch(node)

	t.Log("a pod edits a Node that does not use the proxy")
	s.send(s.nodeEditor(e.Agent), http.MethodPut, nodesPath+"/"+cloud, nodeJSON(cloud, `"rack":"7"`)).is(http.StatusOK)

	t.Log("a labelled node reconnects, also to a replica that has just started, and reports")
	s.cut(e)
	s.restore(e)
	rig.Check(t, s.proxy.Restart(t.Context()))
	s.awaitMetric(s.proxy.Admin, 1, "edgeproxy_connected_nodes")
	rig.Check(t, e.AwaitReady(t.Context()))
	s.patch(e.Clients, nodesPath+"/"+node+"/status", strategicPatch, `{"status":{"nodeInfo":{"bootID":"1"}}}`).is(http.StatusOK)

	t.Log("an administrator removes it while the agent is away")
	s.cut(e)
	s.awaitMetric(s.proxy.Admin, 0, "edgeproxy_connected_nodes")
	rig.Check(t, cluster.LabelNode(t.Context(), node, edgelabel.Key, ""))
	// The patch of a later Node shows that the proxy has dealt with all that.
	later := unique("node")
	s.proxy.NewAgent(t, rig.AgentOptions{Node: later})
	rig.Check(t, cluster.CreateNode(t.Context(), later, nil))
	patches = 0
	awaitPatch(later)
	s.same("the label of the node that is away", s.edgeLabel(node), "")
	s.same("the label of the node that never connected", s.edgeLabel(cloud), "")

	s.restore(e)
	awaitPatch(node)
}

func TestEdgeLabelIsRetried(t *testing.T) {
	s := newSite(t, "")
	node := newNode(t, nil)
	s.apply(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes], resourceNames: [%[1]s]}]
  validations: [{expression: "false", message: frozen}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}`, node)
	rig.Eventually(t, func() error {
		return s.patch(cluster.Clients, nodesPath+"/"+node, mergePatch, `{}`).mismatch(http.StatusUnprocessableEntity, "frozen")
	})

	s.proxy.NewAgent(t, rig.AgentOptions{Node: node})
	s.awaitAbove(s.proxy.Admin, 0, edgeLabelPatches, "result", "failure")
	rig.Check(t, s.proxy.AwaitLog(t.Context(), "frozen"))
	rig.Check(t, cluster.Client.AdmissionregistrationV1().ValidatingAdmissionPolicyBindings().Delete(t.Context(), node, metav1.DeleteOptions{}))
	s.awaitEdgeLabel(node)
}

func TestEdgeLabelCanBeTurnedOff(t *testing.T) {
	s := newSite(t, "edgeLabel: false")
	node := unique("node")
	agent := s.proxy.NewAgent(t, rig.AgentOptions{Node: node})
	s.same("the label at creation", s.send(agent.Clients, http.MethodPost, nodesPath, nodeJSON(node, "")).is(http.StatusCreated).field(edgeLabelField), "")
	rig.Check(t, cluster.LabelNode(t.Context(), node, edgelabel.Key, edgelabel.Value))
	s.patch(agent.Clients, nodesPath+"/"+node, mergePatch, shedEdgeLabel).is(http.StatusOK)
	rig.Check(t, agent.Restart(t.Context()))
	rig.Check(t, agent.AwaitReady(t.Context()))
	s.same("the label after a connection", s.edgeLabel(node), "")
}
