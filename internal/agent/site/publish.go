package site

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"time"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
	"edgeproxy.io/edgeproxy/internal/agent/local"
	"edgeproxy.io/edgeproxy/internal/sleep"
	"edgeproxy.io/edgeproxy/internal/wire/agentstatus"
)

// publishSpacing bounds the work that peers' reports cause in the store.
const publishSpacing = 50 * time.Millisecond

// published is what follows from the state of a peer that has been reached.
type published struct {
	stored storedPeer
	state  agentstatus.PeerState
	// layer is nil if the peer's endpoints are left to the cluster.
	layer *local.Peer
}

// stateOf needs s.mu.
func (s *Site) stateOf(p *peer, now time.Time) agentstatus.PeerState {
	switch {
	case p.report == nil:
		return agentstatus.PeerUnknown
	case !p.lost(now):
		return agentstatus.PeerAlive
	case s.cloud.vouchesFor(p.Node):
		return agentstatus.PeerUnreachable
	default:
		return agentstatus.PeerDead
	}
}

func (s *Site) keepPublishing(ctx context.Context) {
	for {
		var nextLoss <-chan time.Time
		if at := s.publish(); !at.IsZero() {
			nextLoss = time.After(time.Until(at))
		}
		select {
		case <-ctx.Done():
		case <-s.publishDue:
		case <-nextLoss:
		}
		if !sleep.For(ctx, publishSpacing) {
			return
		}
	}
}

// publish brings the disk and the local layer up to date. It returns when the next
// peer will be lost unless it reports, or else the zero time.
func (s *Site) publish() (nextLoss time.Time) {
	current, cloud, nextLoss := s.snapshot()
	if !reflect.DeepEqual(cloud, s.publishedCloud) {
		s.Disk.Write(disk.Put(Bucket, cloudKey, []byte(disk.JSON(cloud))))
	}
	for name := range s.published {
		if _, stays := current[name]; !stays {
			s.Disk.Write(disk.Delete(Bucket, peerPrefix+name))
			s.Local.SetPeer(name, nil)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(current)) {
		was, is := s.published[name], current[name]
		if !reflect.DeepEqual(was.stored, is.stored) {
			s.Disk.Write(disk.Put(Bucket, peerPrefix+name, []byte(disk.JSON(is.stored))))
		}
		if !reflect.DeepEqual(was.layer, is.layer) {
			s.Local.SetPeer(name, is.layer)
		}
		if was.state == is.state {
			continue
		}
		s.Log.Info("a peer's state has changed", "peer", name, "state", is.state)
		if is.state == agentstatus.PeerUnreachable {
			s.Sync() // the link may have gone too
		}
	}
	s.published, s.publishedCloud = current, cloud
	return nextLoss
}

func (s *Site) snapshot() (peers map[string]published, cloud cloudState, nextLoss time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	peers = map[string]published{}
	counts := map[agentstatus.PeerState]int{}
	for name, p := range s.peers {
		counts[s.stateOf(p, now)]++
		if p.report == nil {
			continue
		}
		next := published{stored: storedPeer{p.Member, *p.report, p.lost(now)}, state: s.stateOf(p, now)}
		if next.state != agentstatus.PeerUnreachable {
			next.layer = &local.Peer{Report: *p.report, Dead: next.state == agentstatus.PeerDead, Offline: !s.cloud.Online}
		}
		peers[name] = next
		if p.lostAt.After(now) && (nextLoss.IsZero() || p.lostAt.Before(nextLoss)) {
			nextLoss = p.lostAt
		}
	}
	s.Metrics.setPeers(counts)
	return peers, s.cloud, nextLoss
}
