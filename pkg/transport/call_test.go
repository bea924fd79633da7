package transport

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
)

func echo(_ context.Context, r Request) Response {
	return Response{Code: http.StatusOK, Header: http.Header{"Echo": {r.Method, r.URI, r.Token, r.Header.Get("Accept")}}, Body: r.Body}
}

func TestConcurrentCallsGetTheirOwnAnswers(t *testing.T) {
	h := newFakeHandler()
	h.forward = echo
	c := newTestServer(t, h, Limits{RequestsPerSecond: 10_000}).connect(t, "n")
	var callers sync.WaitGroup
	for i := range 2 * maxCalls {
		callers.Go(func() {
			for _, size := range []int{0, 500, 510, slotSize - 40, 30_000} {
				request := Request{"PUT", fmt.Sprint("/", i%7), "token", http.Header{"Accept": {"json"}}, []byte(randomText(size))}
				got, err := c.Do(t.Context(), request)
				if want := echo(t.Context(), request); err != nil || fmt.Sprint(got.Header) != fmt.Sprint(want.Header) || !bytes.Equal(got.Body, want.Body) {
					t.Errorf("caller %d got %v, %v for %d bytes", i, got.Header, err, size)
				}
			}
		})
	}
	callers.Wait()
}

func TestRepeatedCallsTravelAsDeltas(t *testing.T) {
	h, lease := newFakeHandler(), randomText(600)
	h.forward = echo
	c := newTestServer(t, h, Limits{}).connect(t, "n")
	var cost int64
	for i := range 5 {
		before := c.bytes.Load()
		if _, err := c.Do(t.Context(), Request{Method: "PUT", URI: "/lease", Body: fmt.Append(nil, lease, i)}); err != nil {
			t.Fatal(err)
		}
		cost = c.bytes.Load() - before
	}
	if cost > 120 {
		t.Errorf("renewing a lease of 600 bytes cost %d bytes", cost)
	}
}

func TestCallsEndWithTheirCallerOrTheLink(t *testing.T) {
	h, arrived, ended := newFakeHandler(), make(chan bool), make(chan bool)
	var calls atomic.Int64
	h.forward = func(ctx context.Context, r Request) Response {
		calls.Add(1)
		if r.URI == "/hang" {
			arrived <- true
			<-ctx.Done()
			ended <- true
		}
		return echo(ctx, r)
	}
	c := newTestServer(t, h, Limits{}).connect(t, "n")
	hang := func(ctx context.Context, interrupt func()) error {
		failed := make(chan error)
		go func() {
			_, err := c.Do(ctx, Request{Method: "POST", URI: "/hang"})
			failed <- err
		}()
		<-arrived
		interrupt()
		<-ended
		return <-failed
	}

	ctx, cancel := context.WithCancel(t.Context())
	if err := hang(ctx, cancel); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled call gave %v", err)
	}
	if err := hang(t.Context(), func() { c.cut(t) }); !errors.Is(err, ErrUnknownOutcome) {
		t.Errorf("a call whose link broke gave %v", err)
	}
	if _, err := c.Do(t.Context(), Request{Method: "POST", URI: "/"}); !errors.Is(err, ErrOffline) {
		t.Errorf("a call without a link gave %v", err)
	}
	c.offline.Store(false)
	c.awaitLink(t, true)
	if _, err := c.Do(t.Context(), Request{Method: "GET", URI: "/"}); err != nil || calls.Load() != 3 {
		t.Errorf("got %v after %d calls; none may be replayed", err, calls.Load())
	}
	if got, _ := c.Do(t.Context(), Request{Method: "PUT", URI: "/", Body: make([]byte, MaxRequestBody+1)}); got.Code != http.StatusRequestEntityTooLarge {
		t.Errorf("an oversized body got %d", got.Code)
	}
}

func TestAResponseIsADeltaAgainstTheCallersCopy(t *testing.T) {
	h, content := newFakeHandler(), randomText(8000)
	h.set("a", testObject("a", content, 1, false))
	written := testObject("a", content+"!", 2, false)
	h.forward = func(context.Context, Request) Response {
		h.set("a", testObject("a", "the stream moves on", 3, false))
		return Response{Code: http.StatusOK, Body: written.data}
	}
	s := newTestServer(t, h, Limits{})
	c, sink := s.connect(t, "n"), &recordingSink{}
	c.Subscribe(SubscribeOptions{Query: testQuery, Sink: sink})
	for _, token := range []string{"", "", "another caller's", ""} {
		cheap := token == ""
		h.set("a", testObject("a", content, 1, false))
		eventually(t, func() error { return sink.matches(h, 1) })
		s.confirm(t, "n")
		before := c.bytes.Load()
		got, err := c.Do(t.Context(), Request{Method: "PATCH", URI: "/api/v1/namespaces/ns/things/a/status", Token: token})
		if cost := c.bytes.Load() - before; err != nil || !bytes.Equal(got.Body, written.data) || cheap != (cost < 500) {
			t.Errorf("with the token %q the response cost %d bytes, and was %.60s, %v", token, cost, got.Body, err)
		}
	}
}
