package store

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sort"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"edgeproxy.io/edgeproxy/internal/agent/limits"
	"edgeproxy.io/edgeproxy/internal/agent/versions"
)

// Events are kept for historyAge or up to historyBytes. A burst may exceed that
// for burstAge, so that watchers get to read it, but never burstBytes.
const (
	historyAge   = 5 * time.Minute
	historyBytes = 1 << 20
	burstAge     = 10 * time.Second
	burstBytes   = 32 << 20

	// versionWait is how long a read waits for a version, as on the API server.
	versionWait = 3 * time.Second
)

// Event is a change to a collection. Its version is its Item's.
type Event struct {
	Type watch.EventType
	Item *Item
	// previous is what the event replaced, so that it can be undone.
	previous *Item
	// cluster is the version of the change in the cluster, or 0 if only the view changed.
	cluster uint64
}

type timedEvent struct {
	Event
	at time.Time
}

func (e timedEvent) size() int {
	const overhead = 256
	if e.previous == nil {
		return overhead
	}
	return overhead + len(e.previous.JSON)
}

// history has a collection's recent events, by rising version.
type history struct {
	events     []timedEvent
	eventBytes int
	// events has everything after the version trimmed.
	trimmed uint64
	// A client may resume from floor or later, once someone has listed. Before
	// that, its version is from before the agent started, and the disk may lack
	// what it was told.
	floor  uint64
	listed bool
}

func (c *Collection) record(e Event) {
	if c.complete {
		timed := timedEvent{e, time.Now()}
		c.events, c.eventBytes = append(c.events, timed), c.eventBytes+timed.size()
		c.holdings.historyBytes += timed.size()
		c.trim()
	}
}

func (c *Collection) trim() {
	h, owner := &c.history, c.holdings
	for len(h.events) > 0 {
		oldest := h.events[0]
		age := time.Since(oldest.at)
		fits := h.eventBytes <= historyBytes || age < burstAge && h.eventBytes <= burstBytes
		crowds := !owner.isNode && owner.historyBytes > limits.HistoryBytes && h.eventBytes > limits.HistoryBytes/len(owner.collections)
		if age < historyAge && fits && !crowds {
			return
		}
		h.trimmed, h.eventBytes = oldest.Item.Version, h.eventBytes-oldest.size()
		c.progress.Forget(cmp.Or(oldest.cluster, oldest.Item.Version))
		owner.historyBytes -= oldest.size()
		h.events[0], h.events = timedEvent{}, h.events[1:]
	}
	h.events = nil
}

func (h *history) after(version uint64) []timedEvent {
	return h.events[sort.Search(len(h.events), func(i int) bool { return h.events[i].Item.Version > version }):]
}

func expired(version, oldest uint64) error {
	return apierrors.NewResourceExpired(fmt.Sprintf("too old resource version: %d (%d)", version, oldest))
}

// tooLarge is the API server's error for a version that has not come.
func tooLarge(version, current uint64) error {
	err := apierrors.NewTimeoutError(fmt.Sprintf("Too large resource version: %d, current: %d", version, current), 1)
	err.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: metav1.CauseTypeResourceVersionTooLarge, Message: "Too large resource version"}}
	return err
}

// await waits briefly until the collection is at least at version.
func (c *Collection) await(ctx context.Context, version uint64) error {
	ctx, cancel := context.WithTimeout(ctx, versionWait)
	defer cancel()
	for {
		c.store.mu.Lock()
		current, wake := c.version, c.changed()
		c.store.mu.Unlock()
		if current >= version {
			return nil
		}
		select {
		case <-wake:
		case <-ctx.Done():
			return tooLarge(version, current)
		}
	}
}

// List returns the objects as they were at a version, or as they are if that is
// 0, in the API server's order, and the version.
func (c *Collection) List(at uint64) ([]*Item, uint64, error) {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	if c.ended() || c.refused() {
		return nil, 0, c.failure
	}
	if at == 0 {
		at, c.listed = c.version, true
		c.versions.ForgetList(versions.List(c.key))
		c.versions.Give(at, c.progress.Reached())
	} else if at < c.trimmed || at > c.version || !c.listed {
		return nil, 0, expired(at, c.trimmed)
	}
	return slices.SortedFunc(maps.Values(c.itemsAt(at)), func(a, b *Item) int {
		if a.Key.Namespace == b.Key.Namespace {
			return cmp.Compare(a.Key.Name, b.Key.Name)
		}
		return cmp.Compare(a.Key.Namespace+"/", b.Key.Namespace+"/")
	}), at, nil
}

// itemsAt undoes the events after a version. The result may be c.items itself.
func (c *Collection) itemsAt(version uint64) itemMap {
	later := c.after(version)
	if len(later) == 0 {
		return c.items
	}
	items := maps.Clone(c.items)
	for _, e := range slices.Backward(later) {
		items[e.Item.Key] = e.previous
		if e.previous == nil {
			delete(items, e.Item.Key)
		}
	}
	return items
}

// Resume returns the version to watch from, if a client's is one that the collection has
// been at, and its events since are all there. With 0 that is the present one.
func (c *Collection) Resume(version uint64) (from uint64, ok bool) {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	if version == 0 {
		c.listed = true
		return c.version, true
	}
	oldest := max(c.floor, c.trimmed)
	own := version == oldest || version == c.version || c.hasEvent(version)
	forwarded := c.versions.Listed(versions.List(c.key), version) != nil
	return version, !forwarded && c.listed && version >= oldest && own
}

// forgetOrder follows a restore of etcd, after which the cluster uses its versions again.
func (h *history) forgetOrder() {
	for i := range h.events {
		h.events[i].cluster = 0
	}
}

func (h *history) hasEvent(version uint64) bool {
	events := h.after(version - 1)
	return len(events) > 0 && events[0].Item.Version == version
}

// Events returns the events after a version, the version that they lead to, and
// a channel that is closed when there may be more.
func (c *Collection) Events(after uint64) (events []Event, reached uint64, more <-chan struct{}, err error) {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	switch {
	case c.ended() || c.refused():
		return nil, 0, nil, c.failure
	case after < c.trimmed:
		return nil, 0, nil, expired(after, c.trimmed)
	}
	for _, e := range c.after(after) {
		events = append(events, e.Event)
	}
	return events, max(after, c.version), c.changed(), nil
}
