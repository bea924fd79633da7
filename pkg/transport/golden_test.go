package transport

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// goldenFile holds a conversation in version 1 of the protocol, one message a
// line in hex, ">" from the agent and "<" from the proxy. It must never change:
// every later release has to understand it.
const goldenFile = "testdata/v1.txt"

func golden(t interface{ Fatal(...any) }) (arrows []string, messages [][]byte) {
	text, err := os.ReadFile(goldenFile)
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(text)) {
		arrow, digits, _ := strings.Cut(strings.TrimSpace(line), " ")
		message, err := hex.DecodeString(digits)
		if err != nil {
			t.Fatal(err)
		}
		arrows, messages = append(arrows, arrow), append(messages, message)
	}
	return arrows, messages
}

// converse is the golden conversation. exchange moves messages until all is said.
// It returns what each end made of it.
func converse(p *pair, exchange func()) (agent, proxy []string) {
	long := strings.Repeat("0123456789", 40)
	stale := thing("stale", "old", 1, true)
	same := thing("same", long, 1, false)
	p.origin.set("same", same)
	p.origin.set("new", thing("new", long, 2, true))
	p.origin.forward = func(_ context.Context, r Request) Response {
		proxy = append(proxy, fmt.Sprintf("%s %s %s %v %s", r.Method, r.URI, r.Token, r.Header, r.Body))
		return Response{http.StatusOK, http.Header{"Content-Type": {"application/json"}}, r.Body}
	}
	held, query := &copyOf{}, Query{things.Resource, "ns", "a=b", "c=d"}
	subscription := p.client.Subscribe(SubscribeOptions{
		Query: query, Token: "token", Sink: held, Position: Position{{SourceOf(things.Resource), 300}},
		Items: []Item{{stale.key, stale.data, stale.tag()}, {same.key, same.data, same.tag()}},
	})
	p.connect()
	exchange()
	for _, s := range p.origin.open() {
		proxy = append(proxy, fmt.Sprint(s.Query(), s.Token(), s.Position()))
	}
	p.origin.set("same", thing("same", long+"!", 3, false))
	exchange()
	p.origin.set("new", Hold{"uid-new", "2030-01-01T00:00:00Z", 30}.Object(keyOf("new")))
	exchange()

	for i := range 2 {
		pending := p.conn.start(Request{"PUT", "/lease?x=1", "token", http.Header{"Accept": {"a"}}, fmt.Append(nil, `{"renewed":`, i, "}")})
		p.conn.turns <- struct{}{}
		exchange()
		response := <-pending.response
		agent = append(agent, fmt.Sprintf("%d %v %s", response.Code, response.Header, response.Body))
	}

	for _, s := range p.origin.open() {
		s.End(apierrors.NewForbidden(things.Resource.GroupResource(), "", errors.New("revoked")))
	}
	exchange()
	subscription.Close()
	p.session.stop()
	items, syncs, failures := held.state()
	for _, name := range []string{"new", "same", "stale"} {
		agent = append(agent, strings.ReplaceAll(fmt.Sprintf("%s %x", items[name].JSON, items[name].Tag), long, "LONG"))
	}
	return append(agent, fmt.Sprint(syncs, failures)), proxy
}

// Each end hears only the recorded messages, never what today's other end says.
func TestGoldenConversation(t *testing.T) {
	arrows, messages := golden(t)
	p := newPair(t)
	agent, proxy := converse(p, func() {
		// What an end says now only tells whose turn it is.
		for len(messages) > 0 {
			up, down := queued(p.conn.link), queued(p.session.link)
			if message, _ := p.session.pull(); message != nil {
				down = append(down, message)
			}
			if len(up)+len(down) == 0 {
				return
			}
			for range len(up) + len(down) {
				handle := p.conn.handle
				if arrows[0] == ">" {
					handle = p.session.handle
				}
				p.deliver(arrows[0], messages[0], handle)
				arrows, messages = arrows[1:], messages[1:]
			}
		}
	})
	if len(messages) > 0 {
		t.Errorf("%d messages were left over", len(messages))
	}
	if diff := cmp.Diff([]string{
		`200 map[Content-Type:[application/json]] {"renewed":0}`,
		`200 map[Content-Type:[application/json]] {"renewed":1}`,
		`{"content":"LONG","metadata":{"deletionGracePeriodSeconds":30,"deletionTimestamp":"2030-01-01T00:00:00Z","name":"new","uid":"uid-new","resourceVersion":"2"}} 5efef5ff28b29b18`,
		`{"content":"LONG!","metadata":{"name":"same","uid":"uid-same","resourceVersion":"3"}} 7a27d1ae46819d6`,
		` 0`,
		`1 [things is forbidden: revoked]`,
	}, agent); diff != "" {
		t.Errorf("the agent: %s", diff)
	}
	if diff := cmp.Diff([]string{
		`{/v1, Resource=things ns a=b c=d}token[{1887 300}]`,
		`PUT /lease?x=1 token map[Accept:[a]] {"renewed":0}`,
		`PUT /lease?x=1 token map[Accept:[a]] {"renewed":1}`,
	}, proxy); diff != "" {
		t.Errorf("the proxy: %s", diff)
	}
}

// FuzzFrames gives both ends two frames in the middle of a conversation. They may
// be refused, but must not crash anything.
func FuzzFrames(f *testing.F) {
	_, messages := golden(f)
	for _, message := range messages {
		f.Add(append([]byte{frameUrgent}, message...), []byte{frameUrgent, byte(recAck), 1, 1})
		f.Add(append([]byte{frameBulkPart}, message[:1]...), append([]byte{frameBulkLast}, message[1:]...))
	}
	f.Fuzz(func(t *testing.T, first, second []byte) {
		p, old := newPair(t), thing("same", "old", 1, true)
		p.origin.forward = echo
		p.origin.set("same", thing("same", "new", 2, true))
		p.client.Subscribe(SubscribeOptions{Query: things, Sink: &copyOf{}, Items: []Item{{old.key, old.data, old.tag()}}})
		p.connect()
		p.up()
		p.down() // the proxy now awaits an inventory
		p.conn.turns <- struct{}{}
		p.conn.start(Request{Method: "GET", URI: "/"})
		for _, r := range []receiver{{link: p.session.link, handle: p.session.handle}, {link: p.conn.link, handle: p.conn.handle}} {
			err := r.frame(first)
			if err == nil {
				err = r.frame(second)
			}
			if _, ok := errors.AsType[*violation](err); err != nil && !ok {
				t.Errorf("%v is not reported as the peer's fault", err)
			}
		}
		p.server.work.Wait()
		p.session.pull()
		p.session.stop()
	})
}
