package transport

import (
	"bytes"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"
)

func (s *testServer) dialRaw(t *testing.T, node string, subprotocols ...string) (*websocket.Conn, int) {
	t.Helper()
	dialer := websocket.Dialer{TLSClientConfig: s.tlsAs(node), Subprotocols: subprotocols}
	ws, response, err := dialer.DialContext(t.Context(), s.url()+Path, nil)
	if response == nil {
		t.Fatal(err)
	}
	_ = response.Body.Close()
	return ws, response.StatusCode
}

func TestBadFrameClosesThatConnectionWithAReason(t *testing.T) {
	h := newFakeHandler()
	s := newTestServer(t, h, Limits{})
	bystander := subscribeAndSync(t, h, s.connect(t, "bystander"))
	urgent := func(records ...[]byte) [][]byte {
		return [][]byte{append([]byte{frameUrgent}, bytes.Join(records, nil)...)}
	}
	packed := func(records []byte) []byte { return record(recPacked, s.compressor.encoder.EncodeAll(records, nil)) }
	padding := func(size int) []byte { return packed(record(200, make([]byte, size))) }
	endless := make([][]byte, maxMessageUp/maxFrame+1)
	for i := range endless {
		endless[i] = append([]byte{frameBulkPart}, make([]byte, maxFrame)...)
	}
	subscribe := subscribeBody{stream: 1, query: testQuery}.record()

	const protocol, tooBig = websocket.CloseProtocolError, websocket.CloseMessageTooBig
	for name, c := range map[string]struct {
		frames [][]byte
		code   int
		reason string
	}{
		"empty":                 {[][]byte{{}}, protocol, "empty"},
		"unknown kind":          {[][]byte{{9, 0, 0}}, protocol, "kind"},
		"record cut short":      {urgent([]byte{byte(recPing), 5, 1}), protocol, "longer than its message"},
		"fields cut short":      {urgent(record(recSubscribe, fields{1, 0})), protocol, "subscribe"},
		"not zstd":              {urgent(record(recPacked, fields("rubbish"))), protocol, "decompress"},
		"nested":                {urgent(packed(packed(subscribe))), protocol, "nested"},
		"stream used twice":     {urgent(subscribe, subscribe), protocol, "already in use"},
		"unasked inventory":     {urgent(subscribe, record(recInventory, fields{1, 1, 1, 0})), protocol, "inventory"},
		"false ack":             {urgent(record(recAck, fields{}.int(9999))), protocol, "acknowledges"},
		"slot out of range":     {urgent(record(recRequest, fields{1, slotCount + 1, 0})), protocol, "request"},
		"large frame":           {[][]byte{make([]byte, maxFrame+2)}, tooBig, "a frame"},
		"large message":         {endless, tooBig, "a message"},
		"large when unpacked":   {urgent(padding(maxMessageUp + 1)), tooBig, "decompressed"},
		"large when added up":   {urgent(padding(maxMessageUp/2), padding(maxMessageUp/2)), tooBig, "decompressed"},
		"text instead of bytes": {nil, protocol, "binary"},
	} {
		t.Run(name, func(t *testing.T) {
			ws, _ := s.dialRaw(t, strings.ReplaceAll(name, " ", "-"), Subprotocol)
			defer func() { _ = ws.Close() }()
			if c.frames == nil {
				_ = ws.WriteMessage(websocket.TextMessage, []byte("hello"))
			}
			for _, frame := range c.frames {
				_ = ws.WriteMessage(websocket.BinaryMessage, frame) // the close below says how it went
			}
			var err error
			for _ = ws.SetReadDeadline(time.Now().Add(time.Minute)); err == nil; {
				_, _, err = ws.ReadMessage()
			}
			if closed, ok := errors.AsType[*websocket.CloseError](err); !ok || closed.Code != c.code || !strings.Contains(closed.Text, c.reason) {
				t.Errorf("got %v, want code %d and a reason with %q", err, c.code, c.reason)
			}
		})
	}

	h.set("a", testObject("a", "x", 1, true))
	eventually(t, func() error { return bystander.matches(h, 1) })
	if _, syncs, _ := bystander.state(); syncs != 1 {
		t.Errorf("the bystander synced %d times", syncs)
	}
}

