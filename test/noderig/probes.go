//go:build node

package noderig

import (
	"fmt"
	"regexp"
	"time"
)

// Probe is a change in the result of a readiness probe.
type Probe struct {
	Ready bool
	At    time.Time
}

// LastProbe returns the latest change among a pod's readiness probes. It reads
// kubelet's log, so it needs no link and does not depend on the agent.
func (n *SiteNode) LastProbe(namespace, pod string) (Probe, error) {
	const line = `(?m)^I(\d{4} [\d:.]+) .*"SyncLoop \(probe\)" probe="readiness" status="([a-z ]*)" pod="%s"`
	pattern := regexp.MustCompile(fmt.Sprintf(line, regexp.QuoteMeta(namespace+"/"+pod)))
	matches := pattern.FindAllStringSubmatch(n.Kubelet.Log(), -1)
	if len(matches) == 0 {
		return Probe{}, fmt.Errorf("the kubelet of %s has logged no readiness probe of pod %s/%s", n.Name, namespace, pod)
	}
	last := matches[len(matches)-1]
	// The log has no year.
	at, err := time.ParseInLocation("2006 0102 15:04:05.000000", time.Now().Format("2006 ")+last[1], time.Local)
	return Probe{Ready: last[2] == "ready", At: at}, err
}
