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

// goldenFile is a conversation in version 1 of the protocol, one message a
// line in hex, ">" from the agent and "<" from the proxy. It must never change:
// every later release has to understand it.
const goldenFile = "testdata/v1.txt"

func readGolden(t interface{ Fatal(...any) }) (directions []string, messages [][]byte) {
	text, err := os.ReadFile(goldenFile)
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(text)) {
		direction, digits, _ := strings.Cut(strings.TrimSpace(line), " ")
		message, err := hex.DecodeString(digits)
		if err != nil {
			t.Fatal(err)
		}
		directions, messages = append(directions, direction), append(messages, message)
	}
	return directions, messages
}

// runGoldenScenario does what goldenFile recorded, and returns what each end received.
// exchange delivers messages until neither end has any left.
func runGoldenScenario(p *manualPair, exchange func()) (agent, proxy []string) {
	long := strings.Repeat("0123456789", 40)
	stale := testObject("stale", "old", 1, true)
	same := testObject("same", long, 1, false)
	p.handler.set("same", same)
	p.handler.set("new", testObject("new", long, 2, true))
	p.handler.forward = func(_ context.Context, r Request) Response {
		proxy = append(proxy, fmt.Sprintf("%s %s %s %v %s", r.Method, r.URI, r.Token, r.Header, r.Body))
		return Response{http.StatusOK, http.Header{"Content-Type": {"application/json"}}, r.Body}
	}
	sink, query := &recordingSink{}, Query{testQuery.Resource, "ns", "a=b", "c=d"}
	subscription := p.client.Subscribe(SubscribeOptions{
		Query: query, Token: "token", Sink: sink, Position: Position{{SourceOf(testQuery.Resource), 300}},
		Items: []Item{{stale.key, stale.data, stale.tag()}, {same.key, same.data, same.tag()}},
	})
	p.connect()
	exchange()
	for _, s := range p.handler.openStreams() {
		proxy = append(proxy, fmt.Sprint(s.Query(), s.Token(), s.Position()))
	}
	p.handler.set("same", testObject("same", long+"!", 3, false))
	exchange()
	p.handler.set("new", Hold{"uid-new", "2030-01-01T00:00:00Z", 30}.Object(keyOf("new")))
	exchange()

	for i := range 2 {
		pending := p.conn.startCall(Request{"PUT", "/lease?x=1", "token", http.Header{"Accept": {"a"}}, fmt.Append(nil, `{"renewed":`, i, "}")})
		exchange()
		response := <-pending.response
		agent = append(agent, fmt.Sprintf("%d %v %s", response.Code, response.Header, response.Body))
	}

	for _, s := range p.handler.openStreams() {
		s.End(apierrors.NewForbidden(testQuery.Resource.GroupResource(), "", errors.New("revoked")))
	}
	exchange()
	subscription.Close()
	p.session.stop()
	items, syncs, failures := sink.state()
	for _, name := range []string{"new", "same", "stale"} {
		agent = append(agent, strings.ReplaceAll(fmt.Sprintf("%s %x", items[name].JSON, items[name].Tag), long, "LONG"))
	}
	return append(agent, fmt.Sprint(syncs, failures)), proxy
}

// Each end receives only the recorded messages, never those of today's other end.
func TestGoldenConversation(t *testing.T) {
	directions, messages := readGolden(t)
	p := newManualPair(t)
	agent, proxy := runGoldenScenario(p, func() {
		// Today's messages are only counted, to know how many recorded ones are due.
		for len(messages) > 0 {
			up, down := takeQueued(p.conn.link), append(takeQueued(p.session.link), p.pullAll()...)
			if len(up)+len(down) == 0 {
				return
			}
			for range len(up) + len(down) {
				handle := p.conn.handle
				if directions[0] == ">" {
					handle = p.session.handle
				}
				p.deliver(directions[0], messages[0], handle)
				directions, messages = directions[1:], messages[1:]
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
	_, messages := readGolden(f)
	for _, message := range messages {
		f.Add(append([]byte{frameUrgent}, message...), []byte{frameUrgent, byte(recAck), 1, 1})
		f.Add(append([]byte{frameBulkPart}, message[:1]...), append([]byte{frameBulkLast}, message[1:]...))
	}
	f.Fuzz(func(t *testing.T, first, second []byte) {
		p, old := newManualPair(t), testObject("same", "old", 1, true)
		p.handler.forward = echo
		p.handler.set("same", testObject("same", "new", 2, true))
		p.client.Subscribe(SubscribeOptions{Query: testQuery, Sink: &recordingSink{}, Items: []Item{{old.key, old.data, old.tag()}}})
		p.connect()
		p.session.link.interleaves, p.conn.link.interleaves = true, true
		p.deliverUp()
		p.deliverDown() // the proxy now awaits an inventory
		p.conn.startCall(Request{Method: "GET", URI: "/"})
		for _, r := range []receiver{{link: p.session.link, handle: p.session.handle}, {link: p.conn.link, handle: p.conn.handle}} {
			err := r.handleFrame(first)
			if err == nil {
				err = r.handleFrame(second)
			}
			if _, ok := errors.AsType[*protocolError](err); err != nil && !ok {
				t.Errorf("%v is not reported as the peer's fault", err)
			}
		}
		p.server.goroutines.Wait()
		p.pullAll()
		p.session.stop()
	})
}
