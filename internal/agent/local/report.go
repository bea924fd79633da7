package local

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
)

const (
	// settleTime is how long the cluster must agree with a report before it is dropped,
	// or contradict a delivered one, or kubelet say nothing since its start. It is longer
	// than the cluster takes to notice a silent node, and kubelet to repair a status.
	// Only time with a link counts.
	settleTime = 2 * time.Minute
	// maxAddresses bounds a pod's earlier addresses.
	maxAddresses = 16
)

// report is what the node knows of one of its pods, beside the cluster's copy.
type report struct {
	UID types.UID `json:"uid"`
	// Status is kubelet's last word. It is nil if there has been none.
	Status *corev1.PodStatus `json:"status,omitempty"`
	// Delivered says that the cluster has had Status.
	Delivered bool `json:"delivered,omitempty"`
	// Presumed is kubelet's word unless it goes on to patch the pod; see Presume.
	Presumed *corev1.PodStatus `json:"presumed,omitempty"`
	// Rebooted says that the machine has restarted, and kubelet has not spoken since.
	Rebooted bool `json:"rebooted,omitempty"`
	// Addresses are those under which the cluster's endpoints may have the pod.
	Addresses []string `json:"addresses,omitempty"`
	// Unlisted says that the cluster's endpoints may lack the pod: it had no address
	// there when a report with one could not be delivered.
	Unlisted bool `json:"unlisted,omitempty"`
	// NotStarted has the containers that have not run since kubelet started, each
	// with the ID of its last run.
	NotStarted map[string]string `json:"notStarted,omitempty"`
	// Stop is the sidecar filter's change, as a merge patch. It outlasts its cause,
	// so that a reboot during the stop does not alter the pod's phase.
	Stop json.RawMessage `json:"stop,omitempty"`

	// settled is for how long the cluster has agreed, or else disagreed.
	settled time.Duration
	agreed  bool
	doubt
}

// Report is a status that kubelet has given one of its pods.
type Report struct {
	Pod    types.NamespacedName
	UID    types.UID
	Status corev1.PodStatus
	// Delivered says that the cluster has Status.
	Delivered bool
}

// Report takes kubelet's word, and reports whether that is new. It ignores a pod
// that is not the node's own.
func (l *Layer) Report(word Report) (changed bool) {
	pod := l.pods[word.Pod]
	if pod == nil || pod.Metadata.UID != word.UID {
		return false
	}
	return l.updateReport(word.Pod, func(r *report) {
		r.Status, r.Delivered, r.Rebooted, r.settled = &word.Status, word.Delivered, false, 0
		r.Presumed = nil
		if word.Delivered {
			r.addAddresses(r.Status)
		}
		l.noteProgress(pod, r)
	})
}

func (l *Layer) rebooted(key types.NamespacedName) {
	if !terminal(l.statusOf(key)) {
		l.updateReport(key, func(r *report) { r.Rebooted, r.Delivered, r.Presumed = true, false, nil })
	}
}

// statusOf returns kubelet's last word on a pod, or else the cluster's.
func (l *Layer) statusOf(key types.NamespacedName) *corev1.PodStatus {
	if r := l.reports[key]; r != nil && r.Status != nil {
		return r.Status
	}
	return &l.pods[key].Status
}

// updateReport changes a pod's report, making one if need be. kubelet repeats
// itself every 10 s without a link, so only a difference is written.
func (l *Layer) updateReport(key types.NamespacedName, change func(*report)) (changed bool) {
	pod, r := l.pods[key], l.reports[key]
	before := disk.JSON(r)
	if r == nil {
		r = &report{UID: pod.Metadata.UID}
		l.reports[key] = r
	}
	r.addAddresses(&pod.Status)
	change(r)
	undelivered := r.Status != nil && !r.Delivered && len(addressesOf(r.Status)) > 0
	r.Unlisted = r.Unlisted || undelivered && len(addressesOf(&pod.Status)) == 0
	after := disk.JSON(r)
	if after != before {
		l.disk.Write(disk.Put(Bucket, reportPrefix+key.String(), []byte(after)))
	}
	return after != before
}

func (l *Layer) dropReport(key types.NamespacedName) {
	if l.reports[key] != nil {
		delete(l.reports, key)
		l.disk.Write(disk.Delete(Bucket, reportPrefix+key.String()))
	}
}

func (r *report) addAddresses(status *corev1.PodStatus) {
	for _, address := range addressesOf(status) {
		if !slices.Contains(r.Addresses, address) {
			r.Addresses = append(r.Addresses, address)
		}
	}
	r.Addresses = r.Addresses[max(len(r.Addresses)-maxAddresses, 0):]
}

// agrees reports whether the cluster's copy says what kubelet did, in all that
// the layer reads.
func (r *report) agrees(pod *clusterPod) bool {
	return r.Status.Phase == pod.Status.Phase && isTrue(r.Status, corev1.PodReady) == pod.ready() &&
		slices.Equal(addressesOf(r.Status), addressesOf(&pod.Status)) &&
		equality.Semantic.DeepEqual(r.Status.ContainerStatuses, pod.Status.ContainerStatuses)
}

// Sweep lets elapsed pass with a link, and drops the reports that the cluster has
// caught up with. It returns the pods whose reports it dropped. endpointsLag says
// whether the layer still changes any endpoints in a namespace.
func (l *Layer) Sweep(elapsed time.Duration, endpointsLag func(namespace string) bool) (dropped []types.NamespacedName) {
	for key, r := range l.reports {
		pod := l.pods[key]
		caughtUp := !pod.silenced()
		if r.Status != nil && !r.Rebooted {
			// Versions cannot tell which is the newer, as a restore of etcd sets them back.
			agrees := r.agrees(pod)
			caughtUp = caughtUp && (agrees || r.Delivered) && len(r.NotStarted) == 0
			if agrees != r.agreed {
				r.agreed, r.settled = agrees, 0
			}
		}
		r.settled += elapsed
		if !caughtUp {
			r.settled = 0
		}
		if r.settled < settleTime || r.agreed && endpointsLag(key.Namespace) {
			continue
		}
		l.dropReport(key)
		dropped = append(dropped, key)
	}
	return dropped
}

// PodState is the best that the node knows of one of its pods.
type PodState struct {
	Pod    types.NamespacedName
	Status corev1.PodStatus
	Ready  bool
	// Containers counts those of the spec, without init containers.
	Containers  int
	Terminating bool
	// Unreported says that the cluster's copy of the pod says something else.
	Unreported bool
	// Rebooted says that Status is from before the machine restarted.
	Rebooted bool
}

// Pods returns the state of the node's pods, by namespace and name.
func (l *Layer) Pods() (states []PodState) {
	byName := func(a, b types.NamespacedName) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	}
	for _, key := range slices.SortedFunc(maps.Keys(l.pods), byName) {
		states = append(states, l.stateOf(key))
	}
	return states
}

func (l *Layer) stateOf(key types.NamespacedName) PodState {
	pod, r := l.pods[key], l.reports[key]
	state := PodState{
		Pod: key, Status: *l.statusOf(key), Ready: pod.ready(), Containers: len(pod.Spec.Containers),
		Terminating: pod.Metadata.DeletionTimestamp != nil, Unreported: pod.silenced(),
	}
	switch {
	case r == nil:
	case r.Rebooted:
		state.Ready, state.Rebooted, state.Unreported = false, true, true
	case r.Status != nil:
		state.Ready, state.Unreported = isTrue(r.Status, corev1.PodReady), state.Unreported || !r.agrees(pod)
	}
	return state
}
