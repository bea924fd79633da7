package transport

import (
	"context"
	"errors"
	"time"

	"github.com/gorilla/websocket"
)

// connection is the state that lasts as long as one websocket.
type connection struct {
	client *Client
	link   *link
	gate   *callGate

	// Only the goroutine that reads the link uses these.
	batch incomingBatch
	last  endedBatch

	// Guarded by client.mu.
	streams    map[uint64]*Subscription
	lastStream uint64
	calls      map[uint64]*call
	lastCall   uint64
	slots      slots
	slotUses   [1 + slotCount]slotUse
}

// attach makes a link the client's own, and resumes every subscription on it.
func (c *Client) attach(l *link, t terms) *connection {
	l.agree(t, maxMessageUp)
	if t.pipes && c.opts.Pipe != nil {
		l.pipes = newPipes(l, true, c.opts.Pipe)
	}
	l.maxQueued += maxCalls * MaxRequestBody // the gate bounds those, and they must not end the link
	limits := t.limits.withDefaults()
	conn := &connection{
		client: c, link: l, gate: newCallGate(limits.RequestsPerSecond),
		streams: map[uint64]*Subscription{}, calls: map[uint64]*call{},
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.conn, c.limits = conn, limits
	c.sendReport()
	batches := map[caller][]byte{}
	for s := range c.subscriptions {
		if s.refused {
			continue
		}
		subscribe := conn.openStream(s)
		batches[s.lane] = append(batches[s.lane], subscribe...)
		if len(batches[s.lane]) >= batchSize {
			l.sendInOrder(s.lane, batches[s.lane])
			delete(batches, s.lane)
		}
	}
	for who, records := range batches {
		l.sendInOrder(who, records)
	}
	return conn
}

func (c *Client) detach(conn *connection) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.conn = nil
	for _, s := range conn.streams {
		s.stream = 0
	}
}

func (conn *connection) keepAlive(ctx context.Context) {
	timer := time.NewTimer(pingAfter)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			conn.link.close(websocket.CloseNormalClosure, errors.New("the agent is stopping"))
			return
		case <-conn.link.done:
			return
		case <-timer.C:
		}
		untilPing := pingAfter - time.Since(conn.link.quietSince())
		if untilPing <= 0 {
			conn.link.send(record(recPing, nil))
			untilPing = pingAfter
		}
		timer.Reset(untilPing)
	}
}

func (conn *connection) handle(t recordType, body *scanner) error {
	switch t {
	case recPing:
		conn.link.send(record(recPong, nil))
	case recPipe:
		return conn.link.pipes.handle(body)
	case recBegin:
		return conn.handleBegin(body)
	case recPut, recPatch, recDelete, recHold:
		return conn.handleChange(t, body)
	case recBorrow:
		return conn.handleBorrow(body)
	case recAgain:
		return conn.handleAgain(body)
	case recCommit, recSynced:
		return conn.handleCommit(t, body)
	case recSummary:
		return conn.handleSummary(body)
	case recEnd:
		return conn.handleEnd(body)
	case recResponse:
		return conn.handleResponse(body)
	case recSettings:
		if settings := body.bytes(); !body.failed {
			conn.client.opts.Settings(settings)
		}
		return body.err("settings")
	}
	return nil
}
