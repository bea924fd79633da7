//go:build compat

package compat

import (
	"crypto/rand"
	"maps"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"edgeproxy.io/edgeproxy/test/rig"
)

// testLink uses each part of the wire protocol between a proxy of one build and
// an agent of another, and then scrapes both.
func testLink(t *testing.T, c cluster, proxyBuild, agentBuild build) (proxyMetrics, agentMetrics metrics) {
	ctx, s := t.Context(), c.newSite(t)
	proxy := c.NewProxy(t, rig.ProxyOptions{Binary: proxyBuild.binary, Config: s.proxyConfig()})

	t.Log("enrolment")
	agent, link := s.enrol(t, proxy, agentBuild)

	t.Log("a filtered list, which follows the node's group")
	rig.Check(t, agent.AwaitAddresses(ctx, s.namespace, "web", northAddress))
	rig.Check(t, c.LabelNode(ctx, s.node, rig.GroupLabel, "south"))
	rig.Check(t, agent.AwaitAddresses(ctx, s.namespace, "web", southAddress))

	t.Log("a watch, on which a small change to a large object travels as a delta")
	configMaps := agent.Client.CoreV1().ConfigMaps(s.namespace)
	list := rig.Must(configMaps.List(ctx, metav1.ListOptions{}))(t)
	watcher := rig.Must(configMaps.Watch(ctx, metav1.ListOptions{ResourceVersion: list.ResourceVersion}))(t)
	defer watcher.Stop()
	data := map[string]string{"large": randomText(100_000), "step": "created"}
	start := link.Down()
	s.applyConfigMap(t, "watched", data)
	expectEvent(t, watcher, watch.Added, data)
	whole := link.Down() - start
	data["step"] = "changed"
	s.applyConfigMap(t, "watched", data)
	expectEvent(t, watcher, watch.Modified, data)
	if delta := link.Down() - start - whole; delta > whole/10 {
		t.Errorf("the change took %d bytes, and the whole object %d", delta, whole)
	}

	t.Log("a write of a filtered copy")
	node := rig.Must(agent.Client.CoreV1().Nodes().Get(ctx, s.node, metav1.GetOptions{}))(t)
	if len(node.ManagedFields) > 0 {
		t.Error("a get was not filtered: the Node has its managedFields")
	}
	node.Annotations = map[string]string{"written-by": "node"}
	rig.Must(agent.Client.CoreV1().Nodes().Update(ctx, node, metav1.UpdateOptions{}))(t)
	if stored := rig.Must(c.Client.CoreV1().Nodes().Get(ctx, s.node, metav1.GetOptions{}))(t); !maps.Equal(stored.Annotations, node.Annotations) {
		t.Errorf("the cluster's Node has the annotations %v, want %v", stored.Annotations, node.Annotations)
	}

	t.Log("a pod's token, which has the pod's rights and not the node's")
	pod := rig.Must(agent.WithToken(s.awaitPodToken(t, agent)))(t).Client.CoreV1()
	if listed := rig.Must(pod.ConfigMaps(s.namespace).List(ctx, metav1.ListOptions{}))(t); len(listed.Items) != len(list.Items)+1 {
		t.Errorf("the pod lists %d ConfigMaps, want %d", len(listed.Items), len(list.Items)+1)
	}
	if _, err := pod.Services(s.namespace).List(ctx, metav1.ListOptions{}); !apierrors.IsForbidden(err) {
		t.Errorf("the pod's list of Services gives %v, want Forbidden", err)
	}

	t.Log("a reconnect, after which the same watch goes on")
	link.Cut()
	awaitMetric(t, agent.Admin, "edgeproxy_agent_connected", 0)
	data["step"] = "changed offline"
	s.applyConfigMap(t, "watched", data)
	link.Restore()
	expectEvent(t, watcher, watch.Modified, data)
	rig.Check(t, c.Client.CoreV1().ConfigMaps(s.namespace).Delete(ctx, "watched", metav1.DeleteOptions{}))
	expectEvent(t, watcher, watch.Deleted, data)

	awaitMetric(t, proxy.Admin, "edgeproxy_controller_leader", 1)
	return scrape(t, proxy.Admin), scrape(t, agent.Admin)
}

// randomText returns at least size bytes that compress poorly.
func randomText(size int) string {
	var text strings.Builder
	for text.Len() < size {
		text.WriteString(rand.Text())
	}
	return text.String()
}

// expectEvent requires the next event to be about a ConfigMap with this data.
func expectEvent(t *testing.T, watcher watch.Interface, want watch.EventType, data map[string]string) {
	t.Helper()
	select {
	case event := <-watcher.ResultChan():
		configMap, ok := event.Object.(*corev1.ConfigMap)
		if !ok {
			t.Fatalf("the watch ended with %v, want %s", event.Object, want)
		}
		if event.Type != want || !maps.Equal(configMap.Data, data) {
			t.Fatalf("got %s of %s at step %q, want %s with the data of step %q", event.Type, configMap.Name, configMap.Data["step"], want, data["step"])
		}
	case <-time.After(rig.Patience):
		t.Fatalf("got no event, want %s at step %q", want, data["step"])
	}
}
