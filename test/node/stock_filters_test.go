//go:build node

package node

import (
	"regexp"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"edgeproxy.io/edgeproxy/test/noderig"
	"edgeproxy.io/edgeproxy/test/rig"
)

// redirectedClient has the variable with which a cloud's webhook names the API server.
func (s stock) redirectedClient(t *testing.T) {
	const host = "127.0.0.2" // where nothing listens
	s.startClient(t, "redirected", corev1.EnvVar{Name: "KUBERNETES_SERVICE_HOST", Value: host})
	stored := s.awaitPod(t, "redirected", "Ready", podReady)
	isPort := func(v corev1.EnvVar) bool { return v.Name == "KUBERNETES_SERVICE_PORT" }
	if env := stored.Spec.Containers[0].Env; env[0].Value != host || slices.ContainsFunc(env, isPort) {
		t.Errorf("the cluster's copy has the variables %v", env)
	}
	s.deletePod(t, "redirected")
	s.awaitGone(t, "redirected")
}

// strippedStatuses checks that kubelet falls silent, although the config strips
// parts of the statuses that it compares with its own every 10 s.
func (s stock) strippedStatuses(t *testing.T) {
	s.create(t, s.edge.Pod(namespace, "idle", noderig.Container("main", "")))
	s.awaitPod(t, "idle", "Ready", podReady)
	s.awaitNode(t, s.edge.Name, "listing its images", func(node *corev1.Node) bool { return len(node.Status.Images) > 0 })

	counter := regexp.MustCompile(`(?m)^apiserver_request_total\{.*resource="(nodes|pods)".*subresource="status",verb="PATCH".*$`)
	patches := func() []string {
		s.awaitHeartbeat(t, s.edge.Name)
		return counter.FindAllString(string(rig.Must(s.Client.CoreV1().RESTClient().Get().AbsPath("/metrics").DoRaw(t.Context()))(t)), -1)
	}
	// A real change may fall into one stretch of two heartbeats, but not into all.
	const stretches = 3
	before := patches()
	for range stretches {
		s.awaitHeartbeat(t, s.edge.Name)
		after := patches()
		if len(before) >= 2 && slices.Equal(before, after) {
			s.deletePod(t, "idle")
			return
		}
		t.Logf("the status patches went from\n%q to\n%q", before, after)
		before = after
	}
	t.Error("kubelet keeps patching a status")
}
