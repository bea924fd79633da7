package transport

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/gorilla/websocket"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// Update is a step of a subscription towards what the proxy has.
type Update struct {
	Items []Item
	// Position is to be stored with the items.
	Position Position
	// Synced means that the copy is now complete. It is set once each time the
	// subscription starts or resumes, together with Kind.
	Synced bool
	Kind   string
	// Deleted has the versions of the deletions in Items, as far as they are known.
	Deleted map[types.NamespacedName]uint64
	// Partial means that the copy is between two states of the view, until a later update.
	Partial bool
	// Reached, unless 0, is a version of the resource up to which the copy has every
	// change. It comes with Synced and after Stream.Announce, but not from an earlier release.
	Reached uint64
}

func (u Update) clone() Update {
	u.Items, u.Deleted = slices.Clone(u.Items), maps.Clone(u.Deleted)
	return u
}

// Sink receives a subscription's updates. Calls come one at a time for the whole
// client, which reads nothing from its link meanwhile.
type Sink interface {
	Update(Update)
	// Failed gives the proxy's reason for ending the subscription. If the error
	// is Transient the client tries again by itself. Otherwise it waits for Retry.
	Failed(error)
}

// SubscribeOptions describe a subscription.
type SubscribeOptions struct {
	Query Query
	// Token is the caller's bearer token. Without one the caller is the node.
	Token string
	Sink  Sink
	// Items and Position are the copy that the node has from earlier, if any.
	Items    []Item
	Position Position
}

// Subscription keeps a copy of the objects that a query selects, across any
// number of connections.
type Subscription struct {
	client *Client
	query  Query
	sink   Sink

	// Guarded by client.mu.
	token    string
	mirror   mirror
	position Position
	stream   uint64 // on the present connection, or 0
	lane     caller // whose lane has the records of stream, which must stay in order
	answered bool   // the proxy has sent a batch on stream
	refused  bool   // the proxy ended it for good, and only Retry starts it again
	alone    bool   // see resumeAlone
	failures int    // transient ones since the last sync
	retry    *time.Timer
}

// Subscribe starts a subscription. It does not wait for the link.
func (c *Client) Subscribe(opts SubscribeOptions) *Subscription {
	s := &Subscription{client: c, query: opts.Query, sink: opts.Sink, token: opts.Token, mirror: mirror{}, position: opts.Position}
	s.mirror.apply(opts.Items)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.subscriptions[s] = true
	s.open()
	return s
}

// SubscriptionLimits returns how many subscriptions the proxy allows the node, and how
// many of them may have a token. Without a link they are the last proxy's, or the defaults.
func (c *Client) SubscriptionLimits() (all, withToken int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	all = c.limits.withDefaults().Subscriptions
	return all, shared(all)
}

// Retry uses another token from now on, and starts again after a refusal.
func (s *Subscription) Retry(token string) {
	s.client.mu.Lock()
	defer s.client.mu.Unlock()
	s.token, s.refused = token, false
	s.open()
}

// Close ends the subscription. A call of its sink may still be under way.
func (s *Subscription) Close() {
	s.client.mu.Lock()
	defer s.client.mu.Unlock()
	delete(s.client.subscriptions, s)
	if s.retry != nil {
		s.retry.Stop()
	}
	s.unsubscribe()
}

func (s *Subscription) open() {
	c := s.client
	wanted := c.subscriptions[s] && !s.refused
	if wanted && c.conn != nil && s.stream == 0 {
		subscribe := c.conn.openStream(s)
		c.conn.link.sendInOrder(s.lane, subscribe)
	}
}

func (s *Subscription) unsubscribe() {
	if conn := s.client.conn; conn != nil && s.stream != 0 {
		unsubscribe := record(recUnsubscribe, fields{}.uint(s.stream))
		if s.answered { // at once, so that another caller's next Subscribe finds the room
			conn.link.send(unsubscribe)
		} else {
			conn.link.sendInOrder(s.lane, unsubscribe)
		}
		delete(conn.streams, s.stream)
	}
	s.stream = 0
}

// openStream gives a subscription a stream, and returns the record that opens it.
func (conn *connection) openStream(s *Subscription) []byte {
	conn.lastStream++
	s.stream, conn.streams[conn.lastStream] = conn.lastStream, s
	s.lane, s.answered = callerOf(s.token), false
	return subscribeBody{s.stream, s.query, s.token, s.mirror.digest(), s.position, s.alone}.record()
}

// incomingBatch is the batch between a Begin and its Commit.
type incomingBatch struct {
	open    bool
	stream  uint64
	items   []Item
	deleted map[types.NamespacedName]uint64
	lent    map[uint64]lent // by stream
	// skipped says that a record changed nothing in this copy, as it might in another.
	skipped bool
}

