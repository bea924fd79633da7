package store

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"edgeproxy.io/edgeproxy/internal/agent/responses"
	"edgeproxy.io/edgeproxy/internal/agent/retention"
	"edgeproxy.io/edgeproxy/internal/agent/versions"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

const sweepEvery = 2 * time.Second

// Run removes what the node no longer uses or may no longer have, and keeps the
// rest fresh, until ctx ends.
func (s *Store) Run(ctx context.Context) {
	var background sync.WaitGroup
	defer background.Wait()
	background.Go(func() { s.runRenewals(ctx) })
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		for owner, due := range s.beginRechecks(s.sweep(sweepEvery)) {
			background.Go(func() { s.recheckAll(ctx, owner, due) })
		}
	}, sweepEvery)
}

// beginRechecks sorts the gets that are due by owner. One owner's never wait for another's.
func (s *Store) beginRechecks(due map[responses.Key]string) map[string]map[responses.Key]string {
	s.mu.Lock()
	defer s.mu.Unlock()
	byOwner := map[string]map[responses.Key]string{}
	for key, token := range due {
		if byOwner[key.Owner] == nil {
			byOwner[key.Owner] = map[responses.Key]string{}
			s.rechecking.Insert(key.Owner)
		}
		byOwner[key.Owner][key] = token
	}
	return byOwner
}

func (s *Store) recheckAll(ctx context.Context, owner string, due map[responses.Key]string) {
	for key, token := range due {
		s.recheck(ctx, key, token)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rechecking.Delete(owner)
}

// sweep lets elapsed pass, and returns the cached gets that are due, with their tokens.
func (s *Store) sweep(elapsed time.Duration) map[responses.Key]string {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.collections {
		c.trim()
	}
	s.sweepDoubts(elapsed)
	if s.link != online {
		return nil
	}
	s.sweepHoldings()
	s.sweepLocal(elapsed)
	s.Tokens.Sweep(elapsed, s.ownPodUIDs())
	needs := s.needs()
	around := surroundings{s, map[ownedResource][]*Collection{}}
	for _, c := range s.collections {
		c.age(elapsed, needs)
		resource := ownedResource{c.key.Owner, c.key.Query.Resource}
		around.byResource[resource] = append(around.byResource[resource], c)
	}
	due := s.responses.Sweep(elapsed, s.Linger, needs, around)
	if collections, gets := s.sweepLingered(), s.responses.TakeEvicted(); collections+gets > 0 {
		s.budgetWarnings.Do(func() {
			s.Log.Warn("clients have read more than the store keeps for an outage", "evictedCollections", collections, "evictedResponses", gets)
		})
	}

	inUse := map[*versions.Resource][]versions.Collection{}
	for _, c := range s.collections {
		inUse[c.versions] = append(inUse[c.versions], c.items)
	}
	s.versions.Sweep(elapsed, s.Linger, inUse)
	return due
}

type ownedResource struct {
	owner    string
	resource schema.GroupVersionResource
}

// surroundings are the responses.Surroundings of one sweep.
type surroundings struct {
	store      *Store
	byResource map[ownedResource][]*Collection
}

func (s surroundings) Followed(key responses.Key) bool {
	return slices.ContainsFunc(s.byResource[ownedResource{key.Owner, key.Resource}], func(c *Collection) bool {
		return c.answers(key) && c.following() && c.staysSubscribed()
	})
}

func (s surroundings) Pin(key responses.Key) {
	for _, c := range s.byResource[ownedResource{key.Owner, key.Resource}] {
		c.retained.pinned = c.retained.pinned || c.answers(key)
	}
}

func (s surroundings) IssuedToken(owner string, pods []string) string {
	return s.store.Tokens.ForPods(owner, pods)
}

func (s surroundings) Rechecking(owner string) bool { return s.store.rechecking.Has(owner) }

func (s surroundings) HasToken(owner string) bool { return s.store.Tokens.HasOwner(owner) }

func (c *Collection) isOwnPods() bool {
	return c.key.Owner == c.store.Node.Owner && c.complete && retention.IsPodsOfNode(c.key.Query)
}

// ownPodUIDs returns nil if kubelet has never listed the node's pods.
func (s *Store) ownPodUIDs() (uids sets.Set[string]) {
	for _, c := range s.collections {
		if !c.isOwnPods() {
			continue
		}
		uids = uids.Clone()
		for _, item := range c.items {
			uids.Insert(item.UID())
		}
	}
	return uids
}

// needs returns what the node's pods need. It is good while the lock is held.
func (s *Store) needs() *retention.Needs {
	node := retention.Node{Objects: s.nodeObjects}
	for _, c := range s.collections {
		if !c.isOwnPods() {
			continue
		}
		node.PodsKnown = true
		for _, item := range c.items {
			node.Pods = append(node.Pods, item.Item)
		}
	}
	if !node.PodsKnown {
		node.PodsWithTokens = s.Tokens.Pods()
	}
	return retention.NeedsOf(node)
}

// nodeObjects returns all that the node itself has read of a core resource.
func (s *Store) nodeObjects(name string) (objects []transport.Item) {
	resource := schema.GroupResource{Resource: name}
	for key := range s.responses.Keys(resource) {
		response, _ := s.responses.Response(key)
		if key.Owner == s.Node.Owner && response.Code == http.StatusOK && !key.IsList() {
			objects = append(objects, transport.Item{Key: key.Object, JSON: response.Body})
		}
	}
	for _, c := range s.collections {
		if c.key.Owner != s.Node.Owner || c.key.Query.Resource.GroupResource() != resource {
			continue
		}
		for _, item := range c.items {
			objects = append(objects, item.Item)
		}
	}
	return objects
}
