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
type Gate struct{ places chan struct{} }

// NewGate returns a Gate for so many heavy bodies at a time.
func NewGate(places int) *Gate { return &Gate{make(chan struct{}, places)} }

// Enter waits for a place if the body is heavy. Call it before CheckBody, and call
// leave, once or more, when what was decoded is dropped.
func (g *Gate) Enter(ctx context.Context, header http.Header, body []byte) (leave func(), err error) {
	if len(body) == 0 || !inputlimit.Exceeded(measure(inputlimit.Light(), MediaType(header), body)) {
		return func() {}, nil
	}
	select {
	case g.places <- struct{}{}:
		return sync.OnceFunc(func() { <-g.places }), nil
	case <-ctx.Done():
		return nil, apierrors.NewTooManyRequests("too many large bodies wait to be read", 1)
	}
}
