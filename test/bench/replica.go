package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/pkg/transport"
)

// catalogue keeps each key and each distinct copy of an object once for a whole
// fleet, whose nodes refer to them by number.
type catalogue struct {
	mu     sync.Mutex
	keys   numbering[types.NamespacedName]
	copies numbering[string]
	data   [][]byte // by the copy's number
}

// numbering counts values in the order in which they first come.
type numbering[T comparable] struct {
	values  []T
	numbers map[T]uint32
}

func (n *numbering[T]) number(value T) uint32 {
	number, known := n.numbers[value]
	if !known {
		if n.numbers == nil {
			n.numbers = map[T]uint32{}
		}
		number = uint32(len(n.values))
		n.values, n.numbers[value] = append(n.values, value), number
	}
	return number
}

// copyNumber needs c.mu.
func (c *catalogue) copyNumber(data []byte) uint32 {
	if number, known := c.copies.numbers[string(data)]; known { // without converting data
		return number
	}
	c.data = append(c.data, data)
	return c.copies.number(string(data))
}

func (c *catalogue) intern(data []byte) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	number := c.copyNumber(data)
	return c.data[number]
}

// holdings are the number of a copy by the number of its key.
type holdings map[uint32]uint32

func (c *catalogue) apply(h holdings, items []transport.Item) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, item := range items {
		if item.JSON == nil {
			delete(h, c.keys.number(item.Key))
		} else {
			h[c.keys.number(item.Key)] = c.copyNumber(item.JSON)
		}
	}
}

func (c *catalogue) resolve(h holdings) map[types.NamespacedName][]byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	objects := make(map[types.NamespacedName][]byte, len(h))
	for key, number := range h {
		objects[c.keys.values[key]] = c.data[number]
	}
	return objects
}

// replica is a node's copy of what one watch selects.
type replica struct {
	watch
	fleet *edgeFleet
	index int           // of the node
	news  chan struct{} // has a value after an update

	mu       sync.Mutex
	held     holdings
	syncedAt time.Time
	latest   arrival // the last change since the first sync
}

// Update implements transport.Sink.
func (r *replica) Update(update transport.Update) {
	at := time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fleet.catalogue.apply(r.held, update.Items)
	if !r.syncedAt.IsZero() {
		for _, item := range update.Items {
			r.latest = arrival{at, gjson.GetBytes(item.JSON, "metadata.resourceVersion").Str}
			r.fleet.deliver(r.index, r.latest)
		}
	}
	if update.Synced {
		r.syncedAt = at
	}
	select {
	case r.news <- struct{}{}:
	default:
	}
}

// Failed implements transport.Sink.
func (r *replica) Failed(err error) {
	if !transport.Transient(err) {
		r.fleet.fail(fmt.Errorf("the proxy refused %s its %s: %w", nodeName(r.index), r.resource, err))
	}
}

// awaitSyncAfter returns the time of a sync that is later than t.
func (r *replica) awaitSyncAfter(ctx context.Context, t time.Time) (time.Time, error) {
	return r.awaitEvent(ctx, func() (time.Time, bool) { return r.syncedAt, r.syncedAt.After(t) })
}

// awaitVersion returns when a change came. No other may follow it meanwhile.
func (r *replica) awaitVersion(ctx context.Context, version string) (time.Time, error) {
	return r.awaitEvent(ctx, func() (time.Time, bool) { return r.latest.at, r.latest.version == version })
}

func (r *replica) awaitEvent(ctx context.Context, event func() (at time.Time, happened bool)) (time.Time, error) {
	for {
		r.mu.Lock()
		at, happened := event()
		r.mu.Unlock()
		if happened {
			return at, nil
		}
		if err := await(ctx, r.news); err != nil {
			return at, fmt.Errorf("%s waits for its %s: %w", nodeName(r.index), r.resource, err)
		}
	}
}
