package store

import (
	"net/http"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/agent/responses"
	"edgeproxy.io/edgeproxy/internal/agent/retention"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// Updates of collections and local clients' writes are news of objects. No cached
// response may take its owner back behind news that it has had, and no news may
// leave a living pod without an answer for longer than it takes to fetch one.

// supersedeResponses applies an update, which the collection has yet to take, to
// the cached responses and to the gets that are under way.
func (c *Collection) supersedeResponses(u transport.Update) {
	if !c.complete && !u.Synced {
		return // half a collection answers nothing
	}
	cache, resource := c.store.responses, c.key.Query.Resource
	updated := sync.OnceValue(func() map[types.NamespacedName]transport.Item {
		items := make(map[types.NamespacedName]transport.Item, len(u.Items))
		for _, item := range u.Items {
			items[item.Key] = item
		}
		return items
	})
	for key := range cache.Keys(resource.GroupResource()) {
		if key.IsList() {
			continue
		}
		item, changed := updated()[key.Object]
		if !changed && !u.Synced {
			continue
		}
		removed := changed && item.JSON == nil
		_, had := c.upstream(key.Object)
		// The end of a sync is newer than every response that the collection can answer.
		superseded := changed || had || c.covers(key.Object)
		own := key.Owner == c.key.Owner && key.Resource == resource
		response, _ := cache.Response(key)
		switch {
		// An object leaves other collections also when it stops matching a selector.
		case removed && (c.covers(key.Object) || c.isOwnPods()):
			c.store.gone(key)
		case own && superseded && key.IsObject():
			cache.Outdate(key)
		case removed, changed && response.Code == http.StatusNotFound:
			cache.Doubt(key)
		}
	}
}

// gone records that the object of a get was deleted.
func (s *Store) gone(key responses.Key) {
	notFound := transport.ErrorResponse(apierrors.NewNotFound(key.Resource.GroupResource(), key.Object.Name))
	if !s.responses.Replace(key, s.responses.Now(), notFound) {
		s.responses.Outdate(key)
	}
}

// Write is a client's write that is under way.
type Write struct {
	store    *Store
	owner    string
	resource schema.GroupVersionResource
	began    responses.Moment
}

// BeginWrite must come before the request is sent; see BeginRead.
func (s *Store) BeginWrite(caller Caller, resource schema.GroupVersionResource) Write {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Write{s, caller.Owner, resource, s.responses.Now()}
}

// Outcome is what a client was told of its write.
type Outcome uint8

const (
	// Unknown means that the write may or may not have been carried out.
	Unknown Outcome = iota
	// Stored means that the response is the object as it is now.
	Stored
	// Changed means that the response is something else, such as a Scale.
	Changed
	// Deleted means that the object has gone, or is about to.
	Deleted
)

// End records the outcome of a write that was not refused. An object without a
// name stands for any in its namespace.
func (w Write) End(object types.NamespacedName, outcome Outcome, response transport.Response) {
	s := w.store
	s.mu.Lock()
	defer s.mu.Unlock()
	needs := sync.OnceValue(s.needs)
	response.Code = http.StatusOK // it may be 201
	for key := range s.responses.Keys(w.resource.GroupResource()) {
		inNamespace := key.Object.Namespace == object.Namespace || key.IsList() && key.Object.Namespace == ""
		isTarget := key.Object == object && !key.IsList()
		if !isTarget && (!inNamespace || !key.IsList() && object.Name != "") {
			continue
		}
		own := key.Owner == w.owner
		_, cached := s.responses.Response(key)
		// Another owner's copy of a Secret or ConfigMap is never passed on: this one may
		// have lost its access by now.
		usable := isTarget && outcome == Stored && key.Resource == w.resource && key.IsObject() &&
			(own || !retention.Confidential(key.Resource))
		switch {
		// A lease changes too often for a flash disk, and is of no use without a link.
		case w.resource.Resource == "leases" && isTarget:
			s.responses.Delete(key)
		case usable && s.responses.Replace(key, w.began, response):
		case cached && !s.responses.Needed(key, needs()):
			s.responses.Outdate(key)
		case isTarget && (outcome == Deleted || own && outcome != Unknown):
			s.responses.Outdate(key)
		default:
			s.responses.Doubt(key)
		}
	}
}
