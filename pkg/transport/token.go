package transport

// Renew gives a running subscription a newer token of the same user, without
// interrupting it. A proxy of an earlier release goes on with the first.
func (s *Subscription) Renew(token string) {
	s.client.mu.Lock()
	defer s.client.mu.Unlock()
	s.token = token
	if conn := s.client.conn; conn != nil && s.stream != 0 {
		conn.link.sendInOrder(s.lane, record(recToken, fields{}.uint(s.stream).string(token)))
	}
}

// streamToken is the bearer token of a stream. session.mu guards it.
type streamToken struct {
	newest  string
	changed func()
	// due says that changed has yet to be called for newest, and calling that a goroutine does so.
	due, calling bool
}

// Token returns the caller's newest bearer token. Without one the caller is the node.
func (s *Stream) Token() string {
	if s.token == nil {
		return ""
	}
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	return s.token.newest
}

// OnToken has changed called whenever Token has changed, also if it has already.
// The calls come one at a time, and may block for as long as the stream lives.
func (s *Stream) OnToken(changed func()) {
	if s.token == nil {
		return
	}
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	s.token.changed = changed
	s.announceToken()
}

func (s *Stream) announceToken() {
	t, mu := s.token, &s.session.mu
	if !t.due || t.calling || t.changed == nil {
		return
	}
	t.calling = true
	s.session.server.goroutines.Go(func() {
		mu.Lock()
		defer mu.Unlock()
		for t.due {
			t.due = false
			changed := t.changed
			mu.Unlock()
			changed()
			mu.Lock()
		}
		t.calling = false
	})
}

// handleToken counts as a subscribe, since it costs as many reviews. If it is over
// that limit the stream keeps its token, and ends when that is refused.
func (s *Session) handleToken(body *scanner) error {
	id, token := body.uint(), body.string()
	if err := body.err("token"); err != nil {
		return err
	}
	if token == "" || len(token) > maxSubscribe {
		return malformed("a token is empty, or longer than %d bytes", maxSubscribe)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	stream := s.streams[id]
	if stream != nil && stream.token != nil && allow(s.state.subscribes, stream.caller) {
		stream.token.newest, stream.token.due = token, true
		stream.announceToken()
	}
	return nil
}
