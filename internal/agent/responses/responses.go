// Package responses caches the answers to GETs that no collection covers, to
// serve them when the link is down.
//
// Nothing here is safe for concurrent use. The store's lock guards it.
package responses

import (
	"bytes"
	"encoding/json"
	"errors"
	"iter"
	"maps"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
	"edgeproxy.io/edgeproxy/internal/agent/retention"
	"edgeproxy.io/edgeproxy/internal/wire/viewhash"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

const (
	// Bucket has the responses on disk; docs/store.md gives the format.
	Bucket = "reads"
	// maxBytes bounds the cached bodies. Beyond it no new one is cached.
	maxBytes = 8 << 20

	// RecheckConfidential and RecheckOthers say how often a cached get is made
	// again, which renews it or shows that access is gone.
	RecheckConfidential = 30 * time.Second
	RecheckOthers       = 6 * time.Hour
)

// Get names a request: that for an object, or for discovery.
type Get struct {
	Path string `json:"path"`
	// Accept matters only to discovery.
	Accept string `json:"accept,omitempty"`
	// Resource and Object are set for an object.
	Resource schema.GroupVersionResource `json:"resource,omitzero"`
	Object   types.NamespacedName        `json:"key,omitzero"`
}

// Key names one owner's response.
type Key struct {
	Owner string `json:"owner"`
	Get
}

type entry struct {
	response transport.Response
	token    string // of the last reader; never on disk
	// Since the last read and the last check. Both count only time with a link.
	idle, age time.Duration
}

// Cache has the last successful response to each request.
type Cache struct {
	disk    disk.Writer
	entries map[Key]*entry
	bytes   int
}

// New returns an empty cache.
func New(w disk.Writer) *Cache { return &Cache{disk: w, entries: map[Key]*entry{}} }

// Keys yields the key of every response.
func (c *Cache) Keys() iter.Seq[Key] { return maps.Keys(c.entries) }

// Has reports whether there is a response, without counting as a read.
func (c *Cache) Has(key Key) bool { return c.entries[key] != nil }

// Read returns a response.
func (c *Cache) Read(key Key) (transport.Response, bool) {
	e := c.entries[key]
	if e == nil {
		return transport.Response{}, false
	}
	e.idle = 0
	return e.response, true
}

// SetReader records that a client has just made the request with a token.
func (c *Cache) SetReader(key Key, token string) {
	if e := c.entries[key]; e != nil {
		e.token, e.idle = token, 0
	}
}

// Put caches a successful response.
func (c *Cache) Put(key Key, response transport.Response) {
	e := c.entries[key]
	if e == nil {
		if c.bytes+len(response.Body) > maxBytes {
			return
		}
		e = &entry{}
		c.entries[key] = e
	}
	e.age = 0
	if bytes.Equal(e.response.Body, response.Body) {
		return
	}
	h := head{response.Header.Get("Content-Type"), response.Header.Get("Etag"), response.Header.Get(viewhash.Header)}
	ops := []disk.Op{disk.Put(Bucket, disk.JSON(key), append([]byte(disk.JSON(h)+"\n"), response.Body...))}
	if e.response.Body != nil && key.Resource.Resource == "secrets" {
		ops = append(ops, disk.Erase())
	}
	c.bytes += len(response.Body) - len(e.response.Body)
	e.response = response
	c.disk.Write(ops...)
}

// Delete removes a response.
func (c *Cache) Delete(key Key) {
	if e := c.entries[key]; e != nil {
		c.bytes -= len(e.response.Body)
		delete(c.entries, key)
		c.disk.Write(disk.Delete(Bucket, disk.JSON(key)), disk.Erase())
	}
}

// Recheck makes an owner's responses of a resource due at the next Sweep.
func (c *Cache) Recheck(owner string, resource schema.GroupVersionResource) {
	for key, e := range c.entries {
		if key.Owner == owner && key.Resource == resource {
			e.age = RecheckOthers
		}
	}
}

// Sweep lets elapsed pass, and removes what has been idle for linger and is not
// needed. It returns the requests that are due again, with their readers' tokens.
func (c *Cache) Sweep(elapsed, linger time.Duration, node string, needed func(Key) bool) map[Key]string {
	due := map[Key]string{}
	for key, e := range c.entries {
		e.idle, e.age = e.idle+elapsed, e.age+elapsed
		if e.idle > linger {
			e.idle = 0
			if !needed(key) {
				c.Delete(key)
				continue
			}
		}
		period := RecheckOthers
		if retention.Confidential(key.Resource) {
			period = RecheckConfidential
		}
		// After a restart, a pod's token is not known until the pod uses it.
		hasCredential := key.Owner == node || e.token != ""
		if key.Object.Name != "" && e.age >= period && hasCredential {
			e.age, due[key] = 0, e.token
		}
	}
	return due
}

// head is the line of JSON that comes before the body on disk.
type head struct {
	ContentType string `json:"contentType"`
	ETag        string `json:"etag,omitempty"`
	ViewHash    string `json:"view,omitempty"`
}

// Load takes one record of Bucket.
func (c *Cache) Load(name string, value []byte) error {
	var key Key
	var h head
	line, body, _ := bytes.Cut(value, []byte("\n"))
	if err := errors.Join(json.Unmarshal([]byte(name), &key), json.Unmarshal(line, &h)); err != nil {
		return err
	}
	response := transport.Response{Code: http.StatusOK, Header: http.Header{"Content-Type": {h.ContentType}}, Body: body}
	if h.ETag != "" {
		response.Header.Set("Etag", h.ETag)
	}
	viewhash.Set(response.Header, h.ViewHash)
	c.entries[key] = &entry{response: response}
	c.bytes += len(body)
	return nil
}