func TestHandshakeRefusals(t *testing.T) {
	s := newTestServer(t, newFakeHandler(), Limits{ConnectsPerMinute: 1})
	if _, code := s.dialRaw(t, "n", "edgeproxy.v0"); code != http.StatusBadRequest {
		t.Errorf("another version got %d", code)
	}
	ws, code := s.dialRaw(t, "n", "edgeproxy.v2", Subprotocol)
	if code != http.StatusSwitchingProtocols || ws.Subprotocol() != Subprotocol {
		t.Fatalf("a newer agent that also speaks this version got %d", code)
	}
	_ = ws.Close()
	if _, code := s.dialRaw(t, "n", Subprotocol); code != http.StatusTooManyRequests {
		t.Errorf("a connect over the limit got %d", code)
	}
}

func TestUrgentFramesOvertakeAFullWindow(t *testing.T) {
	l := newManualPair(t).idleLink()
	l.enqueue(laneKey{}, make([]byte, 1<<20), false)
	sent := 0
	for frame := l.nextFrame(nil); frame != nil; frame = l.nextFrame(nil) {
		sent += len(frame) - 1
	}
	if sent < minWindow || sent > minWindow+maxFrame {
		t.Errorf("%d bytes left without an acknowledgement", sent)
	}
	l.writing = true
	l.send(record(recPing, nil))
	if frame := l.nextFrame(nil); !bytes.Equal(frame, []byte{frameUrgent, byte(recPing), 0}) {
		t.Errorf("the next frame is %x", frame)
	}
}

// The window must fill a fast link, and keep a slow one's queue short.
func TestWindowFollowsTheLink(t *testing.T) {
	for _, c := range []struct {
		bytesPerSecond int
		roundTrip      time.Duration
	}{{8_000, 600 * time.Millisecond}, {125_000, 100 * time.Millisecond}, {10_000_000, 50 * time.Millisecond}} {
		var w window
		start := time.Unix(1000, 0)
		now, wireFree, longestQueue, delivered := start, start, time.Duration(0), 0
		var acks []time.Time
		for now.Sub(start) < time.Minute {
			for w.open() {
				w.sent(maxFrame, now)
				if wireFree.Before(now) {
					wireFree = now
				}
				wireFree = wireFree.Add(time.Duration(maxFrame) * time.Second / time.Duration(c.bytesPerSecond))
				acks, longestQueue = append(acks, wireFree.Add(c.roundTrip)), max(longestQueue, wireFree.Sub(now))
			}
			now, acks, delivered = acks[0], acks[1:], delivered+maxFrame
			w.acknowledged(maxFrame, now)
		}
		if use := float64(delivered) / 60 / float64(c.bytesPerSecond); use < 0.9 || longestQueue > 3500*time.Millisecond {
			t.Errorf("%+v: %.0f%% used, with a queue of up to %v", c, 100*use, longestQueue)
		}
	}
}

func TestRetriesStartSoonAndStayBounded(t *testing.T) {
	for range 100 {
		if first, late := retryDelay(1, maxEarlyRetry), retryDelay(1000, maxEarlyRetry); first >= time.Second || late > 10*time.Second || late < time.Second {
			t.Fatalf("the first wait is %v and a late one %v", first, late)
		}
	}
}

func TestRetryCeilingDoublesUpToItsLimit(t *testing.T) {
	for i, milliseconds := range []int{800, 1600, 3200, 6400, 12_800, 25_600, 30_000, 30_000} {
		ceiling := time.Duration(milliseconds) * time.Millisecond
		for range 100 {
			if delay := retryDelay(i+1, maxLateRetry); delay < ceiling/4 || delay > ceiling {
				t.Fatalf("after %d failures the wait is %v, want %v to %v", i+1, delay, ceiling/4, ceiling)
			}
		}
	}
}
