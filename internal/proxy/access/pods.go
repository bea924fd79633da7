package access

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/pkg/cache"
)

// The node authoriser lets a node read a Secret or a ConfigMap for as long as one of its
// pods refers to it. So the cache's pods vouch for such grants, and one review for each
// node and resource stands for them all.
//
// A watch can fall silent without an error, and so miss a pod's end. The cache therefore
// vouches only while it has lately been shown to be up to date.

const (
	// A proof is renewed after a quarter of the interval, and lapses after half. That
	// leaves the other half for the reviews that it saved.
	proofsPerInterval = 4
	// catchUpTimeout is too short for Store.CatchUp to list again for want of a bookmark.
	catchUpTimeout = 3 * time.Second
	// minPodGrants is the number of grants from which proofs cost less than they save.
	minPodGrants = 16
)

// proof says that a store has every change to a pod that the API server knew of at asOf.
type proof struct {
	store *cache.Store
	asOf  time.Time
}

func podResource() schema.GroupVersionResource { return corev1.SchemeGroupVersion.WithResource("pods") }

// followingPods returns the store of pods, if one runs and knows of no fault.
func (c *Checker) followingPods() *cache.Store {
	pods := c.Cache.Store(podResource())
	if pods == nil || !pods.Synced() || pods.Err() != nil || pods.Refusal() != nil {
		return nil
	}
	return pods
}

func (c *Checker) renewProof(ctx context.Context) {
	c.mu.Lock()
	wanted := c.podGrants >= minPodGrants && time.Since(c.proof.asOf) >= c.interval()/proofsPerInterval
	c.mu.Unlock()
	pods := c.followingPods()
	if !wanted || pods == nil {
		return
	}
	asked := time.Now()
	if err := c.catchUp(ctx, pods); err != nil {
		c.log.Debug("cannot show that the cache has the present pods", "error", err)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// A new store does not report the pods that went before its first list.
	if c.proof.store == nil || c.proof.store == pods {
		c.proof = proof{pods, asked}
	}
}

// catchUp waits until the store is as new as the API server's own cache, which feeds the node authoriser.
func (c *Checker) catchUp(ctx context.Context, pods *cache.Store) error {
	// Only the list's version matters, so it is of a namespace that has no pods.
	list, err := c.authorization.Get().AbsPath("/api/v1/namespaces", corev1.NamespaceNodeLease, "pods").
		Param("resourceVersion", "0").Param("limit", "1").SetHeader("Accept", runtime.ContentTypeJSON).
		MaxRetries(0).Timeout(reviewTimeout).DoRaw(ctx)
	if err != nil {
		return err
	}
	version, err := strconv.ParseUint(gjson.GetBytes(list, "metadata.resourceVersion").Str, 10, 64)
	if err != nil {
		return fmt.Errorf("the version of a list of pods: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	return pods.CatchUp(ctx, version)
}

// expireProof takes back all that rested on a proof that is too old. It needs the lock.
func (c *Checker) expireProof(now time.Time) {
	if c.proof.store == nil || now.Sub(c.proof.asOf) < c.interval()/2 {
		return
	}
	c.proof = proof{}
	for _, e := range c.grantees {
		for _, g := range e.grants {
			if g.vouched {
				g.checked, g.vouched = g.reviewed, false
				c.schedule.include(e, g.checked)
			}
		}
	}
}

// observe notes a pod that may no longer give its node rights. It runs under the cache's lock.
func (c *Checker) observe(change cache.Change) {
	old, next := change.Old, change.New
	if old == nil || old.NodeName() == "" || change.Resource != podResource() {
		return
	}
	// A bound pod only ever gains references. But a new list may be of a restored etcd.
	samePod := next != nil && next.UID() == old.UID() && next.NodeName() == old.NodeName()
	if samePod && change.Version != 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.grantees[Caller{Node: old.NodeName()}]; e != nil {
		e.departed = append(e.departed, old)
		c.schedule.include(e, time.Time{})
	}
}
