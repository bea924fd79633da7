package site

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"edgeproxy.io/edgeproxy/internal/wire/agentstatus"
)

// Status is for `edgeproxy status`.
func (s *Site) Status() *agentstatus.Site {
	s.mu.Lock()
	defer s.mu.Unlock()
	status := &agentstatus.Site{Address: s.self.Address.String(), Group: s.roster.Group, Error: s.roster.Excluded, Peers: []agentstatus.Peer{}}
	if err := cmp.Or(s.listenErr, s.syncErr); err != nil {
		status.Error = err.Error()
	} else if s.roster.Digest == "" {
		status.Error = "the proxy has not named the site's members yet"
	}
	now := time.Now()
	for _, name := range slices.Sorted(maps.Keys(s.peers)) {
		p := s.peers[name]
		entry := agentstatus.Peer{Node: name, Address: p.Address.String(), State: s.stateOf(p, now), Error: p.failure}
		if entry.State == agentstatus.PeerAlive {
			entry.Pods = len(p.report.Pods)
			for _, pod := range p.report.Pods {
				if pod.Ready {
					entry.ReadyPods++
				}
			}
		}
		status.Peers = append(status.Peers, entry)
	}
	return status
}
