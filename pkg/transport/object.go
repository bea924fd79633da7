package transport

import (
	"crypto/sha256"
	"encoding/binary"
	"math"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/wire/canon"
	"edgeproxy.io/edgeproxy/internal/wire/delta"
)

// ID stands for an object's namespace and name on the wire.
type ID uint64

// IDOf returns the ID of a key.
func IDOf(key types.NamespacedName) ID { return ID(hash([]byte(key.String()))) }

func hash(data []byte) uint64 {
	sum := sha256.Sum256(data)
	return binary.LittleEndian.Uint64(sum[:])
}

// Object is what a node should have under one key. It is immutable. Give the
// same Object to every stream that needs it, and it is encoded once.
type Object struct {
	id   ID
	key  types.NamespacedName
	data []byte
	// version is the resourceVersion in data, or 0.
	version uint64
	// tagged is how much of data the tag covers. The node's copy may differ in the rest.
	tagged int
	// fullHash covers data, and significantHash all of it but the bookkeeping at its end.
	fullHash, significantHash uint64
	// isHold means that data is the body of a Hold record, not JSON.
	isHold bool

	mu        sync.Mutex // guards encodings and what they point to
	encodings []*encoding
}

// NewObject wraps an object's JSON, of which the first significant bytes are
// all but bookkeeping, such as the resourceVersion. If verbatim is set, the node gets
// every new version. Otherwise it gets only those that differ in their significant part.
func NewObject(key types.NamespacedName, data []byte, significant int, verbatim bool) *Object {
	o := &Object{id: IDOf(key), key: key, data: data, version: canon.Version(data), tagged: significant}
	if verbatim {
		o.tagged = len(data)
	}
	var sum [sha256.Size]byte
	h := sha256.New()
	h.Write(data[:significant])
	o.significantHash = binary.LittleEndian.Uint64(h.Sum(sum[:0]))
	h.Write(data[significant:])
	o.fullHash = binary.LittleEndian.Uint64(h.Sum(sum[:0]))
	return o
}

// Hold stands in for an object whose right content is not known. The node keeps
// the copy it has, or gets none. It still learns that the object was replaced
// by another, or is being deleted.
type Hold struct {
	UID types.UID
	// DeletionTimestamp is as in the object's JSON, or empty.
	DeletionTimestamp          string
	DeletionGracePeriodSeconds int64
}

// Object returns the form of h that Stream.Set takes.
func (h Hold) Object(key types.NamespacedName) *Object {
	id := IDOf(key)
	body := fields{}.hash(uint64(id)).string(string(h.UID)).string(h.DeletionTimestamp).uint(uint64(h.DeletionGracePeriodSeconds))
	sum := hash(body)
	return &Object{id: id, key: key, data: body, tagged: len(body), fullHash: sum, significantHash: sum, isHold: true}
}

func (o *Object) verbatim() bool { return o.tagged == len(o.data) }

// tag identifies the version in digests.
func (o *Object) tag() uint64 {
	if o.verbatim() {
		return o.fullHash
	}
	return o.significantHash
}

// Serves reports whether a node that has o needs nothing to have other. Either may be nil.
func (o *Object) Serves(other *Object) bool {
	if o == other || o == nil || other == nil {
		return o == other
	}
	bookkeepingCounts := o.verbatim() && other.verbatim()
	return o.significantHash == other.significantHash && (!bookkeepingCounts || o.fullHash == other.fullHash)
}

// isVersion reports whether o is not nil, and is the same version and view of an object as other.
func (o *Object) isVersion(other *Object) bool {
	return o != nil && sameTag(o, other) && o.version == other.version
}

// sameTag reports whether a digest cannot tell two objects apart. Either may be nil.
func sameTag(a, b *Object) bool {
	return a == b || a != nil && b != nil && a.tag() == b.tag()
}

// order sorts objects by version, and nil last.
func (o *Object) order() uint64 {
	if o == nil {
		return math.MaxUint64
	}
	return o.version
}

// worthResuming reports whether o, which may be nil, is worth keeping as the base of a delta.
func (o *Object) worthResuming() bool {
	const minSize = 1 << 10
	return o != nil && !o.isHold && len(o.data) >= minSize
}

// maxEncodings is how many bases an object caches an encoding for.
const maxEncodings = 4

// encoding is the record that brings one base up to an object.
type encoding struct {
	base       uint64 // hash of the bytes that the node is known to have; 0 for none
	patch      []byte // nil if the whole object is sent
	compressed []byte // the compressed record, cached from its second use
	uses       int
}

// appendTo appends the record that turns base, which may be nil, into o. exact
// says that the node has all of base, not just its tagged part. With a compressor,
// the record is compressed.
func (o *Object) appendTo(dst []byte, base *Object, exact bool, comp *compressor) []byte {
	if o.isHold {
		return appendRecord(dst, recHold, o.data)
	}
	var known []byte
	var knownHash uint64
	switch {
	case base == nil || base.isHold:
		if comp == nil {
			return o.appendPut(dst)
		}
	case exact:
		known, knownHash = base.data, base.fullHash
	default:
		known, knownHash = base.data[:base.tagged], base.tag()
	}

	o.mu.Lock()
	defer o.mu.Unlock()
	e := o.encodingFor(known, knownHash)
	if comp != nil && e.compressed != nil {
		return append(dst, e.compressed...)
	}
	start := len(dst)
	if e.patch != nil {
		dst = append(dst, e.patch...)
	} else {
		dst = o.appendPut(dst)
	}
	if comp == nil || len(dst)-start < minCompressSize {
		return dst
	}
	compressed := comp.compress(dst[start:])
	// Most objects go to one node, and are not worth keeping twice.
	e.uses++
	if e.uses > 1 {
		e.compressed = append([]byte(nil), compressed...)
	}
	return append(dst[:start], compressed...)
}

func (o *Object) encodingFor(base []byte, baseHash uint64) *encoding {
	for _, e := range o.encodings {
		if e.base == baseHash {
			return e
		}
	}
	e := &encoding{base: baseHash}
	if base != nil {
		if edits := delta.Append(nil, base, o.data); len(edits) < len(o.data)*3/4 {
			e.patch = record(recPatch, fields{}.hash(uint64(o.id)).hash(o.fullHash).int(len(o.data)-o.tagged).bytes(edits))
		}
	}
	if len(o.encodings) == maxEncodings {
		o.encodings = o.encodings[1:]
	}
	o.encodings = append(o.encodings, e)
	return e
}

func (o *Object) appendPut(dst []byte) []byte {
	head := fields{}.string(o.key.Namespace).string(o.key.Name).int(len(o.data) - o.tagged).int(len(o.data))
	return appendRecord(dst, recPut, head, o.data)
}
