package local

import (
	"encoding/json"
	"fmt"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
	"edgeproxy.io/edgeproxy/internal/wire/canon"
)

// countingDisk counts the writes of a layer.
type countingDisk struct{ writes int }

func (d *countingDisk) Write(ops ...disk.Op) { d.writes += len(ops) }

// node is the layer of the node "here", which has started once.
type node struct {
	*Layer
	t       *testing.T
	disk    *countingDisk
	version int
}

func newNode(t *testing.T) *node {
	n := &node{t: t, disk: &countingDisk{}}
	n.Layer = New("here", n.disk)
	n.Start("first boot")
	return n
}

func key(name string) types.NamespacedName { return types.NamespacedName{Namespace: "ns", Name: name} }

func canonical[T any](t *testing.T, object T) []byte {
	t.Helper()
	data, err := json.Marshal(object)
	if err != nil {
		t.Fatal(err)
	}
	content, err := canon.Unmarshal(data)
	if err != nil {
		t.Fatal(err)
	}
	return encode(content)
}

func decoded[T any](t *testing.T, data []byte) (object T) {
	t.Helper()
	if err := json.Unmarshal(data, &object); err != nil {
		t.Fatal(err)
	}
	return object
}

// running is a status as kubelet gives it.
func running(ready bool, addresses ...string) corev1.PodStatus {
	condition := corev1.PodCondition{Status: corev1.ConditionTrue}
	if !ready {
		condition = corev1.PodCondition{Status: corev1.ConditionFalse, Reason: "ContainersNotReady"}
	}
	status := corev1.PodStatus{Phase: corev1.PodRunning}
	for _, condition.Type = range []corev1.PodConditionType{corev1.PodReady, corev1.ContainersReady} {
		status.Conditions = append(status.Conditions, condition)
	}
	for _, address := range addresses {
		status.PodIP, status.PodIPs = addresses[0], append(status.PodIPs, corev1.PodIP{IP: address})
	}
	return status
}

// silenced is a ready pod's status after the cluster's verdict on its node.
func silenced(addresses ...string) corev1.PodStatus {
	status := running(true, addresses...)
	status.Conditions[0].Status = corev1.ConditionFalse
	return status
}

// upstream gives the layer the cluster's copy of a pod, whose UID is its name.
func (n *node) upstream(name string, status corev1.PodStatus, edits ...func(*corev1.Pod)) []byte {
	n.version++
	pod := &corev1.Pod{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "ns", Name: name, UID: types.UID(name), ResourceVersion: strconv.Itoa(n.version), Labels: map[string]string{"app": "web"},
		},
		Spec:   corev1.PodSpec{NodeName: "here", Containers: []corev1.Container{{Name: "main", Ports: []corev1.ContainerPort{{Name: "http", ContainerPort: 8080, Protocol: "TCP"}}}}},
		Status: status,
	}
	for _, edit := range edits {
		edit(pod)
	}
	streamed := canonical(n.t, pod)
	n.SetPod(key(name), streamed)
	return streamed
}

// kubelet reports a status that does not reach the cluster.
func (n *node) kubelet(name string, status corev1.PodStatus) bool {
	return n.Report(Report{Pod: key(name), UID: types.UID(name), Status: status})
}

func (n *node) reboot() { n.Start(fmt.Sprint("the boot after ", n.boot)) }

// pass lets time go by with a link, and with endpoints that follow their pods.
func (n *node) pass(d time.Duration) []types.NamespacedName {
	return n.Sweep(d, func(string) bool { return false })
}
