// Package responses caches the answers to GETs, to serve them when the link is
// down. An answer is a 200 or a 404.
//
// An entry records that a request was made, and by which pods. It has no response
// while a collection can answer in its place, or after news has outdated the
// response. In the second case Sweep has it fetched again.
//
// Nothing here is safe for concurrent use. The store's lock guards it.
package responses

import (
	"iter"
	"maps"
	"net/http"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
	"edgeproxy.io/edgeproxy/internal/agent/limits"
	"edgeproxy.io/edgeproxy/internal/agent/retention"
	"edgeproxy.io/edgeproxy/internal/kube/apirequest"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// Get names a request: that for an object or a subresource, a list, or discovery.
// It is part of a key on disk, which an earlier release must be able to write again.
type Get struct {
	// Path ends in a query for a list with selectors.
	Path string `json:"path"`
	// Accept matters only to discovery.
	Accept string `json:"accept,omitempty"`
	// Resource and Object are unset for discovery. A list's Object has no name.
	Resource schema.GroupVersionResource `json:"resource,omitzero"`
	Object   types.NamespacedName        `json:"key,omitzero"`
}

// IsDiscovery reports whether the request is for anything but API objects.
func (g Get) IsDiscovery() bool { return g.Resource.Empty() }

// IsList reports whether the request is for a list.
func (g Get) IsList() bool { return !g.IsDiscovery() && g.Object.Name == "" }

// IsObject reports whether the request is for one object, and no subresource of it.
func (g Get) IsObject() bool {
	if g.Object.Name == "" {
		return false
	}
	info, err := apirequest.Parse(http.MethodGet, g.Path)
	return err == nil && info.Subresource == ""
}

// Key names one owner's response.
type Key struct {
	Owner string `json:"owner"`
	Get
}

// Moment orders what the cache hears: a later moment is a larger number.
type Moment uint64

type entry struct {
	response transport.Response // its Code is 0 if there is none
	readers  retention.Readers
	token    string // of the last reader; never on disk
	isObject bool   // Get.IsObject, which is slow

	// answered says that a reader got an answer. Until then the entry is only in
	// memory, for the sake of its tickets.
	answered bool
	tickets  int
	created  Moment
	// known is the moment of the latest news. A request that began earlier is overtaken.
	known Moment
	// doubted is when the response came into doubt, or 0.
	doubted Moment

	bucket string // where it is on disk, if anywhere
	bytes  int    // its part of the budget

	schedule
}

func (e *entry) hasResponse() bool { return e.response.Code != 0 }

// Cache has the last answer to each request.
type Cache struct {
	disk       disk.Writer
	node       string
	entries    map[schema.GroupResource]map[Key]*entry
	answeredOf map[string]int // counts each owner's answered entries
	now        Moment
	bytes      int
	evicted    int
}

// New returns an empty cache. node is the node's own owner.
func New(w disk.Writer, node string) *Cache {
	return &Cache{disk: w, node: node, entries: map[schema.GroupResource]map[Key]*entry{}, answeredOf: map[string]int{}}
}

// Now returns a moment that is later than all before it.
func (c *Cache) Now() Moment {
	c.now++
	return c.now
}

func (c *Cache) entry(key Key) *entry { return c.entries[key.Resource.GroupResource()][key] }

func (c *Cache) add(key Key) *entry {
	resource := key.Resource.GroupResource()
	if c.entries[resource] == nil {
		c.entries[resource] = map[Key]*entry{}
	}
	e := &entry{created: c.Now(), isObject: key.IsObject()}
	c.entries[resource][key] = e
	return e
}

func (c *Cache) all() iter.Seq2[Key, *entry] {
	return func(yield func(Key, *entry) bool) {
		for _, entries := range c.entries {
			for key, e := range entries {
				if !yield(key, e) {
					return
				}
			}
		}
	}
}

// Keys yields the keys of a resource's entries, those of requests under way included.
func (c *Cache) Keys(resource schema.GroupResource) iter.Seq[Key] {
	return maps.Keys(c.entries[resource])
}

// Response returns a cached response. The caller must not change it.
func (c *Cache) Response(key Key) (transport.Response, bool) {
	if e := c.entry(key); e != nil {
		return e.response, e.hasResponse()
	}
	return transport.Response{}, false
}

// Ticket stands for a request that is under way. What the cache hears meanwhile
// may be newer than the response, although it arrives first.
type Ticket struct {
	Key   Key
	entry *entry
	began Moment
}

// Begin must come before the request is sent, and be followed by End.
func (c *Cache) Begin(key Key) Ticket {
	e := c.entry(key)
	if e == nil {
		e = c.add(key)
	}
	e.tickets++
	return Ticket{key, e, c.Now()}
}

// valid is false if the entry was deleted since Begin.
func (c *Cache) valid(t Ticket) bool { return c.entry(t.Key) == t.entry }

// End gives a ticket back.
func (c *Cache) End(t Ticket) {
	t.entry.tickets--
	if c.valid(t) && !t.entry.answered && t.entry.tickets == 0 {
		c.Delete(t.Key)
	}
}

// Reader is the client that made a request.
type Reader struct {
	// Token is empty for the node, and PodUID unless the token is bound to a pod.
	Token, PodUID string
}

// Answered records that a reader got an answer, from wherever.
func (c *Cache) Answered(t Ticket, reader Reader) {
	if !c.valid(t) {
		return
	}
	e, owner := t.entry, t.Key.Owner
	if !e.answered && owner != c.node && c.answeredOf[owner] >= limits.MaxResponses {
		c.evicted++ // what a pod read first is what it needs to start
		return
	}
	joined := reader.Token != "" && e.readers.Add(reader.PodUID)
	e.token, e.idle = reader.Token, 0
	if joined || !e.answered {
		c.setAnswered(t.Key, e)
		c.save(t.Key, e)
	}
}

func (c *Cache) setAnswered(key Key, e *entry) {
	if !e.answered {
		e.answered = true
		c.answeredOf[key.Owner]++
	}
}

// Put caches the cluster's answer, unless newer news has overtaken it. An empty
// response says that a collection has the same answer.
func (c *Cache) Put(t Ticket, response transport.Response) {
	e := t.entry
	if !c.valid(t) || t.began < e.known {
		return
	}
	e.known = t.began
	e.gotAnswer()
	if e.doubted < t.began {
		e.doubted = 0
	}
	c.set(t.Key, e, response)
}

// Replace caches what an object has become at some time after a moment. It does
// nothing, and returns false, if the entry may know better or has no response to
// show that its owner may read the object.
func (c *Cache) Replace(key Key, after Moment, response transport.Response) bool {
	e := c.entry(key)
	if e == nil || !e.hasResponse() || e.known > after {
		return false
	}
	e.known = c.Now()
	c.set(key, e, response)
	return true
}

// Outdate removes a response that must not be served again, and overtakes the
// requests that are under way. The entry stays.
func (c *Cache) Outdate(key Key) {
	if e := c.entry(key); e != nil {
		e.known = c.Now()
		if e.hasResponse() {
			e.pause = 0
		}
		c.set(key, e, transport.Response{})
	}
}

// Doubt has a response fetched again soon. Until then it is still served.
func (c *Cache) Doubt(key Key) {
	if e := c.entry(key); e != nil {
		e.doubted = c.Now()
	}
}

// Recheck makes an owner's gets of a resource due, after a subscription was refused.
func (c *Cache) Recheck(owner string, resource schema.GroupVersionResource) {
	for key, e := range c.entries[resource.GroupResource()] {
		// A list is left out: each one that is forwarded begins with such a refusal.
		if key.Owner != owner || key.IsList() {
			continue
		}
		e.doubted = c.Now()
		if e.response.Code == http.StatusOK {
			e.pause = 0
		}
	}
}
