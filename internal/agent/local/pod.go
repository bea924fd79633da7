package local

import (
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/wire/watchonly"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// clusterPod is the upstream copy of one of the node's own pods. It decodes only
// what the layer reads.
type clusterPod struct {
	Metadata struct {
		UID               types.UID         `json:"uid"`
		Labels            map[string]string `json:"labels"`
		DeletionTimestamp *metav1.Time      `json:"deletionTimestamp"`
	} `json:"metadata"`
	Spec struct {
		Hostname       string                    `json:"hostname"`
		Subdomain      string                    `json:"subdomain"`
		ReadinessGates []corev1.PodReadinessGate `json:"readinessGates"`
		Containers     []containerPorts          `json:"containers"`
		InitContainers []containerPorts          `json:"initContainers"`
	} `json:"spec"`
	Status corev1.PodStatus `json:"status"`

	// json is the copy for gets, whose status is the cluster's.
	json []byte
}

type containerPorts struct {
	Ports []corev1.ContainerPort `json:"ports"`
}

// SetPod takes the upstream copy of one of the node's own pods, or nil if it has
// gone. A pod that does not decode counts as gone.
func (l *Layer) SetPod(key types.NamespacedName, streamed []byte) {
	pod := &clusterPod{}
	var err error
	pod.json, err = watchonly.Got(streamed)
	if err != nil || json.Unmarshal(pod.json, pod) != nil {
		delete(l.pods, key)
		l.dropReport(key)
		return
	}
	previous := l.pods[key]
	l.pods[key] = pod
	if r := l.reports[key]; r != nil && r.UID != pod.Metadata.UID {
		l.dropReport(key)
	}
	if previous == nil || previous.Metadata.UID != pod.Metadata.UID {
		previous = pod
	}
	if r := l.reports[key]; r != nil && r.doubted && !equality.Semantic.DeepEqual(previous.Status, pod.Status) {
		r.unopposed = 0
	}
	// A watch may bring the outcome of kubelet's patch before the response does. The
	// endpoints then still have the pod as it was, so that must not be forgotten.
	before := addressesOf(&previous.Status)
	moved := len(before) > 0 && !slices.Equal(before, addressesOf(&pod.Status))
	if moved || l.reports[key] != nil {
		l.updateReport(key, func(r *report) { r.addAddresses(&previous.Status) })
	}
}

// PodQuery is kubelet's query for the node's pods, whose results go to SetPod.
func (l *Layer) PodQuery() transport.Query {
	return transport.Query{Resource: corev1.SchemeGroupVersion.WithResource("pods"), FieldSelector: "spec.nodeName=" + l.node}
}

// Pod returns the cluster's copy of one of the node's own pods, or nil.
func (l *Layer) Pod(key types.NamespacedName) []byte {
	if pod := l.pods[key]; pod != nil {
		return pod.json
	}
	return nil
}

// HasPods reports whether the node or a peer has a pod in a namespace.
func (l *Layer) HasPods(namespace string) bool {
	for key := range l.pods {
		if key.Namespace == namespace {
			return true
		}
	}
	for _, p := range l.peers {
		if len(p.pods[namespace]) > 0 {
			return true
		}
	}
	return false
}

// silenced reports whether the pod is not Ready only because the cluster has not
// heard from its node. kubelet always gives a reason, and that verdict has none.
func (p *clusterPod) silenced() bool {
	ready := conditionOf(&p.Status, corev1.PodReady)
	gateShut := slices.ContainsFunc(p.Spec.ReadinessGates, func(gate corev1.PodReadinessGate) bool {
		return !isTrue(&p.Status, gate.ConditionType)
	})
	return ready.Status == corev1.ConditionFalse && ready.Reason == "" && isTrue(&p.Status, corev1.ContainersReady) && !gateShut
}

// ready is kubelet's last word on the pod, as far as the cluster's copy shows it.
func (p *clusterPod) ready() bool { return isTrue(&p.Status, corev1.PodReady) || p.silenced() }

func conditionOf(status *corev1.PodStatus, kind corev1.PodConditionType) corev1.PodCondition {
	for _, condition := range status.Conditions {
		if condition.Type == kind {
			return condition
		}
	}
	return corev1.PodCondition{}
}

func isTrue(status *corev1.PodStatus, kind corev1.PodConditionType) bool {
	return conditionOf(status, kind).Status == corev1.ConditionTrue
}

func terminal(status *corev1.PodStatus) bool {
	return status.Phase == corev1.PodSucceeded || status.Phase == corev1.PodFailed
}

func addressesOf(status *corev1.PodStatus) (addresses []string) {
	for _, ip := range status.PodIPs {
		addresses = append(addresses, ip.IP)
	}
	// The API server lets podIP win if the two disagree.
	if status.PodIP != "" && (len(addresses) == 0 || addresses[0] != status.PodIP) {
		return []string{status.PodIP}
	}
	return addresses
}
