package store

import (
	"bytes"
	"context"
	"net/http"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"edgeproxy.io/edgeproxy/pkg/transport"
)

const (
	sweepEvery = 2 * time.Second
	// Kept reads are made again, which renews them or shows that access is gone.
	recheckConfidential = 30 * time.Second
	recheckOthers       = 6 * time.Hour
	// A token is kept a little after its pod, since the two arrive separately.
	tokenGrace = 10 * time.Second
	// identityLinger covers the five to ten minutes between a client's watches.
	identityLinger = time.Hour
)

// Run removes what the node no longer uses or may no longer have, until ctx ends.
func (s *Store) Run(ctx context.Context) {
	tick := time.NewTicker(sweepEvery)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		for key, token := range s.sweep(sweepEvery) {
			s.recheck(ctx, key, token)
		}
	}
}

// sweep lets elapsed pass, and returns the reads that are due, with their tokens.
func (s *Store) sweep(elapsed time.Duration) map[readKey]string {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.collections {
		c.trim()
	}
	if s.link != online {
		return nil
	}
	pods := s.ownPods()
	for _, c := range s.collections {
		if c.readers > 0 {
			continue
		}
		if c.idle += elapsed; c.idle > s.Linger {
			if c.idle = 0; !pods.need(c) {
				c.drop(context.Canceled)
			}
		}
	}
	s.sweepVersions(elapsed)
	s.sweepTokens(pods, elapsed)
	return s.sweepReads(pods, elapsed)
}

// ownPods is the node's own pods. They, and all that starting them takes, stay
// without a reader: kubelet stops watching immutable and idle Secrets and
// ConfigMaps, and needs them again after a reboot without a link.
type ownPods struct{ collections []*Collection }

func (s *Store) ownPods() (pods ownPods) {
	for key, c := range s.collections {
		q := key.Query
		if key.Owner == s.Node.Owner && q.Resource.GroupResource() == (schema.GroupResource{Resource: "pods"}) && c.complete &&
			q.Namespace == "" && q.LabelSelector == "" && strings.HasPrefix(q.FieldSelector, "spec.nodeName=") && !strings.Contains(q.FieldSelector, ",") {
			pods.collections = append(pods.collections, c)
		}
	}
	return pods
}

func (p ownPods) need(c *Collection) bool {
	for _, own := range p.collections {
		if own == c {
			return true
		}
	}
	q := c.key.Query
	name, named := strings.CutPrefix(q.FieldSelector, "metadata.name=")
	return named && c.key.Owner == c.store.Node.Owner && confidential(q.Resource) && p.mention(types.NamespacedName{Namespace: q.Namespace, Name: name})
}

// mention errs on the side of keeping: any string in a pod that equals the name counts.
func (p ownPods) mention(key types.NamespacedName) bool {
	quoted := []byte(`"` + key.Name + `"`)
	for _, c := range p.collections {
		for _, pod := range c.items {
			if pod.Key.Namespace == key.Namespace && bytes.Contains(pod.JSON, quoted) {
				return true
			}
		}
	}
	return false
}

func confidential(resource schema.GroupVersionResource) bool {
	return resource.Group == "" && (resource.Resource == "secrets" || resource.Resource == "configmaps")
}

// sweepVersions forgets old live copies, and the aliases that no copy needs.
func (s *Store) sweepVersions(elapsed time.Duration) {
	used := sets.New[*versions]()
	for _, c := range s.collections {
		used.Insert(c.versions)
	}
	for resource, v := range s.versions {
		if v.clock == 0 && !used.Has(v) { // clients may name any resource
			delete(s.versions, resource)
		}
		for key, last := range v.shown {
			if last.age += elapsed; last.age > s.Linger && (last.age > shownLinger || !v.durable(last.shown)) {
				s.forgetShown(v, key)
			}
		}
		for key, a := range v.aliases {
			if time.Since(a.made) < s.Linger {
				continue
			}
			if a.made = time.Now(); v.shown[key] == nil && !s.holds(v, key) {
				delete(v.aliases, key)
			}
		}
	}
}

func (s *Store) holds(v *versions, key types.NamespacedName) bool {
	for _, c := range s.collections {
		if c.versions == v && c.items[key] != nil {
			return true
		}
	}
	return false
}

func (s *Store) sweepTokens(pods ownPods, elapsed time.Duration) {
	grace := tokenGrace
	if len(pods.collections) == 0 {
		grace = identityLinger // nothing says which pods there are
	}
	uids := sets.New[string]()
	if len(s.issued) > 0 {
		for _, c := range pods.collections {
			uids.Insert(c.uids()...)
		}
	}
	inUse := sets.New[string]()
	for key, kept := range s.issued {
		if uids.Has(kept.podUID) {
			kept.orphaned = 0
		} else if kept.orphaned += elapsed; kept.orphaned > grace {
			s.dropToken(key)
			s.dropIdentity(kept.fingerprint)
			continue
		}
		inUse.Insert(kept.fingerprint)
	}
	for key, id := range s.identities {
		if id.idle += elapsed; id.idle > identityLinger && !inUse.Has(key) {
			s.dropIdentity(key)
		}
	}
}

func (c *Collection) uids() []string {
	uids := make([]string, 0, len(c.items))
	for _, item := range c.items {
		uids = append(uids, item.UID())
	}
	return uids
}

func (s *Store) sweepReads(pods ownPods, elapsed time.Duration) map[readKey]string {
	due := map[readKey]string{}
	for key, kept := range s.reads {
		kept.idle, kept.age = kept.idle+elapsed, kept.age+elapsed
		if kept.idle > s.Linger {
			if kept.idle = 0; !s.needsRead(pods, key) {
				s.dropRead(key)
				continue
			}
		}
		period := recheckOthers
		if confidential(key.Resource) {
			period = recheckConfidential
		}
		// A pod's token is not known again until the pod uses it.
		if key.Key.Name != "" && kept.age >= period && (key.Owner == s.Node.Owner || kept.token != "") {
			kept.age, due[key] = 0, kept.token
		}
	}
	return due
}

// needsRead reports whether a read must outlive its reader, because a client
// makes it only once, at its start.
func (s *Store) needsRead(pods ownPods, key readKey) bool {
	switch {
	case key.Key.Name == "": // discovery
		for _, id := range s.identities {
			if id.owner == key.Owner {
				return true
			}
		}
		return key.Owner == s.Node.Owner
	case key.Owner != s.Node.Owner:
		return false
	case confidential(key.Resource):
		return pods.mention(key.Key)
	}
	switch key.Resource.Resource {
	case "nodes", "csinodes", "serviceaccounts", "persistentvolumeclaims", "persistentvolumes", "volumeattachments", "resourceclaims":
		return true
	default:
		return false
	}
}

func (s *Store) recheck(ctx context.Context, key readKey, token string) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	response, err := s.Link.Do(ctx, transport.Request{Method: http.MethodGet, URI: key.Path, Token: token})
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil && s.reads[key] != nil {
		s.keep(key, response)
	}
}