// endedBatch is the last batch, for Again records. It has no update if that cannot be repeated.
type endedBatch struct {
	resource schema.GroupVersionResource
	update   *Update
}

func (b *incomingBatch) add(t recordType, item Item, rest *scanner) {
	b.items = append(b.items, item)
	if t != recDelete {
		return
	}
	if version, _ := rest.optional(); version != 0 {
		if b.deleted == nil {
			b.deleted = map[types.NamespacedName]uint64{}
		}
		b.deleted[item.Key] = version
	}
}

func (conn *connection) handleBegin(body *scanner) error {
	if conn.batch.open {
		return malformed("a batch begins inside another")
	}
	conn.batch = incomingBatch{open: true, stream: body.uint()}
	return body.err("begin")
}

func (conn *connection) handleChange(t recordType, body *scanner) error {
	if !conn.batch.open {
		return malformed("a change stands outside a batch")
	}
	c := conn.client
	c.mu.Lock()
	defer c.mu.Unlock()
	s := conn.streams[conn.batch.stream]
	if s == nil {
		return nil // closed while the batch was on its way
	}
	item, changed, err := s.mirror.decode(t, body)
	if m, ok := errors.AsType[deltaMismatch](err); ok {
		// Resuming with a tag that matches nothing brings the object whole.
		c.log.Warn("asking for an object again", "resource", s.query.Resource.Resource, "cause", err)
		if old, ok := s.mirror[m.id]; ok {
			s.mirror[m.id] = Item{Key: old.Key, JSON: old.JSON}
		}
		s.unsubscribe()
		s.open()
		return nil
	}
	if changed && err == nil {
		if item.JSON != nil && c.opts.Intern != nil {
			item.JSON = c.opts.Intern(item.JSON)
		}
		conn.batch.add(t, item, body)
	} else {
		conn.batch.skipped = true
	}
	return err
}

func (conn *connection) handleCommit(t recordType, body *scanner) error {
	batch := conn.batch
	conn.batch, conn.last = incomingBatch{}, endedBatch{}
	update := Update{Items: batch.items, Deleted: batch.deleted, Position: scanPosition(body), Synced: t == recSynced}
	if update.Synced {
		update.Kind = body.string()
	}
	reached, present := body.optional()
	update.Reached, update.Partial = reached, present && reached == 0
	if !batch.open || body.failed {
		return malformed("a commit is cut short, or ends no batch")
	}
	c := conn.client
	c.mu.Lock()
	s := conn.streams[batch.stream]
	if s != nil {
		s.answered = true
		s.mirror.apply(update.Items)
		if update.Synced {
			s.failures = 0
		} else {
			update.Position = s.position.with(update.Position)
		}
		s.position = update.Position
		if !update.Synced && !update.Partial && !batch.skipped {
			conn.last = endedBatch{s.query.Resource, new(update.clone())}
		}
	}
	c.mu.Unlock()
	if s != nil {
		s.sink.Update(update)
	}
	return nil
}

func (conn *connection) handleSummary(body *scanner) error {
	stream, sums := body.uint(), make([]uint64, body.int(maxBuckets))
	for i := range sums {
		sums[i] = body.hash()
	}
	if body.failed || len(sums) == 0 {
		return malformed("a summary is cut short")
	}
	conn.client.mu.Lock()
	defer conn.client.mu.Unlock()
	if s := conn.streams[stream]; s != nil {
		conn.link.sendInOrder(s.lane, record(recInventory, s.mirror.inventory(sums).append(fields{}.uint(stream))))
	}
	return nil
}

func (conn *connection) handleEnd(body *scanner) error {
	stream, reason := body.uint(), &apierrors.StatusError{}
	if json.Unmarshal(body.bytes(), &reason.ErrStatus) != nil {
		return malformed("an end record has no status")
	}
	c := conn.client
	c.mu.Lock()
	s := conn.streams[stream]
	if s != nil {
		delete(conn.streams, stream)
		s.stream, s.refused = 0, !Transient(reason)
		if !s.refused {
			s.failures++
			s.retry = time.AfterFunc(retryDelay(s.failures, maxEarlyRetry), func() {
				c.mu.Lock()
				defer c.mu.Unlock()
				s.open()
			})
		}
	}
	c.mu.Unlock()
	if s == nil {
		return nil
	}
	s.sink.Failed(reason)
	if reason.ErrStatus.Reason == reasonLagging {
		conn.link.close(websocket.CloseGoingAway, reason)
	}
	return nil
}
