package store

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"edgeproxy.io/edgeproxy/internal/agent/responses"
	"edgeproxy.io/edgeproxy/internal/agent/retention"
	"edgeproxy.io/edgeproxy/internal/agent/versions"
)

const sweepEvery = 2 * time.Second

// Run removes what the node no longer uses or may no longer have, until ctx ends.
func (s *Store) Run(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		for key, token := range s.sweep(sweepEvery) {
			s.recheck(ctx, key, token)
		}
	}, sweepEvery)
}

// sweep lets elapsed pass, and returns the cached gets that are due, with their tokens.
func (s *Store) sweep(elapsed time.Duration) map[responses.Key]string {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.collections {
		c.trim()
	}
	if s.link != online {
		return nil
	}
	s.sweepLocal(elapsed)
	pods, uids := s.ownPods()
	inUse := map[*versions.Resource][]versions.Collection{}
	for _, c := range s.collections {
		c.sweep(elapsed, pods)
		if !c.ended() {
			inUse[c.versions] = append(inUse[c.versions], c.items)
		}
	}
	s.versions.Sweep(elapsed, s.Linger, inUse)
	s.Tokens.Sweep(elapsed, uids)
	return s.responses.Sweep(elapsed, s.Linger, s.Node.Owner, func(key responses.Key) bool {
		isNode := key.Owner == s.Node.Owner
		if key.Object.Name == "" { // discovery, which clients read once
			return isNode || s.Tokens.HasOwner(key.Owner)
		}
		return isNode && pods.NeedObject(key.Resource, key.Object)
	})
}

func (c *Collection) sweep(elapsed time.Duration, pods retention.Pods) {
	if c.readers > 0 {
		return
	}
	c.idle += elapsed
	if c.idle <= c.store.Linger {
		return
	}
	c.idle = 0
	needed := c.isOwnPods() || c.key.Owner == c.store.Node.Owner && pods.NeedQuery(c.key.Query)
	if !needed {
		c.drop(context.Canceled)
	}
}

func (c *Collection) isOwnPods() bool {
	return c.key.Owner == c.store.Node.Owner && c.complete && retention.IsPodsOfNode(c.key.Query)
}

// ownPods returns the node's pods. uids is nil if kubelet has never listed them.
func (s *Store) ownPods() (pods retention.Pods, uids sets.Set[string]) {
	for _, c := range s.collections {
		if !c.isOwnPods() {
			continue
		}
		uids = uids.Clone()
		for _, item := range c.items {
			pods = append(pods, item.Item)
			uids.Insert(item.UID())
		}
	}
	return pods, uids
}
