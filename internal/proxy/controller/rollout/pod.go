package rollout

import (
	"cmp"
	"strings"
	"time"

	"github.com/tidwall/gjson"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/pkg/cache"
)

const (
	// templateGenerationLabel repeats the DaemonSet's annotation of that generation.
	templateGenerationLabel = "pod-template-generation"

	// targetPath is where a DaemonSet's pod names its node before it is scheduled.
	targetPath = `spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms.0.matchFields.#(key=="metadata.name").values.0`
)

// pod is what a roll-out needs to know of a Pod.
type pod struct {
	podFacts
	version uint64
	since   time.Time // when this replica first saw the pod's condition
}

// podFacts are what a plan depends on. Most changes of a status leave them alone.
type podFacts struct {
	condition
	name     string
	node     string
	revision revision
	failure  string // a sign that the pod is not merely slow to start
	stopped  bool   // kubelet has ended its containers
}

// condition is the part of a pod's state from whose change waits are counted.
type condition struct {
	uid         types.UID
	terminating bool
	grace       time.Duration
	ready       bool
	// silenced is not Ready only by the cluster's verdict on a silent node.
	silenced bool
	// transition is when kubelet, by its own clock, found the pod Ready or its containers not to be.
	transition time.Time
}

// ownerOf returns the name and UID of the DaemonSet that controls an object, if one does.
func ownerOf(o *cache.Object) (key, types.UID) {
	owner := gjson.GetBytes(o.JSON(), "metadata.ownerReferences.#(controller==true)")
	if owner.Get("kind").Str != "DaemonSet" {
		return key{}, ""
	}
	return key{Namespace: o.Key().Namespace, Name: owner.Get("name").Str}, types.UID(owner.Get("uid").Str)
}

func readPod(o *cache.Object, now time.Time) *pod {
	metadata, status := gjson.GetBytes(o.JSON(), "metadata"), gjson.GetBytes(o.JSON(), "status")
	ready, containers := status.Get(`conditions.#(type=="Ready")`), status.Get(`conditions.#(type=="ContainersReady")`)
	phase := corev1.PodPhase(status.Get("phase").Str)
	// Strings that are kept are cloned, or each would pin a copy of the whole metadata or status.
	label := func(name string) string { return strings.Clone(metadata.Get("labels." + name).Str) }

	p := &pod{version: o.Version(), since: now}
	p.name, p.uid, p.node = o.Key().Name, o.UID(), o.NodeName()
	if p.node == "" {
		p.node = gjson.GetBytes(o.JSON(), targetPath).Str
	}
	p.revision = revision{hash: label(appsv1.DefaultDaemonSetUniqueLabelKey), generation: label(templateGenerationLabel)}
	p.stopped = phase == corev1.PodFailed || phase == corev1.PodSucceeded
	switch {
	case metadata.Get("deletionTimestamp").Exists():
		p.terminating = true
		p.grace = time.Duration(metadata.Get("deletionGracePeriodSeconds").Int()) * time.Second
	case isTrue(ready):
		p.ready, p.transition = true, transitionOf(ready)
	default:
		p.silenced = isTrue(containers) && ready.Get("reason").Str != "ReadinessGatesNotReady"
		p.transition, p.failure = transitionOf(containers), strings.Clone(failureOf(status))
		if !containers.Exists() {
			p.transition = transitionOf(ready)
		}
	}
	return p
}

func failureOf(status gjson.Result) string {
	if status.Get("phase").Str == string(corev1.PodFailed) {
		return cmp.Or(status.Get("reason").Str, string(corev1.PodFailed))
	}
	for _, containers := range []string{"initContainerStatuses", "containerStatuses"} {
		for _, reason := range status.Get(containers + ".#.state.waiting.reason").Array() {
			if strings.HasSuffix(reason.Str, "BackOff") || strings.Contains(reason.Str, "Err") {
				return reason.Str
			}
		}
	}
	return ""
}

// backdate is for a pod that was Ready before this replica looked. It takes
// kubelet's word for when, as far as that can be true.
func (p *pod) backdate(o *cache.Object) {
	if claimed := later(p.transition, gjson.GetBytes(o.JSON(), "metadata.creationTimestamp").Time()); p.ready && claimed.Before(p.since) {
		p.since = claimed
	}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
