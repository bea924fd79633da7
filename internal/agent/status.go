package agent

import (
	"encoding/json"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/internal/agent/local"
	"edgeproxy.io/edgeproxy/internal/agent/table"
	"edgeproxy.io/edgeproxy/internal/version"
	"edgeproxy.io/edgeproxy/internal/wire/agentstatus"
)

// linkHistory knows for how long the link has been up or down.
type linkHistory struct {
	mu   sync.Mutex
	last agentstatus.Link
}

func newLinkHistory() *linkHistory {
	return &linkHistory{last: agentstatus.Link{Since: time.Now(), Error: "the first attempt to connect is under way"}}
}

func (h *linkHistory) changed(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if connected := err == nil; connected != h.last.Connected {
		h.last.Connected, h.last.Since = connected, time.Now()
	}
	h.last.Error = messageOf(err)
}

func (h *linkHistory) status() agentstatus.Link {
	h.mu.Lock()
	defer h.mu.Unlock()
	link, now := h.last, time.Now()
	// A device without a clock battery may have set its clock since.
	link.Since = now.Add(-now.Sub(link.Since)).UTC().Truncate(time.Second)
	return link
}

// Silent reports whether a ping has gone unanswered, and nothing has arrived since.
func (l *link) Silent() bool { return l.silentAt.Load() == l.received.Load() }

func messageOf(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// status is the answer to `edgeproxy status`. It does not use the link.
func (a *agent) status() agentstatus.Report {
	report := agentstatus.Report{
		Node: a.identity.Node(), Version: version.String(), Link: a.linkHistory.status(),
		Store: agentstatus.Store{QueuedEvents: a.events.Len(), Error: messageOf(a.disk.Err())},
		Pods:  []agentstatus.Pod{}, Site: a.site.status(),
	}
	if report.Link.Connected && a.link.Silent() {
		report.Link.Error = "the proxy has stopped answering; the link will be given up within 30 s"
	}
	report.Link.CutOff = a.link.cutOff.Load().Cause
	report.Store.Collections, report.Store.Objects = a.store.Size()
	if size, err := a.storeSize.get(); err == nil {
		report.Store.Bytes = size
	} else if report.Store.Error == "" {
		report.Store.Error = err.Error()
	}
	if certificate, err := a.identity.Certificate(); err == nil {
		report.Certificate.Expires = certificate.Leaf.NotAfter
	} else {
		report.Certificate.Error = err.Error()
	}
	for _, state := range a.store.Pods() {
		report.Pods = append(report.Pods, podStatus(state, a.initContainers(state)))
	}
	return report
}

// initContainers returns those of a pod's spec. kubectl counts the sidecars among them.
func (a *agent) initContainers(state local.PodState) []corev1.Container {
	var pod corev1.Pod
	if json.Unmarshal(a.store.OwnPod(state.Pod), &pod) != nil { // it has just gone
		return nil
	}
	return pod.Spec.InitContainers
}

func podStatus(state local.PodState, initContainers []corev1.Container) agentstatus.Pod {
	pod := corev1.Pod{
		Spec:   corev1.PodSpec{InitContainers: initContainers, Containers: make([]corev1.Container, state.Containers)},
		Status: state.Status,
	}
	if state.Terminating {
		pod.DeletionTimestamp = &metav1.Time{}
	}
	row := table.StateOfPod(&pod)
	status := agentstatus.Pod{
		Namespace: state.Pod.Namespace, Name: state.Pod.Name, Ready: state.Ready, Unreported: state.Unreported,
		ReadyContainers: row.Ready, Containers: row.Containers, Status: row.Status, Restarts: row.Restarts, Address: state.Status.PodIP,
	}
	if state.Rebooted { // its containers and its address went with the reboot
		status.ReadyContainers, status.Status, status.Address = 0, "Unknown", ""
	}
	return status
}
