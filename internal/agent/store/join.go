package store

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"edgeproxy.io/edgeproxy/internal/agent/versions"
	"edgeproxy.io/edgeproxy/internal/wire/catchup"
	"edgeproxy.io/edgeproxy/internal/wire/viewhash"
	"edgeproxy.io/edgeproxy/internal/wire/watchonly"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// Join starts a watch from a version that Resume does not know: that of a response, or of
// another list. It returns the events that the client has missed, and the version to go on from.
func (c *Collection) Join(ctx context.Context, proxy Proxy, version uint64) (missed []Event, from uint64, err error) {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	if c.hasOnly(version) {
		return nil, c.version, nil
	}
	if version > c.versions.Highest() { // perhaps from the API server, and still on its way here
		_ = c.reach(ctx, proxy, versions.Writes{Version: version}) // Point tells
	}
	point, recent := c.versions.Point(version)
	inHistory := c.listed && c.progress.Covers(point)
	if point == 0 || !recent && !inHistory {
		return nil, 0, expired(version, max(c.floor, c.trimmed))
	}
	_ = c.reach(ctx, proxy, versions.Writes{Version: point}) // without it, older events may follow
	if c.ended() {
		return nil, 0, c.failure
	}

	j := joining{Collection: c, version: version, point: point}
	covered := c.progress.Covers(point)
	missed, from = j.fromHistory()
	// The link merges changes, so what arrived as an addition may have been there at point.
	inDoubt := slices.ContainsFunc(missed, func(e Event) bool { return e.Type == watch.Added })
	if covered && !j.viewHolds(c.items, missed) {
		return nil, 0, expired(version, c.version)
	}
	if !covered || inDoubt {
		if replayed, settled, ok := j.fromReplay(ctx, proxy); ok {
			return replayed, settled, nil
		}
	}
	if !covered {
		return nil, 0, expired(version, max(c.floor, c.trimmed))
	}
	return missed, from, nil
}

// hasOnly reports whether the collection selects one object by name, and that is still the copy
// which a response or another collection has under a version.
func (c *Collection) hasOnly(version uint64) bool {
	if len(c.items) != 1 || c.key.Query.FieldSelector == "" {
		return false
	}
	item := slices.Collect(maps.Values(c.items))[0]
	if item.Version != version || !c.covers(item.Key) {
		return false
	}
	for other := range c.holdings.collections {
		if same := other.items[item.Key]; other != c && same != nil && same.Version == version && same.Tag == item.Tag {
			return true
		}
	}
	return c.versions.Live(item.Key, c.key.Query.Resource.Version).Local == version
}

// forgetGiven is for a collection that ends. Its view may change before it has a successor,
// and the cluster's history would not show that.
func (c *Collection) forgetGiven() {
	c.versions.Withdraw(c.version)
	c.versions.Withdraw(c.floor)
	for _, e := range c.events {
		c.versions.Withdraw(e.Item.Version)
	}
}

// joining is a watch from a local version, which begins after point in the cluster's history.
type joining struct {
	*Collection
	version, point uint64
}

func (j joining) fromHistory() (missed []Event, from uint64) {
	for _, e := range j.events {
		if e.cluster > j.point || e.cluster == 0 && e.Item.Version > j.version {
			missed = append(missed, e.Event)
		}
	}
	if j.progress.Reached() < j.point && j.version == j.point {
		return missed, max(j.Collection.version, j.version)
	}
	return missed, j.Collection.version
}

// fromReplay gets the events from the API server, up to the collection's last whole state.
// It releases the lock meanwhile.
func (j joining) fromReplay(ctx context.Context, proxy Proxy) (missed []Event, from uint64, ok bool) {
	from, until := j.settled, j.progress.Reached()
	if !j.canAsk() || from < j.trimmed || until < j.point {
		return nil, 0, false
	}
	state := maps.Clone(j.itemsAt(from))
	j.store.mu.Unlock()
	replayed, err := proxy.Replay(ctx, j.point, until)
	j.store.mu.Lock()
	if err != nil || j.ended() {
		return nil, 0, false
	}
	missed, ok = j.localise(replayed, state)
	if !ok {
		return nil, 0, false
	}
	missed = append(missed, j.changesOfView(state, from, missed)...)
	return missed, from, j.viewHolds(state, missed)
}

// localise gives replayed events their local versions, and reports whether they lead to state.
func (j joining) localise(replayed []catchup.Event, state itemMap) (events []Event, ok bool) {
	last := map[types.NamespacedName]int{}
	for i, e := range replayed {
		metadata := gjson.GetBytes(e.Object, "metadata")
		key := types.NamespacedName{Namespace: metadata.Get("namespace").Str, Name: metadata.Get("name").Str}
		item := &Item{Item: transport.Item{Key: key, JSON: e.Object}}
		item.Version = j.versions.Assign(key, item.ClusterVersion(), versions.Untagged, false, 0)
		events, last[key] = append(events, Event{Type: e.Type, Item: item}), i
	}
	for key, i := range last {
		item := state[key]
		if (item == nil) != (events[i].Type == watch.Deleted) {
			return nil, false
		}
		if item != nil && (item.overlaid || item.ClusterVersion() == events[i].Item.ClusterVersion()) {
			events[i].Item = item
		}
	}
	for key, item := range state {
		if _, replayed := last[key]; !replayed && item.ClusterVersion() > j.point {
			return nil, false
		}
	}
	return events, true
}

// changesOfView returns what the node knows to have happened, up to state at the version
// until, to the objects that have no event in replayed.
func (j joining) changesOfView(state itemMap, until uint64, replayed []Event) (events []Event) {
	told := keysOf(replayed)
	for _, e := range j.after(j.version) {
		key := e.Item.Key
		if e.Type == watch.Deleted && e.cluster == 0 && e.Item.Version <= until && state[key] == nil && !told[key] {
			events, told[key] = append(events, e.Event), true
		}
	}
	for key, item := range state {
		if item.Version > j.version && !told[key] && j.versions.OutdatesCluster(key, item.ClusterVersion()) {
			events = append(events, Event{Type: watch.Modified, Item: item})
		}
	}
	slices.SortFunc(events, func(a, b Event) int { return cmp.Compare(a.Item.Version, b.Item.Version) })
	return events
}

// viewHolds reports whether some events lead from the client's forwarded list, if it has
// one, to state. They do not if the view changed before the collection began.
func (j joining) viewHolds(state itemMap, events []Event) bool {
	listed := j.versions.Listed(versions.List(j.key), j.version)
	if listed == nil {
		return true
	}
	told := keysOf(events)
	for key := range listed {
		if !told[key] && state[key] == nil {
			return false
		}
	}
	for key, item := range state {
		hash, had := listed[key]
		same := hash == "" && !item.filtered() || hash == viewhash.Of(watchonly.Listed(item.JSON))
		if !told[key] && (!had || !same) {
			return false
		}
	}
	return true
}

func keysOf(events []Event) map[types.NamespacedName]bool {
	keys := make(map[types.NamespacedName]bool, len(events))
	for _, e := range events {
		keys[e.Item.Key] = true
	}
	return keys
}
