package transport

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"
)

// pair joins a Session to a Client without a socket, so that a test decides when
// each message moves and which are lost.
type pair struct {
	t       fataler
	origin  *origin
	server  *Server
	client  *Client
	session *Session
	conn    *connection
	// transcript has every message, if it is not nil.
	transcript *[]string
}

func newPair(t fataler) *pair {
	p := &pair{t: t, origin: newOrigin()}
	shared, err := clientPacker()
	if err != nil {
		t.Fatalf("%v", err)
	}
	p.server = &Server{opts: ServerOptions{Handler: p.origin, Limits: Limits{8, 8, 8, 1000}, Refused: func(string, string) {}}, packer: shared, nodes: map[string]*peer{}}
	p.client = &Client{log: slog.New(slog.DiscardHandler), packer: shared, subscriptions: map[*Subscription]bool{}}
	return p
}

// idleLink never starts a writer.
func (p *pair) idleLink() *link {
	l := newLink(nil, p.client.packer, &crew{}, 0)
	l.writing = true
	return l
}

func (p *pair) connect() {
	peer := newPeer(p.server.opts.Limits)
	if p.session != nil {
		peer.earlier = p.session.stop()
		p.client.detach(p.conn)
	}
	p.session = newSession(p.server, peer, "n", nil)
	p.session.link.writing = true
	p.conn = p.client.attach(p.idleLink())
}

func (p *pair) deliver(arrow string, message []byte, handle func(recordType, *scanner) error) {
	if p.transcript != nil {
		*p.transcript = append(*p.transcript, fmt.Sprintf("%s %x", arrow, message))
	}
	if err := p.client.packer.unpack(message, handle); err != nil {
		p.t.Fatalf("%s %x: %v", arrow, message, err)
	}
	p.server.work.Wait()
}

func queued(l *link) (messages [][]byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	messages, l.urgent, l.bulk, l.queued = slices.Concat(l.urgent, l.bulk), nil, nil, 0
	return messages
}

func (p *pair) up() (moved bool) {
	for _, message := range queued(p.conn.link) {
		p.deliver(">", message, p.session.handle)
		moved = true
	}
	return moved
}

func (p *pair) down() (moved bool) {
	messages := queued(p.session.link)
	if message, _ := p.session.pull(); message != nil {
		messages = append(messages, message)
	}
	for _, message := range messages {
		p.deliver("<", message, p.conn.handle)
	}
	return len(messages) > 0
}

func (p *pair) settle() {
	for moved := true; moved; {
		moved = p.up()
		moved = p.down() || moved
	}
}

// Whatever the order of changes, messages, losses and reconnects, the node ends
// up with the right objects, and sees no deletion of one that stayed.
func TestAnyInterleavingConverges(t *testing.T) {
	names := rapid.SampledFrom([]string{"a", "b", "c", "d", "e", "f"})
	contents := rapid.SampledFrom([]string{"x", strings.Repeat("long ", 300) + "1", strings.Repeat("long ", 300) + "2"})
	rapid.Check(t, func(t *rapid.T) {
		p, held, version := newPair(t), &copyOf{}, 0
		p.origin.set("stays", thing("stays", "x", 0, false))
		p.client.Subscribe(SubscribeOptions{Query: things, Sink: held})
		p.connect()
		p.settle()
		t.Repeat(map[string]func(*rapid.T){
			"set": func(t *rapid.T) {
				version++
				name := names.Draw(t, "name")
				p.origin.set(name, thing(name, contents.Draw(t, "content"), version, name < "c"))
			},
			"hold": func(t *rapid.T) {
				name := rapid.SampledFrom([]string{"a", "f", "stays"}).Draw(t, "name")
				p.origin.set(name, Hold{UID: "uid-" + types.UID(name)}.Object(keyOf(name)))
			},
			"delete":    func(t *rapid.T) { p.origin.set(names.Draw(t, "name"), nil) },
			"up":        func(*rapid.T) { p.up() },
			"down":      func(*rapid.T) { p.down() },
			"reconnect": func(*rapid.T) { p.connect() },
			"lose": func(*rapid.T) {
				p.session.pull()
				p.connect()
			},
			"": func(t *rapid.T) {
				if items, _, _ := held.state(); items["stays"].JSON == nil {
					t.Fatal("an object that stayed was deleted")
				}
			},
		})
		for name, o := range p.origin.objects {
			if o.hold {
				p.origin.set(name, thing(name, "mended", version+1, false))
			}
		}
		p.settle()
		if err := held.matches(p.origin, 1); err != nil {
			t.Fatal(err)
		}
		p.session.stop()
	})
}
