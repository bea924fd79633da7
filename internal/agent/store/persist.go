package store

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
	"edgeproxy.io/edgeproxy/internal/agent/local"
	"edgeproxy.io/edgeproxy/internal/agent/responses"
	"edgeproxy.io/edgeproxy/internal/agent/retention"
	"edgeproxy.io/edgeproxy/internal/agent/tokens"
	"edgeproxy.io/edgeproxy/internal/agent/versions"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// What the buckets hold is part of format 1; docs/store.md describes it. Every
// later release must read it.
const (
	collectionPrefix = "collection/"
	headerKey        = "header" // an object's key always has a slash
)

type header struct {
	Owner         string `json:"owner"`
	Group         string `json:"group,omitempty"`
	Version       string `json:"version"`
	Resource      string `json:"resource"`
	Namespace     string `json:"namespace,omitempty"`
	LabelSelector string `json:"labelSelector,omitempty"`
	FieldSelector string `json:"fieldSelector,omitempty"`

	Kind      string      `json:"kind,omitempty"`
	Complete  bool        `json:"complete,omitempty"`
	Clock     uint64      `json:"clock,omitempty"`
	Inherited uint64      `json:"inherited,omitempty"`
	Position  [][2]uint64 `json:"position,omitempty"`
	Pods      []string    `json:"pods,omitempty"`
}

func headerOf(key collectionKey) header {
	q := key.Query
	return header{
		Owner: key.Owner, Group: q.Resource.Group, Version: q.Resource.Version, Resource: q.Resource.Resource,
		Namespace: q.Namespace, LabelSelector: q.LabelSelector, FieldSelector: q.FieldSelector,
	}
}

func bucketOf(key collectionKey) string {
	sum := sha256.Sum256([]byte(disk.JSON(headerOf(key))))
	return collectionPrefix + hex.EncodeToString(sum[:8])
}

func (c *Collection) headerOp() disk.Op { return disk.Put(c.bucket, headerKey, c.header()) }

// fillingOp lets the objects of a first sync reach the file in parts. Until a header says
// that the collection is complete, they are only something to resume from.
func (c *Collection) fillingOp() disk.Op { return disk.Filling(c.bucket, headerKey, c.header()) }

func (c *Collection) header() []byte {
	h := headerOf(c.key)
	h.Kind, h.Complete, h.Clock, h.Inherited = c.kind, c.complete, c.version, c.predecessorVersion
	h.Pods = c.retained.readers.Pods
	for _, mark := range c.position {
		h.Position = append(h.Position, [2]uint64{uint64(mark.Source), mark.Version})
	}
	return []byte(disk.JSON(h))
}

// An item is its upstream tag, its local version, a byte of flags and its upstream JSON.
const (
	itemHead            = 8 + 8 + 1
	flagOutdatesCluster = 1
	// flagOverlaid says that the version was given to another copy than upstream's.
	flagOverlaid = 2
)

func (c *Collection) itemOp(item *Item) disk.Op {
	upstream, _ := c.upstream(item.Key)
	value := make([]byte, itemHead)
	binary.BigEndian.PutUint64(value, upstream.Tag)
	binary.BigEndian.PutUint64(value[8:], item.Version)
	if c.versions.OutdatesCluster(item.Key, item.ClusterVersion()) {
		value[16] |= flagOutdatesCluster
	}
	if item.overlaid {
		value[16] |= flagOverlaid
	}
	return disk.PutPrefixed(c.bucket, item.Key.String(), value, upstream.JSON)
}

// load takes over the disk's contents. The disk has checked that it is whole, so
// whatever does not parse is a fault of some release, and is fetched again.
func (s *Store) load(contents disk.Contents) {
	for bucket, values := range contents {
		if strings.HasPrefix(bucket, collectionPrefix) {
			if err := s.loadCollection(bucket, values); err != nil {
				s.Log.Warn("discarding a stored collection", "error", err)
				s.Disk.Write(disk.Drop(bucket), disk.Erase())
			}
		}
	}
	loaders := map[string]func(key string, value []byte) error{
		responses.Bucket: s.responses.Load, versions.Bucket: s.versions.Load, local.Bucket: s.local.Load,
		responses.MissesBucket: s.responses.LoadMiss, tokens.IssuedBucket: s.Tokens.LoadIssued, tokens.IdentitiesBucket: s.Tokens.LoadIdentity,
	}
	for bucket, load := range loaders {
		for key, value := range contents[bucket] {
			if err := load(key, value); err != nil {
				s.Log.Warn("discarding a stored record", "bucket", bucket, "error", err)
				s.Disk.Write(disk.Delete(bucket, key), disk.Erase())
			}
		}
	}
	s.Tokens.LoadRelayed(contents[tokens.RelayedBucket])
}

func (s *Store) loadCollection(bucket string, values map[string][]byte) error {
	var h header
	if err := json.Unmarshal(values[headerKey], &h); err != nil {
		return fmt.Errorf("its header: %w", err)
	}
	key := collectionKey{h.Owner, transport.Query{
		Resource:  schema.GroupVersionResource{Group: h.Group, Version: h.Version, Resource: h.Resource},
		Namespace: h.Namespace, LabelSelector: h.LabelSelector, FieldSelector: h.FieldSelector,
	}}
	if s.collections[key] != nil {
		return errors.New("it is stored twice")
	}
	for name, value := range values {
		if name != headerKey && (!strings.Contains(name, "/") || len(value) <= itemHead) {
			return fmt.Errorf("the object %q is cut short", name)
		}
	}

	c := s.newCollection(key)
	c.bucket, c.kind, c.complete, c.version, c.trimmed = bucket, h.Kind, h.Complete, h.Clock, h.Clock
	c.predecessorVersion = h.Inherited
	c.retained.readers = retention.StoredReaders(h.Pods)
	c.versions.Resume(c.version)
	for _, mark := range h.Position {
		c.position = append(c.position, transport.Mark{Source: uint16(mark[0]), Version: mark[1]})
	}
	for name, value := range values {
		if name == headerKey {
			continue
		}
		var key types.NamespacedName
		key.Namespace, key.Name, _ = strings.Cut(name, "/")
		upstream := transport.Item{Key: key, Tag: binary.BigEndian.Uint64(value), JSON: s.Intern(value[itemHead:])}
		c.setUpstream(upstream)
		item := &Item{Item: upstream, Version: binary.BigEndian.Uint64(value[8:]), overlaid: value[16]&flagOverlaid != 0}
		if item.overlaid {
			// The copy that had this version is lost. startLocal serves one under a new version.
			item.Tag = ^item.Tag
		}
		c.setServed(key, item)
		if !c.complete && item.Version > c.version { // it went ahead of its header; see fillingOp
			c.version = item.Version
			c.versions.Resume(c.version)
		}
		c.progress.Take(item.ClusterVersion())
		c.versions.Restore(key, clusterVersion(item.JSON), item.Version, item.Tag, value[16]&flagOutdatesCluster != 0)
	}
	return nil
}
