package store

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"edgeproxy.io/edgeproxy/internal/agent/local"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

func TestOnlyAKubeletThatCouldObjectConsents(t *testing.T) {
	b := newBench(t)
	b.sync(node, things, 1)
	b.sync(node, nodePods, 1, transport.Item{Key: key("a"), Tag: 1, JSON: []byte(`{"metadata":{"name":"a","resourceVersion":"1","uid":"a"},"status":{"podIP":"10.0.0.1"}}`)})
	b.Report(local.Report{Pod: key("a"), UID: "a", Status: corev1.PodStatus{PodIP: "10.0.0.2"}})
	b = b.restart()
	expect := func(when, want string) {
		t.Helper()
		b.sweep(time.Hour)
		if got := b.Pods()[0].Status.PodIP; got != want {
			t.Fatalf("%s, the pod has %s, want %s", when, got, want)
		}
	}

	pods := b.collections[collectionKey{node.Owner, nodePods}]
	pods.KubeletFollows()()
	defer b.collections[collectionKey{node.Owner, things}].KubeletFollows()()
	expect("while kubelet does not watch its pods", "10.0.0.2")
	defer pods.KubeletFollows()()
	answered := b.KubeletWaits()
	expect("while it waits for a call", "10.0.0.2")
	answered()
	expect("once it has been idle", "10.0.0.1")
}
