package transport

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"sync"
	"testing"
)

// pipedPair is a link whose ends take pipes if they are told to.
type pipedPair struct {
	server   *testServer
	client   *Client
	toAgent  chan io.ReadWriteCloser
	counters Counters
}

// newPipedPair has the proxy echo the agent's pipes.
func newPipedPair(t *testing.T, proxyTakes, agentTakes bool) *pipedPair {
	p := &pipedPair{server: newTestServer(t, newFakeHandler(), Limits{}), toAgent: make(chan io.ReadWriteCloser, 8)}
	if proxyTakes {
		p.server.opts.Pipe = func(_ *Session, pipe io.ReadWriteCloser) { _, _ = io.Copy(pipe, pipe) }
		p.server.opts.Counters = func(string) *Counters { return &p.counters }
	}
	opts := ClientOptions{Servers: []string{p.server.url()}, TLS: func() (*tls.Config, error) { return p.server.tlsAs("n"), nil }}
	if agentTakes {
		opts.Pipe = func(pipe io.ReadWriteCloser) { p.toAgent <- pipe }
	}
	p.client = must(NewClient(opts))(t)
	var running sync.WaitGroup
	running.Go(func() { p.client.Run(t.Context()) })
	t.Cleanup(running.Wait)
	eventually(t, func() error {
		if !p.client.Connected() || p.server.Session("n") == nil {
			return errors.New("the link is down")
		}
		return nil
	})
	return p
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func TestPipesNeedBothEnds(t *testing.T) {
	for _, takes := range [][2]bool{{true, false}, {false, true}} {
		p := newPipedPair(t, takes[0], takes[1])
		_, down := p.server.Session("n").OpenPipe()
		_, up := p.client.OpenPipe()
		if !errors.Is(down, ErrNoPipes) || !errors.Is(up, ErrNoPipes) {
			t.Errorf("if proxy and agent take pipes %v, they get %v and %v", takes, down, up)
		}
	}
}

func TestAPipeIsCompressedWhereThatPays(t *testing.T) {
	const size = 1 << 20
	noise := make([]byte, size)
	must(rand.Read(noise))(t)
	var text []byte
	for line := 0; len(text) < size; line++ {
		text = fmt.Appendf(text, "level=info msg=\"served a request\" path=/items/%d status=200\n", line)
	}
	for name, c := range map[string]struct {
		data        []byte
		least, most int64
	}{"noise": {noise, size, size * 101 / 100}, "text": {text[:size], 1, size / 10}} {
		p := newPipedPair(t, true, true)
		pipe := must(p.client.OpenPipe())(t)
		must(pipe.Write(c.data))(t)
		echo := make([]byte, size)
		if must(io.ReadFull(pipe, echo))(t); !bytes.Equal(echo, c.data) {
			t.Errorf("%s came back changed", name)
		}
		for _, counted := range []int64{p.counters.PipeBytesSent.Load(), p.counters.PipeBytesReceived.Load()} {
			if counted < c.least || counted > c.most {
				t.Errorf("%d bytes of %s count as %d, want %d to %d", size, name, counted, c.least, c.most)
			}
		}
	}
}

func TestAPipeEndsWithItsCloseItsSuccessorOrItsLink(t *testing.T) {
	p := newPipedPair(t, true, true)
	session := p.server.Session("n")
	open := func(text string) (near, far io.ReadWriteCloser) {
		near = must(session.OpenPipe())(t)
		must(io.WriteString(near, text))(t)
		return near, <-p.toAgent
	}
	expectEnd := func(far io.ReadWriteCloser, text string) {
		if got := must(io.ReadAll(far))(t); string(got) != text {
			t.Errorf("read %q, want %q", got, text)
		}
		if _, err := io.WriteString(far, "late"); !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("a write after %q gives %v", text, err)
		}
	}
	near, far := open("closed")
	if err := near.Close(); err != nil {
		t.Fatal(err)
	}
	expectEnd(far, "closed")
	_, replaced := open("replaced")
	_, last := open("last")
	expectEnd(replaced, "replaced")
	session.Dismiss(errors.New("the test says so"))
	expectEnd(last, "last")
}

func TestAPeerCannotMakeAPipeHoldMuch(t *testing.T) {
	l := newManualPair(t).idleLink()
	feed := func(ps *pipes, kind int, data []byte) error {
		return ps.handle(&scanner{rest: fields{}.uint(3).int(kind).bytes(data)})
	}
	unread := newPipes(l, false, func(io.ReadWriteCloser) {})
	if kind, bomb := unread.compress(make([]byte, pipeChunk+1)); feed(unread, kind, bomb) == nil {
		t.Error("a record that expands beyond a chunk was taken")
	}
	for held := 0; feed(unread, pipePlain, make([]byte, pipeChunk)) == nil; held += pipeChunk {
		if held >= maxUnread {
			t.Fatalf("the pipe holds more than %d bytes", held)
		}
	}
}

func TestPipesYieldToStateButAreNotStarved(t *testing.T) {
	const size = 70 * maxFrame
	for _, state := range []laneKey{nodeStreams, greedyCalls} {
		w, piped := newWire(t, true, maxMessageDown), laneKey{pipeCaller, forStreams}
		w.send(piped, make([]byte, size))
		w.send(state, make([]byte, size))
		if beside := w.until(state, 1) - size; beside < size/10 || beside > size/6 {
			t.Errorf("the pipes sent %d bytes beside %d of %v, want a seventh", beside, size, state)
		}
		w.until(piped, 1)
	}
}
