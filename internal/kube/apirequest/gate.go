package apirequest

import (
	"bytes"
	"context"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
)

// heavyValues is the most values that a body may have and never wait at a Gate.
const heavyValues = 10_000

// Gate bounds how many heavy bodies are decoded at once. One that is within the
// limits can still take 150 MiB, so a few dozen together would exhaust a machine.
type Gate struct{ places chan struct{} }

// NewGate returns a Gate for so many heavy bodies at a time.
func NewGate(places int) *Gate { return &Gate{make(chan struct{}, places)} }

// Enter waits for a place if the body is heavy. Call it before CheckBody, and call
// leave once what was decoded is dropped.
func (g *Gate) Enter(ctx context.Context, header http.Header, body []byte) (leave func(), err error) {
	if !couldBeHeavy(MediaType(header), body) {
		return func() {}, nil
	}
	select {
	case g.places <- struct{}{}:
		return func() { <-g.places }, nil
	case <-ctx.Done():
		return nil, apierrors.NewTooManyRequests("too many large bodies wait to be read", 1)
	}
}

// couldBeHeavy counts each character that can start a value, in strings too.
func couldBeHeavy(mediaType string, body []byte) bool {
	if mediaType == runtime.ContentTypeProtobuf {
		return len(body) > heavyValues
	}
	indicators := ",[{"
	if isYAML(mediaType) {
		if bytes.IndexByte(body, '&') >= 0 && bytes.IndexByte(body, '*') >= 0 {
			return true
		}
		indicators += "-?:"
	}
	values := 0
	for _, indicator := range []byte(indicators) {
		values += bytes.Count(body, []byte{indicator})
	}
	return values > heavyValues
}
