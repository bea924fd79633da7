package app

import (
	"strings"
	"testing"
)

const (
	topologyOnly   = "[{type: topology}]"
	withNodeGroups = topologyOnly + "\ncontrollers: {nodeGroups: {enabled: true}}"

	groupLabel  = "apps.kubeedge.io/belonging-to"
	recordLabel = "edgeproxy.node-restriction.kubernetes.io/group"

	scopedService = `
{apiVersion: v1, kind: Node, metadata: {name: peer}}
---
{apiVersion: v1, kind: Node, metadata: {name: far}}
---
{apiVersion: v1, kind: Service, metadata: {name: web, annotations: {apps.kubeedge.io/service-topology: range-nodegroup}}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: web, labels: {kubernetes.io/service-name: web}},
 addressType: IPv4, endpoints: [{addresses: [10.0.0.1], nodeName: peer}, {addresses: [10.0.0.2], nodeName: far}]}
`
)

func nodeGroup(name, spec string) string {
	return "---\n{apiVersion: apps.kubeedge.io/v1alpha1, kind: NodeGroup, metadata: {name: " + name + "}, spec: " + spec + "}\n"
}

func TestRenderAppliesNodeGroupsOnlyIfTheControllerWould(t *testing.T) {
	manifests := renderNode + scopedService + nodeGroup("leeds", "{nodes: [peer], matchLabels: {site: leeds}}")

	on := renderStdin(t, withNodeGroups, manifests)
	mustContain(t, on.stdout, "10.0.0.1", groupLabel+": leeds", "kind: NodeGroup\n  metadata:\n    name: leeds\n  spec:")
	note := "note: the label " + groupLabel + " is shown as the nodeGroups controller would leave it, which changes 2 of the Nodes\n"
	if on.err != nil || strings.Contains(on.stdout, "10.0.0.2") || on.stderr != note {
		t.Errorf("with the controller: got %+v", on)
	}

	off := renderStdin(t, topologyOnly, manifests)
	mustContain(t, off.stdout, "10.0.0.1", "10.0.0.2")
	mustContain(t, off.stderr, "warning: NodeGroup leeds does not label the Node edge and 1 more, as controllers.nodeGroups.enabled is false")
	if off.err != nil || strings.Contains(off.stdout, groupLabel) {
		t.Errorf("without the controller: got %+v", off)
	}
}

func TestRenderKeepsLabelsThatTheControllerWould(t *testing.T) {
	const byHand, ours = groupLabel + ": york", groupLabel + ": york, " + recordLabel + ": york"
	for name, tt := range map[string]struct{ config, labels, groups, want, stderr string }{
		"set by hand":            {withNodeGroups, byHand, nodeGroup("leeds", "{nodes: [edge]}"), "york", "NodeGroup leeds does not get the Node edge"},
		"labelled by others":     {topologyOnly, byHand, nodeGroup("york", "{nodes: [edge]}"), "york", ""},
		"its group is not given": {withNodeGroups, ours, "", "york", ""},
		"it has left its group":  {withNodeGroups, ours, nodeGroup("york", "{}") + nodeGroup("leeds", "{nodes: [edge]}"), "leeds", "note: "},
	} {
		got := renderStdin(t, tt.config, "{apiVersion: v1, kind: Node, metadata: {name: edge, labels: {"+tt.labels+"}}}\n"+tt.groups)
		if got.err != nil || !strings.Contains(got.stdout, groupLabel+": "+tt.want) ||
			!strings.Contains(got.stderr, tt.stderr) || tt.stderr == "" && got.stderr != "" {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestRenderWarnsOfBadNodeGroups(t *testing.T) {
	got := renderStdin(t, withNodeGroups, renderNode+nodeGroup("typed", "{nodes: edge}")+nodeGroup("spelt", "{matchLabel: {site: leeds}}")+
		nodeGroup(strings.Repeat("x", 64), "{nodes: [edge]}")+nodeGroup("spaced", "{matchLabels: {site: 'leeds '}}"))
	mustContain(t, got.stderr, "would refuse NodeGroup typed: spec.nodes must be a list", `NodeGroup spelt: unknown field "spec.matchLabel"`,
		"longer than the 63 characters", "NodeGroup spaced: spec.matchLabels matches no node")
	if got.err != nil || strings.Contains(got.stdout, groupLabel) {
		t.Errorf("got %+v", got)
	}
}
