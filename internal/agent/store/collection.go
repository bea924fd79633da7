package store

import (
	"cmp"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

type collectionKey struct {
	Owner string
	Query transport.Query
}

// Collection is what one owner sees through one query. store.mu guards it.
type Collection struct {
	store    *Store
	key      collectionKey
	bucket   string
	versions *versions

	subscription *transport.Subscription
	subscribed   time.Time
	// token is the newest that a reader brought, and offered the one that the
	// running subscription may still be using.
	token, offered string
	failure        error // why the subscription is not running, if that is known

	items    map[types.NamespacedName]*Item
	position transport.Position
	kind     string
	// complete says that items has been a whole view, and fresh that it has been
	// so since the agent started.
	complete, fresh bool
	// clock is the version of the collection as a whole.
	clock uint64
	// inherited is the clock of a predecessor, above which the first sync must stay.
	inherited uint64
	history

	wake    chan struct{} // closed at the next change; nil while nobody waits
	readers int
	idle    time.Duration
}

func (s *Store) newCollection(key collectionKey) *Collection {
	c := &Collection{
		store: s, key: key, bucket: bucketOf(key), versions: s.versionsOf(key.Query.Resource.GroupResource()),
		items: map[types.NamespacedName]*Item{},
	}
	s.collections[key] = c
	return c
}

// Release ends one reader's use.
func (c *Collection) Release() {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	c.readers, c.idle = c.readers-1, 0
}

// Kind returns the kind of the objects.
func (c *Collection) Kind() string {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	return c.kind
}

func (c *Collection) notify() {
	if c.wake != nil {
		close(c.wake)
		c.wake = nil
	}
}

func (c *Collection) changed() <-chan struct{} {
	if c.wake == nil {
		c.wake = make(chan struct{})
	}
	return c.wake
}

func (c *Collection) subscribe(token string) {
	c.token = token
	switch {
	case c.subscription == nil:
		items := make([]transport.Item, 0, len(c.items))
		for _, item := range c.items {
			items = append(items, item.Item)
		}
		c.offered, c.subscribed = token, time.Now()
		c.subscription = c.store.Link.Subscribe(transport.SubscribeOptions{
			Query: c.key.Query, Token: token, Sink: sink{c}, Items: items, Position: c.position,
		})
	case c.refused():
		c.offered, c.failure = token, nil
		c.subscription.Retry(token)
	}
}

func (c *Collection) refused() bool { return c.failure != nil && !transport.Transient(c.failure) }

// ready reports whether a reader may be served now, or why it never will be.
func (c *Collection) ready() (bool, error) {
	down := c.store.link == offline
	switch {
	case c.refused():
		return false, c.failure
	case c.complete:
		return c.fresh || down || c.stalled(), nil
	case down:
		return false, errNeverSynced(c.key.Query)
	default:
		return false, c.failure
	}
}

// stalled reports whether a stored collection cannot be brought up to date for now.
func (c *Collection) stalled() bool {
	return c.failure != nil || time.Since(c.subscribed) >= resumeWait
}

// covers reports whether the collection holds an object if that exists at all.
func (c *Collection) covers(key types.NamespacedName) bool {
	q := c.key.Query
	return q.LabelSelector == "" && (q.Namespace == "" || q.Namespace == key.Namespace) &&
		(q.FieldSelector == "" || q.FieldSelector == fields.OneTermEqualSelector("metadata.name", key.Name).String())
}

// drop removes the collection from memory and disk, and ends its watches.
func (c *Collection) drop(cause error) {
	c.store.Disk.Write(disk.Drop(c.bucket), disk.Erase())
	c.end(cause)
}

func (c *Collection) end(cause error) {
	if c.subscription != nil {
		c.subscription.Close()
	}
	delete(c.store.collections, c.key)
	c.failure, c.complete, c.items, c.history = cause, false, nil, history{}
	c.notify()
}

// withdraw drops a collection whose readers will keep asking. Its successor has
// no objects, but knows how far they had got, so that it cannot take them back.
func (c *Collection) withdraw(cause error) {
	stored := c.complete || len(c.items) > 0
	if c.end(cause); c.clock == 0 {
		return
	}
	next := c.store.newCollection(c.key)
	next.clock, next.inherited, next.position = c.clock, c.clock, c.position
	if stored {
		c.store.Disk.Write(disk.Drop(c.bucket), disk.Erase(), next.headerOp())
	}
}

func (c *Collection) dropped() bool { return c.items == nil }

// sink keeps the transport's calls off Collection's own methods.
type sink struct{ *Collection }

func (c sink) Failed(err error) {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	if c.dropped() {
		return
	}
	c.store.Log.Debug("a subscription failed", "resource", c.key.Query.Resource.Resource, "error", err)
	c.failure = err
	switch {
	case transport.Transient(err):
	case apierrors.IsUnauthorized(err):
		// Tokens expire in the normal course of things. The copy waits for the next.
		c.store.forgetIdentity(c.offered)
		if c.token != c.offered {
			c.subscribe(c.token)
		}
	default:
		c.withdraw(err)
		if apierrors.IsForbidden(err) {
			c.store.doubtReads(c.key.Owner, c.key.Query.Resource)
		}
	}
	c.notify()
}

func (c sink) Update(u transport.Update) {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	if c.dropped() {
		return
	}
	defer c.notify()
	// In the cluster's order, so that as many as possible keep their versions.
	slices.SortStableFunc(u.Items, func(a, b transport.Item) int {
		return cmp.Compare(orderOf(a), orderOf(b))
	})
	c.supersedeReads(u)
	ops := make([]disk.Op, 0, len(u.Items)+2)
	for _, next := range u.Items {
		old := c.items[next.Key]
		ops = append(ops, c.apply(old, next))
		if old != nil && c.key.Query.Resource.Resource == "secrets" {
			ops = append(ops, disk.Erase())
		}
	}
	c.position, c.failure = u.Position, nil
	if u.Synced {
		c.synced(u.Kind)
	}
	// A position that only moved on is not worth wearing the flash for.
	if len(u.Items) > 0 || !c.fresh {
		c.store.Disk.Write(append(ops, c.headerOp())...)
	}
	c.fresh = c.fresh || u.Synced
}

// orderOf puts deletions, which have no version, last.
func orderOf(item transport.Item) uint64 { return clusterVersion(item.JSON) - 1 }

func (c *Collection) apply(old *Item, next transport.Item) disk.Op {
	if next.JSON == nil {
		c.remove(old)
		return disk.Delete(c.bucket, next.Key.String())
	}
	item := &Item{Item: next}
	if old != nil && slices.Equal(old.JSON, next.JSON) {
		item.Version = old.Version // only its tag is new
		c.items[next.Key] = item
		return c.itemOp(item)
	}
	if old != nil && old.UID() != item.UID() {
		c.remove(old)
		old = nil
	}

	cluster, floor := clusterVersion(next.JSON), c.clock
	if !c.complete {
		floor = c.inherited // nobody has seen a version of this collection
	}
	viewChanged := c.complete && old != nil && clusterVersion(old.JSON) == cluster || c.shownOtherwise(item)
	item.Version = c.versions.assign(next.Key, cluster, next.Tag, viewChanged, floor)
	c.items[next.Key], c.clock = item, max(c.clock, item.Version)
	if old == nil {
		c.log(Event{watch.Added, item, nil})
	} else {
		c.log(Event{watch.Modified, item, old})
	}
	return c.itemOp(item)
}

func (c *Collection) remove(old *Item) {
	if old == nil {
		return
	}
	delete(c.items, old.Key)
	if c.complete {
		c.clock = c.versions.next()
		c.log(Event{watch.Deleted, old.at(c.clock), old})
	}
}

func (c *Collection) synced(kind string) {
	if !c.fresh {
		// Clients may hold versions from before the agent started, or from an earlier
		// collection for this query. What happened after those is not in the history.
		c.clock = max(c.clock, c.position.Version(transport.SourceOf(c.key.Query.Resource)), StaleVersion+1)
		if !c.complete {
			c.clock = max(c.clock, c.versions.clock)
			c.trimmed, c.listed = c.clock, true
		}
		c.versions.clock, c.floor = max(c.versions.clock, c.clock), c.clock
	}
	c.kind, c.complete = kind, true
}
