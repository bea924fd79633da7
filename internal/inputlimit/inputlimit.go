// Package inputlimit has the limits on request bodies, manifests and config files,
// and measures input against them before it is decoded.
//
// A limit on bytes is not enough. The three bytes "{}," become a map or a struct
// of hundreds, and a YAML alias repeats all that its anchor holds.
package inputlimit

import (
	"errors"
	"fmt"
)

const (
	// MaxDepth is how deep maps and lists may nest.
	MaxDepth = 256
	// MaxDocuments is how many documents a file of manifests may have.
	MaxDocuments = 100_000
	// MaxFilters is how many filters a config may have.
	MaxFilters = 1000

	// objectValues is more than the keys of the fullest ConfigMap that etcd stores.
	objectValues = 200_000
	// maxAliasBytes is more than the largest object that etcd stores.
	maxAliasBytes = 2 << 20
	// aliasNodeBytes is what a key or a value counts beside its text, when an alias repeats it.
	aliasNodeBytes = 16
	// structBytesPerValue is how much of a Go struct counts as one more value.
	structBytesPerValue = 64
	// freeProtobufValues is how many more values than bytes a message may have.
	freeProtobufValues = 10_000

	// A file of manifests can hold a whole cluster, so its limits grow with its size.
	manifestBytesPerValue     = 8
	manifestAliasBytesPerByte = 4
)

// Meter measures one input, which may come in several parts. A value is an item of
// a list or an entry of a map.
type Meter struct {
	maxValues     int
	maxEntries    int // of one list or map
	maxAliasBytes int

	values, aliasBytes int
	unknownFields      bool
}

// Object returns a Meter for one object, or for a request's body.
func Object() *Meter {
	return &Meter{maxValues: objectValues, maxEntries: objectValues, maxAliasBytes: maxAliasBytes}
}

// PodStatus returns a Meter for a patch of a pod's status. The agent applies such
// a patch itself, and a strategic merge takes time by the square of a list's length.
func PodStatus() *Meter {
	return &Meter{maxValues: 50_000, maxEntries: 1000, maxAliasBytes: maxAliasBytes}
}

// Light returns a Meter for telling bodies that are cheap to decode from heavy ones.
func Light() *Meter { return &Meter{maxValues: 10_000, maxEntries: 10_000, maxAliasBytes: 64 << 10} }

// Config returns a Meter for a config file.
func Config() *Meter {
	return &Meter{maxValues: 100_000, maxEntries: 100_000, maxAliasBytes: maxAliasBytes}
}

// AllowForManifests raises the limits for a file of manifests with size bytes.
func (m *Meter) AllowForManifests(size int) {
	m.maxValues += size / manifestBytesPerValue
	m.maxAliasBytes += size * manifestAliasBytesPerByte
}

// Error says which limit an input passed.
type Error struct {
	// Line is where that happened in a text, counted from 1, or 0 if that is not known.
	Line  int
	cause string
}

func (e *Error) Error() string { return e.cause }

// Exceeded reports whether err is about a limit, and not about syntax.
func Exceeded(err error) bool {
	_, ok := errors.AsType[*Error](err)
	return ok
}

func exceeded(format string, args ...any) *Error { return &Error{cause: fmt.Sprintf(format, args...)} }

func tooDeep() *Error { return exceeded("it nests more than %d levels deep", MaxDepth) }

func (m *Meter) addValues(n int) *Error {
	if m.values += n; m.values > m.maxValues {
		return exceeded("it has more than %d values", m.maxValues)
	}
	return nil
}

func (m *Meter) addAliasBytes(n int) *Error {
	if m.aliasBytes += n; m.aliasBytes > m.maxAliasBytes {
		return exceeded("its aliases add more than %d MiB", m.maxAliasBytes>>20)
	}
	return nil
}

// nesting follows the lists and maps that are open at one point of a text.
type nesting struct {
	meter   *Meter
	entries []int // of each, from the outermost
	err     *Error
}

func (n *nesting) open() {
	if n.entries = append(n.entries, 0); len(n.entries) > MaxDepth {
		n.err = tooDeep()
	}
}

func (n *nesting) close() { n.entries = n.entries[:max(len(n.entries)-1, 0)] }

// entry counts a value of the innermost list or map.
func (n *nesting) entry() {
	n.value()
	if last := len(n.entries) - 1; last >= 0 && n.err == nil {
		if n.entries[last]++; n.entries[last] > n.meter.maxEntries {
			n.err = exceeded("it has a list or a map with more than %d values", n.meter.maxEntries)
		}
	}
}

func (n *nesting) value() {
	if n.err == nil {
		n.err = n.meter.addValues(1)
	}
}

// asError keeps a nil *Error from becoming an error that is not nil.
func asError(err *Error) error {
	if err == nil {
		return nil
	}
	return err
}
