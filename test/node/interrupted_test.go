//go:build node

package node

import (
	"errors"
	"regexp"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"edgeproxy.io/edgeproxy/test/noderig"
	"edgeproxy.io/edgeproxy/test/rig"
)

// interruptedStop takes the link down while kubelet stops a Job's sidecar. kubelet
// reports only what differs from its get, which the agent must then answer from
// a pod that already has the terminal phase.
func (f filtered) interruptedStop(t *testing.T) {
	e := f.edge
	for job, reboot := range map[string]bool{"link-drops": false, "power-fails": true} {
		t.Run(job, func(t *testing.T) {
			defer e.link.Restore()
			// The sidecar holds out until its grace period ends, or the test lets it go.
			pod := f.startJob(t, e, job, corev1.RestartPolicyNever,
				noderig.Container("main", "until test -e /shared/"+job+".trapped; do sleep 1; done"),
				sidecar("cd /shared; trap 'echo yes >"+job+".stopping; until test -e "+job+".go; do sleep 1; done; exit 143' TERM; "+
					"touch "+job+".trapped; while :; do sleep 3600 & wait; done"))
			awaitText(t, "yes", func() (string, error) { return e.ReadShared(job + ".stopping") })
			e.link.Cut()
			if reboot {
				rig.Check(t, e.PowerOff())
				rig.Check(t, e.agent.Stop(t.Context()))
				rig.Check(t, e.agent.Restart(t.Context()))
				rig.Check(t, e.PowerOn(t.Context()))
			} else {
				e.open(t, job+".go")
			}

			// kubelet logs each patch that fails.
			withPhase := regexp.MustCompile(`failed to patch status.*phase\W+Succeeded.*` + pod.Name)
			rig.Check(t, e.Kubelet.Await(t.Context(), func() error {
				if !withPhase.MatchString(e.Kubelet.Log()) {
					return errors.New("it has not tried to report the phase")
				}
				return nil
			}))
			e.link.Restore()
			f.awaitJob(t, job, complete)
		})
	}
}
