package transport

// The agent's side of sibling.go. The lender may have been closed, or have moved on, while
// a record was on its way. The borrower then resumes, and so learns what it has missed.

// lent is the items of one stream by fingerprint. An ambiguous one has no JSON.
type lent map[fingerprint]Item

func (m mirror) lent() lent {
	items := make(lent, len(m))
	for id, item := range m {
		f := fingerprintOf(id, item.Tag)
		if _, ambiguous := items[f]; ambiguous {
			item = Item{}
		}
		items[f] = item
	}
	return items
}

func (conn *connection) handleBorrow(body *scanner) error {
	from, count := body.uint(), body.count(len(fingerprint{}))
	if !conn.batch.open || body.failed {
		return malformed("a borrow record is cut short, or stands outside a batch")
	}
	conn.client.mu.Lock()
	defer conn.client.mu.Unlock()
	b, s := &conn.batch, conn.streams[conn.batch.stream]
	if s == nil {
		return nil
	}
	if lender := conn.streams[from]; b.lent[from] == nil && lender != nil && lender.query.Resource == s.query.Resource {
		if b.lent == nil {
			b.lent = map[uint64]lent{}
		}
		b.lent[from] = lender.mirror.lent()
	}
	for range count {
		item := b.lent[from][fingerprint(body.take(len(fingerprint{})))]
		if item.JSON == nil {
			s.resumeAlone()
			return nil
		}
		b.items = append(b.items, item)
	}
	return nil
}

// handleAgain gives another stream the batch that has just ended.
func (conn *connection) handleAgain(body *scanner) error {
	stream := body.uint()
	if conn.batch.open || body.failed {
		return malformed("an again record is cut short, or stands inside a batch")
	}
	conn.client.mu.Lock()
	s, last := conn.streams[stream], conn.last
	if s != nil && (last.update == nil || last.resource != s.query.Resource) {
		s.resumeAlone()
		s = nil
	}
	if s == nil {
		conn.client.mu.Unlock()
		return nil
	}
	update := last.update.clone()
	s.mirror.apply(update.Items)
	s.position = update.Position
	conn.client.mu.Unlock()
	s.sink.Update(update)
	return nil
}

// resumeAlone opens a new stream that has no siblings, so that it cannot fail like this again.
func (s *Subscription) resumeAlone() {
	s.unsubscribe()
	s.alone = true
	s.open()
	s.alone = false
}
