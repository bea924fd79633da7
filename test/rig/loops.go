package rig

import (
	"context"
	"io"
	"maps"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"
)

// maxLoopRequests bounds Loops that nobody stops.
const maxLoopRequests = 200_000

// Loops repeat GETs without a pause, as a careless pod does.
type Loops struct {
	// Stop ends the loops and waits for them. The end of the test does too.
	Stop func()

	mu    sync.Mutex
	codes map[int]int
}

// Loop starts so many loops. path is given the number of each request, from 1 on.
func (c *Clients) Loop(t testing.TB, loops int, path func(n int64) string) *Loops {
	t.Helper()
	client := Must(rest.HTTPClientFor(c.Config))(t)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	l := &Loops{codes: map[int]int{}, Stop: func() { cancel(); running.Wait() }}
	t.Cleanup(l.Stop)
	var sent atomic.Int64
	for range loops {
		running.Go(func() {
			for n := sent.Add(1); n <= maxLoopRequests && ctx.Err() == nil; n = sent.Add(1) {
				if code := codeOf(ctx, client, c.Config.Host+path(n)); ctx.Err() == nil {
					l.mu.Lock()
					l.codes[code]++
					l.mu.Unlock()
				}
			}
		})
	}
	return l
}

func codeOf(ctx context.Context, client *http.Client, url string) int {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0
	}
	response, err := client.Do(request)
	if err != nil {
		return 0
	}
	defer func() { _ = response.Body.Close() }()
	if _, err := io.Copy(io.Discard, response.Body); err != nil {
		return 0
	}
	return response.StatusCode
}

// Codes counts the answers so far by status code, and under 0 the requests that got none.
func (l *Loops) Codes() map[int]int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.codes)
}
