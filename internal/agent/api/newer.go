package api

import (
	"errors"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/internal/agent/store"
)

// errUnknownFields means that an object has fields which are newer than the agent.
// Only JSON can carry those, since their numbers in protobuf are not known.
var errUnknownFields = errors.New("the object has fields that protobuf would lose")

// newerKinds are the kinds in which such fields have been seen.
type newerKinds struct{ kinds sync.Map }

func (n *newerKinds) add(kind schema.GroupVersionKind) { n.kinds.Store(kind, true) }

func (n *newerKinds) has(kind schema.GroupVersionKind) bool {
	_, ok := n.kinds.Load(kind)
	return ok
}

// watchFormat chooses the format of a watch that begins with items. A stream cannot
// change its format, so it takes JSON for any kind that has had unknown fields.
func (q *request) watchFormat(kind schema.GroupVersionKind, items []*store.Item) format {
	f := q.format.forKind(kind)
	if f.mediaType != runtime.ContentTypeProtobuf {
		return f
	}
	for _, item := range items {
		if q.newerKinds.has(kind) {
			break
		}
		if _, err := decodeTyped(kind, q.local(item)); errors.Is(err, errUnknownFields) {
			q.newerKinds.add(kind)
		}
	}
	if q.newerKinds.has(kind) {
		f.mediaType = runtime.ContentTypeJSON
	}
	return f
}

// endsForUnknownFields reports whether an event failed for unknown fields. The watch
// then ends without an error, and the client's next one gets the event in JSON.
func (w *eventWriter) endsForUnknownFields(err error) bool {
	if !errors.Is(err, errUnknownFields) {
		return false
	}
	w.newerKinds.add(w.kind)
	w.broken = true
	return true
}
