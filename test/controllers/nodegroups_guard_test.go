package controllers

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/kube/nodegroup"
	"edgeproxy.io/edgeproxy/test/rig"
)

func TestNodeCannotChooseItsNodeGroup(t *testing.T) {
	g := newGroups(t)
	g.node("till", corev1.LabelTopologyZone, "north")
	g.apply("north", "matchLabels: {"+corev1.LabelTopologyZone+": north}")
	proxy := cluster.NewProxy(t, rig.ProxyOptions{Config: "controllers: {leaderElection: {name: guarded}, nodeGroups: {enabled: true}}"})
	nodes := proxy.NewAgent(t, rig.AgentOptions{Node: "till"}).Client.CoreV1().Nodes()
	g.labelled("till=north")
	set := func(key, value string, options metav1.PatchOptions, subresource ...string) error {
		patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:%s}}}`, key, value)
		_, err := nodes.Patch(t.Context(), "till", types.StrategicMergePatchType, patch, options, subresource...)
		return err
	}
	refused := func(key, value string) {
		t.Helper()
		rig.Eventually(t, func() error {
			err := set(key, value, metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
			if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "edgeproxy refuses") {
				return fmt.Errorf("%s=%s was not refused by the proxy: %s", key, value, fmt.Sprint(err))
			}
			return nil
		})
	}

	refused(corev1.LabelTopologyZone, "null")
	refused(corev1.LabelFailureDomainBetaZone, `"south"`)
	refused(nodegroup.Label, `"south"`)
	rig.Check(t, set("town", `"leeds"`, metav1.PatchOptions{}))
	g.apply("york", "matchLabels: {town: york}")
	refused("town", `"york"`)

	// A kubelet that starts finds its Node, and then sets its own labels back.
	_, err := nodes.Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "till"}}, metav1.CreateOptions{})
	if !apierrors.IsAlreadyExists(err) {
		t.Errorf("registering: got %v", err)
	}
	rig.Check(t, set(corev1.LabelTopologyZone, `"south"`, metav1.PatchOptions{}, "status"))
	if labels := rig.Must(cluster.Client.CoreV1().Nodes().Get(t.Context(), "till", metav1.GetOptions{}))(t).Labels; labels[corev1.LabelTopologyZone] != "north" {
		t.Errorf("the labels are %v", labels)
	}
	g.labelled("till=north")
}
