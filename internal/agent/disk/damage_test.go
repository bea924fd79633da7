package disk

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cespare/xxhash/v2"
)

// sample is a store with branch, overflow, inline and free pages.
type sample struct {
	data []byte
	// last and previous are the two commits that the file describes.
	last, previous Contents
}

func newSample(t testing.TB) sample {
	path := storePath(t)
	s, _, _ := open(t, path)
	ops := []Op{Put("small", "a", []byte("b")), Put("large", "a", bytes.Repeat([]byte("x"), 9000))}
	for i := range 20 {
		ops = append(ops, Put("pods", fmt.Sprint("pod-", i), bytes.Repeat([]byte{byte(i)}, 300)))
	}
	flush(t, s, ops...)
	previous, err := load(path, copies{})
	check(t, err)
	flush(t, s, Delete("pods", "pod-3"))
	last, err := load(path, copies{})
	check(t, err)
	return sample{data: readFile(t, path), last: last, previous: previous}
}

// judge checks that data is either read as a true commit or known as damaged.
func (s sample) judge(t testing.TB, path string, data []byte) (damaged bool) {
	t.Helper()
	check(t, os.WriteFile(path, data, 0o600))
	got, err := load(path, copies{})
	switch {
	case errors.Is(err, errDamaged):
		return true
	case errors.Is(err, errNewer): // The damage made a larger number of the version.
	case err != nil:
		t.Fatalf("neither read nor known as damaged: %v", err)
	case !same(got, s.last) && !same(got, s.previous):
		t.Fatal("read contents that were never committed")
	}
	return false
}

func TestDamageIsNeverMistakenForData(t *testing.T) {
	s, path := newSample(t), storePath(t)
	size, damaged := os.Getpagesize(), 0
	for start := 0; start < len(bytes.TrimRight(s.data, "\x00")); start += size {
		variants := [][]byte{s.data[:start], s.data[:start+100]}
		for _, fill := range [][]byte{make([]byte, size), bytes.Repeat([]byte{0xff}, size), s.data[4*size:][:size]} {
			variants = append(variants, slices.Concat(s.data[:start], fill, s.data[start+size:]))
		}
		for offset := range 64 {
			data := slices.Clone(s.data)
			data[start+offset] ^= 1 << (offset % 3)
			variants = append(variants, data)
		}
		for _, data := range variants {
			if s.judge(t, path, data) {
				damaged++
			}
		}
	}
	if damaged < 100 {
		t.Errorf("only %d variants were damaged; the test misses the live pages", damaged)
	}
}

func FuzzDamagedFile(f *testing.F) {
	s := newSample(f)
	for page := range uint32(14) {
		f.Add(page*4096+10, []byte{0xff, 0xff})
		f.Add(page*4096+16, []byte{byte(page)})
		f.Add(page*4096+24, []byte{byte(page)})
	}
	f.Fuzz(func(t *testing.T, offset uint32, patch []byte) {
		data, path := slices.Clone(s.data), storePath(t)
		copy(data[offset%uint32(len(data)):], patch)
		s.judge(t, path, data)
		if _, err := load(path, copies{}); errors.Is(err, errNewer) {
			return
		}
		// Whatever was accepted must also be safe to write to.
		store, want, _ := open(t, path)
		for _, op := range []Op{Put("pods", "pod-1", make([]byte, 5000)), Delete("pods", "pod-7"), Drop("large")} {
			want.model(op)
			store.Write(op)
		}
		check(t, store.Close())
		expectStored(t, path, want)
	})
}

func TestDamagedFileIsSetAside(t *testing.T) {
	s, path := newSample(t), storePath(t)
	flipped := bytes.ReplaceAll(s.data, []byte("xxxx"), []byte("xxxy"))
	for _, data := range [][]byte{{}, []byte("not a store"), s.data[:20000], flipped} {
		check(t, os.WriteFile(path, data, 0o600))
		store, contents, logged := open(t, path)
		if len(contents) != 0 || !strings.Contains(logged.String(), "WARN") {
			t.Errorf("%d buckets, log %q", len(contents), logged)
		}
		if !bytes.Equal(readFile(t, path+damagedSuffix), data) {
			t.Error("the newest damaged file was not kept")
		}
		store.Write(Put("a", "b", []byte("c")))
		check(t, store.Close())
		expectStored(t, path, Contents{"a": {"b": []byte("c")}})
	}
}

func FuzzRecord(f *testing.F) {
	f.Add([]byte{})
	f.Add(record{}.encode()[checksumSize:])
	f.Add(record{bucket: "pods", key: "default/a", value: []byte("{}")}.encode()[checksumSize:])
	f.Add(binary.AppendUvarint(nil, 1<<63))
	f.Add(bytes.Repeat([]byte{0xff}, 20))
	f.Fuzz(func(t *testing.T, body []byte) {
		data := append(binary.BigEndian.AppendUint64(nil, xxhash.Sum64(body)), body...)
		if r, err := parseRecord(data); err == nil {
			again, err := parseRecord(r.encode())
			if err != nil || again.bucket != r.bucket || again.key != r.key || !bytes.Equal(again.value, r.value) {
				t.Errorf("%v came back as %v, %v", r, again, err)
			}
		}
		data[len(data)-1] ^= 1
		if _, err := parseRecord(data); err == nil {
			t.Error("a flipped bit went unnoticed")
		}
	})
}
