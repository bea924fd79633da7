package store

import (
	"bytes"
	"net/http"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// maxReadBytes bounds the kept responses. Beyond it no new one is kept.
const maxReadBytes = 8 << 20

// Read names a GET whose response is kept for when the link is down: that of an
// object, or of discovery.
type Read struct {
	Path string `json:"path"`
	// Accept matters only to discovery.
	Accept string `json:"accept,omitempty"`
	// Resource and Key are set for an object.
	Resource schema.GroupVersionResource `json:"resource,omitzero"`
	Key      types.NamespacedName        `json:"key,omitzero"`
}

type readKey struct {
	Owner string `json:"owner"`
	Read
}

type read struct {
	response transport.Response
	token    string // of the last reader; never on disk
	// Both count only time with a link.
	idle, age time.Duration
}

// Keep records the response to a read: a success is kept, and a verdict that the
// caller cannot have it removes what was.
func (s *Store) Keep(caller Caller, r Read, response transport.Response) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := readKey{caller.Owner, r}
	s.keep(key, response)
	if kept := s.reads[key]; kept != nil {
		kept.token, kept.idle = caller.Token, 0
	}
}

func (s *Store) keep(key readKey, response transport.Response) {
	switch response.Code {
	case http.StatusForbidden, http.StatusNotFound, http.StatusUnauthorized:
		s.dropRead(key)
		return
	case http.StatusOK:
	default:
		return
	}
	// kubelet reads each pod before it reports on it. Those are on disk already.
	if _, err := s.find(key.Owner, key.Resource, key.Key, true); err == nil {
		s.dropRead(key)
		return
	}
	kept := s.reads[key]
	if kept == nil {
		if s.readBytes+len(response.Body) > maxReadBytes {
			return
		}
		kept = &read{}
		s.reads[key] = kept
	}
	if kept.age = 0; bytes.Equal(kept.response.Body, response.Body) {
		return
	}
	ops := []disk.Op{readOp(key, response)}
	if kept.response.Body != nil && key.Resource.Resource == "secrets" {
		ops = append(ops, disk.Erase())
	}
	s.readBytes += len(response.Body) - len(kept.response.Body)
	kept.response = response
	s.Disk.Write(ops...)
}

func (s *Store) dropRead(key readKey) {
	if kept := s.reads[key]; kept != nil {
		s.readBytes -= len(kept.response.Body)
		delete(s.reads, key)
		s.Disk.Write(disk.Delete(readsBucket, key.String()), disk.Erase())
	}
}

// Kept returns the last successful response to a read.
func (s *Store) Kept(owner string, r Read) (transport.Response, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	kept := s.reads[readKey{owner, r}]
	if kept == nil {
		return transport.Response{}, false
	}
	kept.idle = 0
	return kept.response, true
}

// Wrote records that an object may have changed, so that no kept read takes it
// back in time. written is the caller's new copy, or nil if that is not known.
func (s *Store) Wrote(caller Caller, resource schema.GroupVersionResource, object types.NamespacedName, written *transport.Response) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key := range s.reads {
		switch {
		case key.Key != object || key.Resource.GroupResource() != resource.GroupResource():
		// A lease changes too often for the flash, and is of no use without a link.
		case written != nil && key.Owner == caller.Owner && key.Resource == resource && resource.Resource != "leases":
			s.keep(key, *written)
		default:
			s.dropRead(key)
		}
	}
}

// supersedeReads drops the kept reads of objects that a collection has news of.
// A sync is also news of those that it would have brought.
func (c *Collection) supersedeReads(u transport.Update) {
	for key := range c.store.reads {
		if key.Owner == c.key.Owner && key.Resource == c.key.Query.Resource && (u.Synced && c.covers(key.Key) ||
			slices.ContainsFunc(u.Items, func(item transport.Item) bool { return item.Key == key.Key })) {
			c.store.dropRead(key)
		}
	}
}

// doubtReads has an owner's reads of a resource checked at the next sweep.
func (s *Store) doubtReads(owner string, resource schema.GroupVersionResource) {
	for key, kept := range s.reads {
		if key.Owner == owner && key.Resource == resource {
			kept.age = recheckOthers
		}
	}
}
