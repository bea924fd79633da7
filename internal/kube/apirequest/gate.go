package apirequest

import (
	"context"
	"net/http"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"edgeproxy.io/edgeproxy/internal/inputlimit"
)

// Gate bounds how many heavy bodies are decoded at once. One that is within the
// limits can still take 150 MiB, so a few dozen together would exhaust a machine.
// One sender has one place at most, and waits in line for it with one body.
type Gate struct {
	places chan struct{}

	mu      sync.Mutex
	senders map[string]chan struct{} // those in line or in a place; closed as they leave
}

// NewGate returns a Gate for so many heavy bodies at a time.
func NewGate(places int) *Gate {
	return &Gate{places: make(chan struct{}, places), senders: map[string]chan struct{}{}}
}

// Enter waits for a place if the body is heavy. Call it before CheckBody, and call
// leave, once or more, when what was decoded is dropped.
func (g *Gate) Enter(ctx context.Context, sender string, header http.Header, body []byte) (leave func(), err error) {
	if len(body) == 0 || !inputlimit.Exceeded(measure(inputlimit.Light(), MediaType(header), body)) {
		return func() {}, nil
	}
	for earlier := g.join(sender); earlier != nil; earlier = g.join(sender) {
		select {
		case <-earlier:
		case <-ctx.Done():
			return nil, errGateFull()
		}
	}
	select {
	case g.places <- struct{}{}:
		return sync.OnceFunc(func() { <-g.places; g.part(sender) }), nil
	case <-ctx.Done():
		g.part(sender)
		return nil, errGateFull()
	}
}

func errGateFull() error {
	return apierrors.NewTooManyRequests("too many large bodies wait to be read", 1)
}

// join puts a sender in line and returns nil, or returns what closes when its earlier body has left.
func (g *Gate) join(sender string) (earlier <-chan struct{}) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if left, ok := g.senders[sender]; ok {
		return left
	}
	g.senders[sender] = make(chan struct{})
	return nil
}

func (g *Gate) part(sender string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	close(g.senders[sender])
	delete(g.senders, sender)
}
