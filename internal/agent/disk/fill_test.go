package disk

import (
	"bytes"
	"fmt"
	"io"
	"runtime"
	"slices"
	"testing"

	bolt "go.etcd.io/bbolt"
)

// fill returns a first sync of n values of 2 KiB, and a change to another bucket.
func fill(n int) (ops []Op, want Contents) {
	want = Contents{}
	ops = []Op{Put("other", "k", []byte("new")), Filling("things", "header", []byte("incomplete")), Put("things", "header", []byte("complete"))}
	for i := range n {
		ops = append(ops, Put("things", fmt.Sprint("thing-", i), bytes.Repeat(fmt.Appendf(nil, "%08d", i), 256)))
	}
	for _, op := range ops {
		want.model(op)
	}
	return ops, want
}

func transactions(t *testing.T, path string) (count int) {
	t.Helper()
	db, err := bolt.Open(path, 0o600, &bolt.Options{ReadOnly: true})
	check(t, err)
	check(t, db.View(func(tx *bolt.Tx) error { count = tx.ID(); return nil }))
	check(t, db.Close())
	return count
}

func TestOnlyALargeFillingIsCommittedInParts(t *testing.T) {
	const large = 4*partBytes/2048 + 10 // five parts
	isFilling := func(op Op) bool { return op.kind == opFilling }
	for name, c := range map[string]struct {
		values int
		alter  func([]Op) []Op
		want   int
	}{
		"large":        {large, slices.Clone[[]Op], 6},
		"small":        {10, slices.Clone[[]Op], 1},
		"in use":       {large, func(ops []Op) []Op { return slices.DeleteFunc(ops, isFilling) }, 1},
		"after a drop": {large, func(ops []Op) []Op { return slices.Insert(ops, 0, Drop("things")) }, 1},
	} {
		path := storePath(t)
		s, _, _ := open(t, path)
		flush(t, s, Put("things", "header", []byte("old")))
		before := transactions(t, path)
		ops, want := fill(c.values)
		flush(t, s, c.alter(ops)...)
		expectStored(t, path, want)
		if got := transactions(t, path) - before; got != c.want {
			t.Errorf("%s: %d transactions, want %d", name, got, c.want)
		}
	}
}

func TestPartsLeaveTheRestOfTheBatchAlone(t *testing.T) {
	path := storePath(t)
	s, _, _ := open(t, path)
	flush(t, s, Put("other", "k", []byte("old")))
	ops, whole := fill(600)
	s.Write(ops...)
	s.writeJournal(false)
	var b batch
	b.add(ops...)
	_, err := s.file.commitParts(&b)
	check(t, err)

	// A power cut leaves the file, and a kill the journal too.
	_, partial := fill(600)
	partial["other"]["k"], partial["things"]["header"] = []byte("old"), []byte("incomplete")
	expectStored(t, path, partial)
	if len(s.journal.bootID) > 0 && !same(killedCopy(t, path, slices.Clone), whole) {
		t.Error("a kill between the parts lost some of the batch")
	}
}

func TestEqualValuesAreReadOnce(t *testing.T) {
	path := storePath(t)
	s, _, _ := open(t, path)
	flush(t, s, Put("a", "k", []byte("same")), PutPrefixed("b", "k", []byte("sa"), []byte("me")), Put("c", "k", []byte("else")))
	values := copies{}
	got, err := load(path, values)
	check(t, err)
	journaled := readEntries(entryReader(PutPrefixed("d", "k", []byte("s"), []byte("ame"))), values)
	first := &got["a"]["k"][0]
	if &got["b"]["k"][0] != first || &journaled[0].value[0] != first || string(got["c"]["k"]) != "else" {
		t.Errorf("%q and %q do not share their equal values", got, journaled[0].value)
	}
}

func TestAnEntryIsNotEncodedWhole(t *testing.T) {
	ops, _ := fill(4096)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	size, err := writeEntry(io.Discard, slices.Values(ops))
	runtime.ReadMemStats(&after)
	check(t, err)
	if allocated := int(after.TotalAlloc - before.TotalAlloc); allocated > size/8 {
		t.Errorf("an entry of %d bytes allocated %d", size, allocated)
	}
	if got := len(encodeEntry(ops)); got != size {
		t.Errorf("an entry of %d bytes was said to have %d", got, size)
	}
	if got := len(readEntries(entryReader(ops...), copies{})); got != len(ops) {
		t.Errorf("%d of %d ops came back", got, len(ops))
	}
}
