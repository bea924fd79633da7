package local

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// consentTime is how long kubelet has to object to a pod's status. It compares
// its watch with what it knows every 10 s.
const consentTime = 30 * time.Second

// doubt is about a report from the disk. An agent that was killed on a slow disk may
// have lost a later one, which kubelet does not repeat if the cluster has it.
type doubt struct {
	// doubted lasts until kubelet makes a call for the pod, or consents.
	doubted bool
	// unopposed is for how long kubelet has let the status in the cluster's copy stand.
	unopposed time.Duration
}

// KubeletIdled lets elapsed pass, in which kubelet watched the node's pods and waited
// for no call on them. Where its last word is in doubt, silence is consent to the
// cluster's copy. live says that the link is up. It returns the pods whose reports changed.
func (l *Layer) KubeletIdled(elapsed time.Duration, live bool) (changed []types.NamespacedName) {
	for key, r := range l.reports {
		pod := l.pods[key]
		// Neither a verdict nor a status from before a reboot can be kubelet's word.
		if !r.doubted || r.Rebooted || pod.silenced() {
			continue
		}
		if r.unopposed += elapsed; r.unopposed < consentTime {
			continue
		}
		r.doubt = doubt{}
		if l.Report(Report{Pod: key, UID: r.UID, Status: pod.Status, Delivered: live}) {
			changed = append(changed, key)
		}
	}
	return changed
}
