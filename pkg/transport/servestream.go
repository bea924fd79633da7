package transport

import (
	"context"
	"fmt"
	"slices"

	"github.com/gorilla/websocket"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

func (s *Session) handleSubscribe(body *scanner) error {
	size := len(body.rest)
	subscribe, err := scanSubscribe(body)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	limits, who := s.server.opts.Limits, callerOf(subscribe.token)
	switch {
	case s.streams == nil:
		return nil
	case s.streams[subscribe.stream] != nil:
		return malformed("stream %d is already in use", subscribe.stream)
	case size > maxSubscribe:
		err = apierrors.NewBadRequest(fmt.Sprintf("the selectors and token of a subscription may take %d bytes", maxSubscribe))
	case len(s.streams) >= limits.Subscriptions:
		err = s.overLimit("subscriptions", outOfSubscriptions+"%d subscriptions", limits.Subscriptions)
	case who != nodeCaller && s.tokenStreams >= shared(limits.Subscriptions):
		err = s.overLimit("subscriptions", outOfSubscriptions+"%d subscriptions for pods", shared(limits.Subscriptions))
	case !allow(s.state.subscribes, who):
		err = s.overLimit("subscribes", "subscribes more than %d times a second", limits.SubscribesPerSecond)
	}
	if err != nil {
		s.link.sendFor(laneKey{who, forStreams}, endRecord(subscribe.stream, err))
		return nil
	}

	ctx, cancel := context.WithCancel(s.ctx)
	stream := &Stream{session: s, subscribe: subscribe, caller: who, cancel: cancel}
	if who != nodeCaller {
		stream.token = &streamToken{newest: subscribe.token}
		s.tokenStreams++
	}
	s.streams[subscribe.stream] = stream
	s.server.goroutines.Go(func() {
		if err := s.server.opts.Handler.Subscribe(ctx, stream); err != nil {
			stream.End(err)
		}
	})
	return nil
}

func (s *Session) handleInventory(body *scanner) error {
	id, inv := body.uint(), scanInventory(body)
	if err := body.err("inventory"); err != nil {
		return err
	}
	stream := s.stream(id)
	if stream == nil {
		return nil // it ended while the record was on its way
	}
	defer stream.lock()()
	if stream.phase == phaseEnded {
		return nil
	}
	fitsSummary := len(inv.differs) == (stream.buckets+7)/8 && len(inv.tags) <= stream.subscribe.digest.count
	if stream.phase != phaseInventoryDue || !fitsSummary {
		return malformed("an inventory does not answer a summary")
	}
	if s.resumeBacklog()+len(inv.tags) > maxMessageUp/16 {
		return &protocolError{websocket.ClosePolicyViolation, "the node resumes more objects than it reads"}
	}
	stream.reconcile(inv)
	stream.schedule()
	return nil
}

// resumeBacklog is an upper bound on the deletions that inventories have queued. A node
// could otherwise invent objects, never read, and make the queues grow.
func (s *Session) resumeBacklog() (n int) {
	for _, stream := range s.streams {
		if stream.Resumed() && stream.phase == phaseSyncing {
			n += stream.pending()
		}
	}
	return n
}

// dueStreams are the streams with something to send. Each caller's take turns.
type dueStreams struct {
	node   []*Stream
	others map[caller][]*Stream
}

func (d *dueStreams) of(who caller) []*Stream {
	if who == nodeCaller {
		return d.node
	}
	return d.others[who]
}

func (d *dueStreams) push(stream *Stream) {
	stream.scheduled = true
	if stream.caller == nodeCaller {
		d.node = append(d.node, stream)
		return
	}
	if d.others == nil {
		d.others = map[caller][]*Stream{}
	}
	d.others[stream.caller] = append(d.others[stream.caller], stream)
}

func (d *dueStreams) pop(who caller) *Stream {
	queue := d.of(who)
	stream := queue[0]
	stream.scheduled, queue[0] = false, nil
	switch {
	case who == nodeCaller && len(queue) == 1:
		d.node = queue[:0] // keeps the capacity, so the next change allocates nothing
	case who == nodeCaller:
		d.node = queue[1:]
	case len(queue) == 1:
		delete(d.others, who)
	default:
		d.others[who] = queue[1:]
	}
	return stream
}

// pull builds a caller's next bulk message from the streams whose turn it is. Its last one has left.
func (s *Session) pull(who caller) (message []byte, more bool) {
	batches := make([]batch, 0, 4)
	s.mu.Lock()
	s.landed(who)
	for room := batchSize; room > 0 && len(s.due.of(who)) > 0; {
		stream := s.due.pop(who)
		if stream.phase == phaseSummaryDue {
			message = append(message, stream.summary...)
			stream.phase, stream.summary = phaseInventoryDue, nil
		} else if b, taken := stream.takeTurn(&room); taken {
			batches = append(batches, b)
		}
	}
	// A further pull tells that this message has left.
	more = len(s.due.of(who)) > 0 || slices.ContainsFunc(s.inFlight, func(stream *Stream) bool { return stream.carrier == who })
	s.mu.Unlock()
	for _, b := range batches {
		message = b.appendTo(message, s.server.compressor)
	}
	return message, more
}

// takeTurn takes a due stream's next batch, if it has one that may go now. It may release the session's lock meanwhile.
func (s *Stream) takeTurn(room *int) (b batch, taken bool) {
	if s.hasSiblings() && s.hasOutput() {
		s.session.mu.Unlock()
		s.catalog.mu.RLock()
		defer s.catalog.mu.RUnlock()
		s.session.mu.Lock()
	}
	if !s.hasOutput() {
		return b, false
	}
	if s.inFlight && s.carrier != s.caller { // it must not overtake the batch on which it rides
		s.waiting = true
		return b, false
	}
	nearlyEmpty := *room > batchSize-maxFrame
	if b, taken = s.takeBatch(room); !taken {
		s.waitForSibling()
		return b, false
	}
	s.takeOff(s.caller, b.transitions)
	// A rider is not to wait for the objects of other streams.
	if nearlyEmpty {
		b.takeRiders()
	}
	if b.riders != nil {
		*room = 0
	}
	if s.hasOutput() && !s.scheduled {
		s.session.due.push(s)
	}
	return b, true
}
