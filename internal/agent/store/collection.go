package store

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
	"edgeproxy.io/edgeproxy/internal/agent/responses"
	"edgeproxy.io/edgeproxy/internal/agent/versions"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

type collectionKey struct {
	Owner string
	Query transport.Query
}

type itemMap map[types.NamespacedName]*Item

func (m itemMap) Contains(key types.NamespacedName) bool { return m[key] != nil }

// Collection is what one owner sees through one query. store.mu guards it.
type Collection struct {
	store    *Store
	key      collectionKey
	bucket   string
	versions *versions.Resource
	holdings *holdings
	created  responses.Moment

	subscription *transport.Subscription
	subscribed   time.Time
	subscriptionTokens
	failure    error // why the subscription is not running, if that is known
	crowdedOut int   // how often in a row the proxy has had no room for it
	barred     bool  // it only keeps the place of one that was too large

	// unserved has the proxy's copy of each object for which items has another or none, and
	// an item without JSON for a deletion that is yet to be served; see upstream.go.
	unserved      map[types.NamespacedName]transport.Item
	upstreamBytes int
	// sliceNames has the sorted names of each Service's EndpointSlices in upstream.
	sliceNames map[types.NamespacedName][]string
	// items are what clients see: upstream, with the local layer laid over it.
	items itemMap

	position         transport.Position
	kind             string
	complete         bool // a sync has ended, perhaps before the agent started
	syncedSinceStart bool
	// version is that of the collection as a whole, as a list gives it.
	version uint64
	// predecessorVersion is that of a withdrawn collection for the same query. The
	// first sync must stay above it.
	predecessorVersion uint64
	history
	progress versions.Progress
	// settled is the version at which the collection last was a whole state of its view.
	settled uint64

	wake     chan struct{} // closed at the next change; nil while nobody waits
	readers  int
	idle     time.Duration
	retained retained
	renewal  renewal
}

func (s *Store) newCollection(key collectionKey) *Collection {
	c := &Collection{
		store: s, key: key, bucket: bucketOf(key), versions: s.versions.Of(key.Query.Resource.GroupResource()),
		holdings: s.holdingsOf(key.Owner), created: s.responses.Now(),
		unserved: map[types.NamespacedName]transport.Item{}, sliceNames: map[types.NamespacedName][]string{}, items: itemMap{},
	}
	s.collections[key], c.holdings.collections[c] = c, true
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
	c.lastToken = token
	switch {
	case c.subscription == nil:
		items := slices.AppendSeq(make([]transport.Item, 0, len(c.items)), c.allUpstream())
		c.subscriptionTokens, c.subscribed = subscriptionTokens{lastToken: token, subscribedToken: token}, time.Now()
		c.retained.dormant, c.renewal = false, renewal{}
		c.subscription = c.store.Link.Subscribe(transport.SubscribeOptions{
			Query: c.key.Query, Token: token, Sink: sink{c}, Items: items, Position: c.position,
		})
	case c.refused():
		c.subscribedToken, c.ambiguous, c.failure, c.renewal = token, false, nil, renewal{}
		c.subscription.Retry(token)
	default:
		c.takeIfNewer(token)
	}
}

func (c *Collection) refused() bool { return c.failure != nil && !transport.Transient(c.failure) }

// following reports whether the collection keeps up with the cluster while there is a link.
func (c *Collection) following() bool { return c.syncedSinceStart && !c.refused() }

// ready reports whether a reader may be served now, or why it never will be.
func (c *Collection) ready() (bool, error) {
	down := c.store.link == offline
	switch {
	case c.refused():
		return false, c.failure
	case c.complete:
		return c.syncedSinceStart || down || c.stalled(), nil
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

// covers reports whether the collection contains an object if that exists at all.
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
	delete(c.holdings.collections, c)
	c.addBytes(-c.upstreamBytes)
	c.holdings.historyBytes -= c.eventBytes
	c.upstreamGone()
	c.forgetGiven()
	c.failure, c.complete, c.history = cause, false, history{}
	c.unserved, c.sliceNames, c.items = nil, nil, nil
	c.notify()
}

// withdraw drops a collection that the cluster refuses. An empty successor keeps its
// version and position, so that readers do not go back in time if access returns.
func (c *Collection) withdraw(cause error) {
	stored := c.complete || len(c.items) > 0
	c.end(cause)
	if c.version == 0 {
		return
	}
	next := c.store.newCollection(c.key)
	next.version, next.predecessorVersion, next.position = c.version, c.version, c.position
	if stored {
		c.store.Disk.Write(disk.Drop(c.bucket), disk.Erase(), next.headerOp())
	}
}

func (c *Collection) ended() bool { return c.items == nil }
