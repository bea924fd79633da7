package store

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
	"edgeproxy.io/edgeproxy/internal/wire/viewhash"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// What the buckets hold is part of format 1; docs/store.md describes it. Every
// later release must read it.
const (
	collectionPrefix = "collection/"
	headerKey        = "header" // an object's key always has a slash
	readsBucket      = "reads"
	tokensBucket     = "tokens"
	identitiesBucket = "identities"
	shownBucket      = "shown"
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
}

func headerOf(key collectionKey) header {
	q := key.Query
	return header{
		Owner: key.Owner, Group: q.Resource.Group, Version: q.Resource.Version, Resource: q.Resource.Resource,
		Namespace: q.Namespace, LabelSelector: q.LabelSelector, FieldSelector: q.FieldSelector,
	}
}

// jsonKey encodes a struct of strings and numbers, which cannot fail.
func jsonKey[T header | readKey | TokenRequest | readHead | shownKey | shown](v T) string {
	data, _ := json.Marshal(v)
	return string(data)
}

func (k readKey) String() string { return jsonKey(k) }

func bucketOf(key collectionKey) string {
	return collectionPrefix + fingerprint(jsonKey(headerOf(key)))[:16]
}

func (c *Collection) headerOp() disk.Op {
	h := headerOf(c.key)
	h.Kind, h.Complete, h.Clock, h.Inherited = c.kind, c.complete, c.clock, c.inherited
	for _, mark := range c.position {
		h.Position = append(h.Position, [2]uint64{uint64(mark.Source), mark.Version})
	}
	return disk.Put(c.bucket, headerKey, []byte(jsonKey(h)))
}

// An item is its tag, its local version, a byte of flags and its JSON.
const (
	itemHead            = 8 + 8 + 1
	flagOutdatesCluster = 1
)

func (c *Collection) itemOp(item *Item) disk.Op {
	value := make([]byte, itemHead, itemHead+len(item.JSON))
	binary.BigEndian.PutUint64(value, item.Tag)
	binary.BigEndian.PutUint64(value[8:], item.Version)
	if a := c.versions.aliases[item.Key]; a != nil && a.outdatesCluster {
		value[16] = flagOutdatesCluster
	}
	return disk.Put(c.bucket, item.Key.String(), append(value, item.JSON...))
}

// A read is a line of JSON and then the body.
type readHead struct {
	ContentType string `json:"contentType"`
	ETag        string `json:"etag,omitempty"`
	View        string `json:"view,omitempty"`
}

func readOp(key readKey, response transport.Response) disk.Op {
	head := jsonKey(readHead{response.Header.Get("Content-Type"), response.Header.Get("Etag"), response.Header.Get(viewhash.Header)})
	return disk.Put(readsBucket, key.String(), append([]byte(head+"\n"), response.Body...))
}

func newIssued(r TokenRequest, response []byte) *issued {
	return &issued{podUID: r.PodUID, response: response, fingerprint: fingerprint(gjson.GetBytes(response, "status.token").String())}
}

// load takes over what the disk held. The disk has checked that it is whole, so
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
	for bucket, load := range map[string]func(string, []byte) error{readsBucket: s.loadRead, tokensBucket: s.loadToken, shownBucket: s.loadShown} {
		for key, value := range contents[bucket] {
			if err := load(key, value); err != nil {
				s.Log.Warn("discarding a stored record", "bucket", bucket, "error", err)
				s.Disk.Write(disk.Delete(bucket, key), disk.Erase())
			}
		}
	}
	for key, owner := range contents[identitiesBucket] {
		s.identities[key] = &identity{owner: string(owner)}
	}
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
	c.bucket, c.kind, c.complete, c.clock, c.trimmed = bucket, h.Kind, h.Complete, h.Clock, h.Clock
	c.inherited = h.Inherited
	c.versions.resume(c.clock)
	for _, mark := range h.Position {
		c.position = append(c.position, transport.Mark{Source: uint16(mark[0]), Version: mark[1]})
	}
	for name, value := range values {
		if name == headerKey {
			continue
		}
		var key types.NamespacedName
		key.Namespace, key.Name, _ = strings.Cut(name, "/")
		item := &Item{transport.Item{Key: key, Tag: binary.BigEndian.Uint64(value), JSON: value[itemHead:]}, binary.BigEndian.Uint64(value[8:])}
		c.items[key] = item
		c.versions.restore(item, value[16]&flagOutdatesCluster != 0)
	}
	return nil
}

// resume goes on from a version that was given out before the agent started.
func (v *versions) resume(version uint64) {
	v.clock = max(v.clock, version)
	v.raised = v.clock
}

// restore rebuilds an object's alias from its copies in each collection.
func (v *versions) restore(item *Item, outdatesCluster bool) {
	cluster, a := clusterVersion(item.JSON), v.aliases[item.Key]
	switch {
	case cluster == item.Version:
	case a != nil && a.cluster == cluster && a.tag == item.Tag:
		a.since, a.local = min(a.since, item.Version), max(a.local, item.Version)
	case a == nil || a.local < item.Version:
		v.aliases[item.Key] = &alias{cluster: cluster, since: item.Version, local: item.Version, outdatesCluster: outdatesCluster, tag: item.Tag, made: time.Now()}
	}
}

func (s *Store) loadRead(name string, value []byte) error {
	var key readKey
	var head readHead
	line, _, _ := strings.Cut(string(value[:min(len(value), 4096)]), "\n")
	if err := errors.Join(json.Unmarshal([]byte(name), &key), json.Unmarshal([]byte(line), &head)); err != nil {
		return err
	}
	response := transport.Response{Code: http.StatusOK, Header: http.Header{"Content-Type": {head.ContentType}}, Body: value[min(len(line)+1, len(value)):]}
	if head.ETag != "" {
		response.Header.Set("Etag", head.ETag)
	}
	viewhash.Set(response.Header, head.View)
	s.reads[key], s.readBytes = &read{response: response}, s.readBytes+len(response.Body)
	return nil
}

func (s *Store) loadToken(key string, value []byte) error {
	var r TokenRequest
	if err := json.Unmarshal([]byte(key), &r); err != nil {
		return err
	}
	s.issued[key] = newIssued(r, value)
	return nil
}

type shownKey struct {
	Resource schema.GroupResource `json:"resource"`
	Key      types.NamespacedName `json:"key"`
}

// loadShown follows the collections, whose aliases say more.
func (s *Store) loadShown(name string, value []byte) error {
	var key shownKey
	var last shown
	if err := errors.Join(json.Unmarshal([]byte(name), &key), json.Unmarshal(value, &last)); err != nil {
		return err
	}
	v := s.versionsOf(key.Resource)
	v.shown[key.Key] = &remembered{shown: last}
	v.resume(last.Local)
	if a := v.aliases[key.Key]; last.Local != last.Cluster && (a == nil || a.local < last.Local) {
		v.aliases[key.Key] = &alias{cluster: last.Cluster, since: last.Local, local: last.Local, outdatesCluster: true, made: time.Now()}
	}
	return nil
}
