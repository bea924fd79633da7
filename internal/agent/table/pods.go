package table

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

func pods() Printer {
	return typed(func(p *corev1.Pod, now time.Time) []any {
		s := summarise(p)
		ip := p.Status.PodIP
		if len(p.Status.PodIPs) > 0 {
			ip = p.Status.PodIPs[0].IP
		}
		return []any{
			p.Name, ratio(s.ready, s.total), s.status, restarts(s.counted, now), since(p.CreationTimestamp, now),
			cmp.Or(ip, none), cmp.Or(p.Spec.NodeName, none), cmp.Or(p.Status.NominatedNodeName, none), readinessGates(p),
		}
	}, nameColumn(),
		text("Ready", "Ready containers, out of those that should be running."),
		text("Status", "What the pod is doing, or what holds it up."),
		text("Restarts", "How often its containers restarted, and when one last did."),
		ageColumn(),
		wide("IP", "The pod's first address."),
		wide("Node", "The node it is bound to."),
		wide("Nominated Node", "The node that is being cleared for it."),
		wide("Readiness Gates", "Readiness gates passed, out of all."))
}

type podSummary struct {
	status       string
	ready, total int
	counted      []corev1.ContainerStatus // those whose restarts are shown
}

func summarise(p *corev1.Pod) podSummary {
	s := podSummary{status: cmp.Or(p.Status.Reason, string(p.Status.Phase)), total: len(p.Spec.Containers)}
	for _, c := range p.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonSchedulingGated {
			s.status = c.Reason
		}
	}
	sidecars := map[string]bool{}
	for _, c := range p.Spec.InitContainers {
		if ptr.Deref(c.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways {
			sidecars[c.Name] = true
			s.total++
		}
	}
	if s.addInitContainers(p, sidecars) || holds(p, corev1.PodInitialized) {
		// The restarts of init containers that have finished are history.
		s.counted = slices.DeleteFunc(s.counted, func(c corev1.ContainerStatus) bool { return !sidecars[c.Name] })
		s.addContainers(p)
	}
	switch {
	case p.DeletionTimestamp == nil:
	case p.Status.Reason == "NodeLost":
		s.status = "Unknown"
	case p.Status.Phase != corev1.PodSucceeded && p.Status.Phase != corev1.PodFailed:
		s.status = "Terminating"
	}
	return s
}

// addInitContainers goes as far as the first one that holds the pod up, and
// reports whether there is none.
func (s *podSummary) addInitContainers(p *corev1.Pod, sidecars map[string]bool) (done bool) {
	for i, c := range p.Status.InitContainerStatuses {
		s.counted = append(s.counted, c)
		if c.State.Terminated != nil && c.State.Terminated.ExitCode == 0 {
			continue
		}
		if sidecars[c.Name] && ptr.Deref(c.Started, false) {
			if c.Ready {
				s.ready++
			}
			continue
		}
		reason := notRunning(c.State)
		if reason == "" || reason == "PodInitializing" {
			reason = ratio(i, len(p.Spec.InitContainers))
		}
		s.status = "Init:" + reason
		return false
	}
	return true
}

// addContainers lets the first container that is not running speak for the pod.
func (s *podSummary) addContainers(p *corev1.Pod) {
	var first string
	running := 0
	for _, c := range p.Status.ContainerStatuses {
		s.counted = append(s.counted, c)
		first = cmp.Or(first, notRunning(c.State))
		if c.Ready && c.State.Running != nil {
			running++
		}
	}
	s.ready += running
	s.status = cmp.Or(first, s.status)
	switch {
	case s.status != "Completed":
	case running > 0 && holds(p, corev1.PodReady):
		s.status = "Running"
	case running > 0:
		s.status = "NotReady"
	}
}

// notRunning says why a container waits or how it ended, if that is known.
func notRunning(state corev1.ContainerState) string {
	switch end := state.Terminated; {
	case end == nil:
		return ptr.Deref(state.Waiting, corev1.ContainerStateWaiting{}).Reason
	case end.Reason != "":
		return end.Reason
	case end.Signal != 0:
		return fmt.Sprintf("Signal:%d", end.Signal)
	default:
		return fmt.Sprintf("ExitCode:%d", end.ExitCode)
	}
}

func restarts(containers []corev1.ContainerStatus, now time.Time) string {
	var count int
	var last metav1.Time
	for _, c := range containers {
		count += int(c.RestartCount)
		if end := c.LastTerminationState.Terminated; end != nil && end.FinishedAt.After(last.Time) {
			last = end.FinishedAt
		}
	}
	if count == 0 || last.IsZero() {
		return strconv.Itoa(count)
	}
	return fmt.Sprintf("%d (%s ago)", count, since(last, now))
}

func readinessGates(p *corev1.Pod) string {
	if len(p.Spec.ReadinessGates) == 0 {
		return none
	}
	passed := 0
	for _, gate := range p.Spec.ReadinessGates {
		if holds(p, gate.ConditionType) {
			passed++
		}
	}
	return ratio(passed, len(p.Spec.ReadinessGates))
}

func holds(p *corev1.Pod, condition corev1.PodConditionType) bool {
	return slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == condition && c.Status == corev1.ConditionTrue
	})
}
