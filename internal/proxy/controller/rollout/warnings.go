package rollout

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"
)

const (
	reasonInvalidStrategy = "InvalidUpdateStrategy"
	reasonInvalidBudget   = "InvalidMaxUnavailable"
	reasonStalled         = "RolloutStalled"
	reasonNotDeleted      = "PodNotReplaced"
)

func (c *Controller) warnOnce(object corev1.ObjectReference, reason, message string) {
	if c.Events.Warn(object, reason, message) {
		c.Log.Warn(message, "reason", reason, "kind", object.Kind, "namespace", object.Namespace, "name", object.Name)
	}
}

// report tells of a roll-out that has stopped or ended since the plan before.
func (t *term) report(set *daemonSet, before plan) {
	if m := set.plan.stalledOn; m != nil {
		// One message for each revision, since an object gets only a few for one reason.
		t.warnOnce(set.reference(), reasonStalled, fmt.Sprintf(
			"the roll-out of revision %s has stopped, because updated nodes have no Ready pod; correct the template or undo the change", set.current.hash))
		if m.pod != nil {
			t.warnOnce(podReference(set, m.pod), reasonStalled, fmt.Sprintf(
				"the roll-out of DaemonSet %s waits for this pod on node %s: %s", set.key.Name, m.object.Name, trouble(m.pod)))
		}
	}
	if before.outdatedOnline > 0 && set.plan.outdatedOnline == 0 {
		t.Log.Info("no online node has an outdated pod", "daemonSet", set.key.String(), "offline", set.plan.outdatedOffline)
	}
}

func trouble(p *pod) string {
	if p.terminating {
		return "it is deleted, but has not gone"
	}
	return cmp.Or(p.failure, "it is not Ready")
}

func podReference(set *daemonSet, p *pod) corev1.ObjectReference {
	return corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: set.key.Namespace, Name: p.name, UID: p.uid}
}
