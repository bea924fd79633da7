package transport

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"
)

// manualPair joins a Session to a Client without a socket, so that a test decides when
// each message moves and which are lost.
type manualPair struct {
	t       fataler
	handler *fakeHandler
	server  *Server
	client  *Client
	session *Session
	conn    *connection
	// transcript has every message, if it is not nil.
	transcript *[]string
}

func newManualPair(t fataler) *manualPair {
	p := &manualPair{t: t, handler: newFakeHandler()}
	shared, err := clientCompressor()
	if err != nil {
		t.Fatalf("%v", err)
	}
	p.server = &Server{opts: ServerOptions{Handler: p.handler, Limits: Limits{8, 8, 8, 1000}, Refused: func(string, string) {}}, compressor: shared, nodes: map[string]*nodeState{}}
	p.client = &Client{log: slog.New(slog.DiscardHandler), compressor: shared, subscriptions: map[*Subscription]bool{}}
	return p
}

// idleLink never starts a writer.
func (p *manualPair) idleLink() *link {
	l := newLink(nil, p.client.compressor, &writerPool{}, 0)
	l.writing = true
	return l
}

func (p *manualPair) connect() {
	state := newNodeState(p.server.opts.Limits)
	if p.session != nil {
		state.resumeBases = p.session.stop()
		p.client.detach(p.conn)
	}
	p.session = newSession(p.server, state, "n", nil)
	p.session.link.writing = true
	p.conn = p.client.attach(p.idleLink(), terms{})
}

func (p *manualPair) deliver(direction string, message []byte, handle func(recordType, *scanner) error) {
	if p.transcript != nil {
		*p.transcript = append(*p.transcript, fmt.Sprintf("%s %x", direction, message))
	}
	if err := p.client.compressor.readMessage(message, handle); err != nil {
		p.t.Fatalf("%s %x: %v", direction, message, err)
	}
	p.server.goroutines.Wait()
}

func takeQueued(l *link) (messages [][]byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	messages, l.urgent, l.urgentQueued = l.urgent, nil, 0
	for _, ln := range slices.Concat(l.lanes.node.rotation, l.lanes.others.rotation) {
		messages = append(messages, ln.queue...)
	}
	l.lanes = lanes{channels: l.lanes.channels}
	return messages
}

// pullAll returns the next message of each caller's streams.
func (p *manualPair) pullAll() (messages [][]byte) {
	p.session.mu.Lock()
	callers := slices.AppendSeq([]caller{nodeCaller}, maps.Keys(p.session.due.others))
	p.session.mu.Unlock()
	for _, who := range callers {
		if message, _ := p.session.pull(who); message != nil {
			messages = append(messages, message)
		}
	}
	return messages
}

func (p *manualPair) deliverUp() (moved bool) {
	for _, message := range takeQueued(p.conn.link) {
		p.deliver(">", message, p.session.handle)
		moved = true
	}
	return moved
}

func (p *manualPair) deliverDown() (moved bool) {
	messages := append(takeQueued(p.session.link), p.pullAll()...)
	for _, message := range messages {
		p.deliver("<", message, p.conn.handle)
	}
	return len(messages) > 0
}

func (p *manualPair) settle() {
	for moved := true; moved; {
		moved = p.deliverUp()
		moved = p.deliverDown() || moved
	}
}

// Whatever the order of changes, messages, losses and reconnects, the node ends
// up with the right objects, and sees no deletion of one that stayed.
func TestAnyInterleavingConverges(t *testing.T) {
	names := rapid.SampledFrom([]string{"a", "b", "c", "d", "e", "f"})
	contents := rapid.SampledFrom([]string{"x", strings.Repeat("long ", 300) + "1", strings.Repeat("long ", 300) + "2"})
	rapid.Check(t, func(t *rapid.T) {
		p, sink, version := newManualPair(t), &recordingSink{}, 0
		p.handler.set("stays", testObject("stays", "x", 0, false))
		p.client.Subscribe(SubscribeOptions{Query: testQuery, Sink: sink})
		p.connect()
		p.settle()
		t.Repeat(map[string]func(*rapid.T){
			"set": func(t *rapid.T) {
				version++
				name := names.Draw(t, "name")
				p.handler.set(name, testObject(name, contents.Draw(t, "content"), version, name < "c"))
			},
			"hold": func(t *rapid.T) {
				name := rapid.SampledFrom([]string{"a", "f", "stays"}).Draw(t, "name")
				p.handler.set(name, Hold{UID: "uid-" + types.UID(name)}.Object(keyOf(name)))
			},
			"delete":    func(t *rapid.T) { p.handler.set(names.Draw(t, "name"), nil) },
			"up":        func(*rapid.T) { p.deliverUp() },
			"down":      func(*rapid.T) { p.deliverDown() },
			"reconnect": func(*rapid.T) { p.connect() },
			"lose": func(*rapid.T) {
				p.pullAll()
				p.connect()
			},
			"": func(t *rapid.T) {
				if items, _, _ := sink.state(); items["stays"].JSON == nil {
					t.Fatal("an object that stayed was deleted")
				}
			},
		})
		for name, o := range p.handler.objects {
			if o.isHold {
				p.handler.set(name, testObject(name, "mended", version+1, false))
			}
		}
		p.settle()
		if err := sink.matches(p.handler, 1); err != nil {
			t.Fatal(err)
		}
		p.session.stop()
	})
}
