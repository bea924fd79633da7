package transport

import (
	"bytes"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/wire/canon"
	"edgeproxy.io/edgeproxy/internal/wire/delta"
)

// Item is a node's copy of one object.
type Item struct {
	Key types.NamespacedName
	// JSON is nil in an Update for an object that is gone. It must not be changed.
	JSON []byte
	// Tag identifies the version to the proxy. Store it with the JSON.
	Tag uint64
}

// mirror is the node's copy of one subscription.
type mirror map[ID]Item

func (m mirror) digest() (d digest) {
	for id, item := range m {
		d.add(id, item.Tag)
	}
	return d
}

// inventory answers a summary.
func (m mirror) inventory(summary []uint64) inventory {
	sums := make([]digest, len(summary))
	for id, item := range m {
		sums[bucketOf(id, len(sums))].add(id, item.Tag)
	}
	inv := inventory{differs: make([]byte, (len(sums)+7)/8), tags: map[ID]uint64{}}
	for bucket, d := range sums {
		if d.sum != summary[bucket] {
			inv.differs[bucket/8] |= 1 << (bucket % 8)
		}
	}
	for id, item := range m {
		if inv.covers(bucketOf(id, len(sums))) {
			inv.tags[id] = item.Tag
		}
	}
	return inv
}

// deltaMismatch reports a delta that did not yield the object that the proxy has.
type deltaMismatch struct{ id ID }

func (m deltaMismatch) Error() string { return fmt.Sprintf("a delta does not fit object %x", m.id) }

// decode works out the item that a change record asks for, if it changes
// anything. A batch has at most one record for each object.
func (m mirror) decode(t recordType, s *scanner) (item Item, changed bool, err error) {
	if t == recPut {
		item.Key = types.NamespacedName{Namespace: s.string(), Name: s.string()}
		untagged := s.int(maxMessageDown)
		item, err = newItem(item.Key, bytes.Clone(s.bytes()), untagged)
		return item, true, err
	}

	id := ID(s.hash())
	old, present := m[id]
	switch t {
	case recPatch:
		sum, untagged, edits := s.hash(), s.int(maxMessageDown), s.bytes()
		if err := s.err("patch"); err != nil {
			return Item{}, false, err
		}
		data, err := delta.Apply(old.JSON, edits, maxMessageDown)
		if !present || err != nil || hash(data) != sum {
			return Item{}, false, deltaMismatch{id}
		}
		if untagged == 0 {
			return Item{old.Key, data, sum}, true, nil
		}
		item, err = newItem(old.Key, data, untagged)
		return item, true, err
	case recHold:
		h := Hold{UID: types.UID(s.string()), DeletionTimestamp: s.string(), DeletionGracePeriodSeconds: int64(s.uint())}
		if err := s.err("hold"); err != nil || !present {
			return Item{}, false, err
		}
		return h.applyTo(old)
	default:
		return Item{Key: old.Key}, present, s.err("delete")
	}
}

func newItem(key types.NamespacedName, data []byte, untagged int) (Item, error) {
	if len(data) == 0 || untagged > len(data) {
		return Item{}, malformed("an object is cut short")
	}
	return Item{key, data, hash(data[:len(data)-untagged])}, nil
}

// applyTo deletes the node's copy if the object was replaced, and marks it if it is terminating.
func (h Hold) applyTo(old Item) (item Item, changed bool, err error) {
	content, err := canon.Unmarshal(old.JSON)
	if err != nil {
		return Item{}, false, malformed("a held object is not JSON")
	}
	u := unstructured.Unstructured{Object: content}
	if u.GetUID() != h.UID {
		return Item{Key: old.Key}, true, nil
	}
	was, _, _ := unstructured.NestedString(content, "metadata", "deletionTimestamp")
	if h.DeletionTimestamp == "" || h.DeletionTimestamp == was {
		return Item{}, false, nil
	}
	if err := unstructured.SetNestedField(content, h.DeletionTimestamp, "metadata", "deletionTimestamp"); err != nil {
		return Item{}, false, malformed("a held object has no metadata")
	}
	u.SetDeletionGracePeriodSeconds(&h.DeletionGracePeriodSeconds)
	encoding, err := canon.Marshal(u.Object)
	return Item{old.Key, encoding.JSON, hash(encoding.JSON)}, true, err
}

func (m mirror) apply(items []Item) {
	for _, item := range items {
		if item.JSON == nil {
			delete(m, IDOf(item.Key))
		} else {
			m[IDOf(item.Key)] = item
		}
	}
}
