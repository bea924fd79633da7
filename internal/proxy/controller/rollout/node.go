package rollout

import (
	"maps"
	"slices"
	"time"

	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"edgeproxy.io/edgeproxy/pkg/cache"
)

// node is what a roll-out needs to know of a Node.
type node struct {
	object     *corev1.Node // only the name, labels and taints
	ready      bool
	transition time.Time // of the Ready condition, by the clock of whoever wrote it
	since      time.Time // when this replica first saw that condition
}

func readNode(o *cache.Object, now time.Time) *node {
	ready := gjson.GetBytes(o.JSON(), `status.conditions.#(type=="Ready")`)
	n := &node{
		object: &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: o.Key().Name, Labels: o.Labels()}},
		ready:  isTrue(ready), transition: transitionOf(ready), since: now,
	}
	for _, taint := range gjson.GetBytes(o.JSON(), "spec.taints").Array() {
		n.object.Spec.Taints = append(n.object.Spec.Taints, corev1.Taint{
			Key: taint.Get("key").Str, Value: taint.Get("value").Str, Effect: corev1.TaintEffect(taint.Get("effect").Str),
		})
	}
	return n
}

func isTrue(condition gjson.Result) bool {
	return condition.Get("status").Str == string(corev1.ConditionTrue)
}

func transitionOf(condition gjson.Result) time.Time {
	return condition.Get("lastTransitionTime").Time().UTC()
}

func (n *node) sameCondition(other *node) bool {
	return n.ready == other.ready && n.transition.Equal(other.transition)
}

func (n *node) samePlacement(other *node) bool {
	return maps.Equal(n.object.Labels, other.object.Labels) && slices.Equal(n.object.Spec.Taints, other.object.Spec.Taints)
}

// placement says on which nodes the DaemonSet controller runs a template.
type placement struct {
	nodeName    string
	affinity    nodeaffinity.RequiredNodeAffinity
	tolerations []corev1.Toleration
}

func newPlacement(spec *corev1.PodSpec) placement {
	p := placement{
		nodeName:    spec.NodeName,
		affinity:    nodeaffinity.NewRequiredNodeAffinity(spec.NodeSelector, spec.Affinity),
		tolerations: slices.Clone(spec.Tolerations),
	}
	// The DaemonSet controller gives these to every pod.
	tolerate := func(effect corev1.TaintEffect, keys ...string) {
		for _, key := range keys {
			p.tolerations = append(p.tolerations, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, Effect: effect})
		}
	}
	tolerate(corev1.TaintEffectNoExecute, corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable)
	tolerate(corev1.TaintEffectNoSchedule,
		corev1.TaintNodeDiskPressure, corev1.TaintNodeMemoryPressure, corev1.TaintNodePIDPressure, corev1.TaintNodeUnschedulable)
	if spec.HostNetwork {
		tolerate(corev1.TaintEffectNoSchedule, corev1.TaintNodeNetworkUnavailable)
	}
	return p
}

// fit is how a template suits a node, from best to worst.
type fit uint8

const (
	fits       fit = iota
	fitsOnline     // but for the taint of a node that is, or just was, not Ready
	keepsPod       // a pod stays, but would not be replaced
	excluded
)

func (p *placement) fit(n *node) fit {
	// An affinity that does not parse matches nothing, for the DaemonSet controller too.
	matches, _ := p.affinity.Match(n.object)
	if !matches || p.nodeName != "" && p.nodeName != n.object.Name {
		return excluded
	}
	worst := fits
	for _, taint := range n.object.Spec.Taints {
		tolerates := func(t corev1.Toleration) bool { return t.ToleratesTaint(klog.Logger{}, &taint, true) }
		switch {
		case taint.Effect == corev1.TaintEffectPreferNoSchedule || slices.ContainsFunc(p.tolerations, tolerates):
		case taint.Effect == corev1.TaintEffectNoExecute:
			return excluded
		case taint.Key == corev1.TaintNodeNotReady || taint.Key == corev1.TaintNodeUnreachable:
			worst = max(worst, fitsOnline)
		default:
			worst = keepsPod
		}
	}
	return worst
}
