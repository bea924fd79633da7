package disk

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	bolt "go.etcd.io/bbolt"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func storePath(t testing.TB) string { return filepath.Join(t.TempDir(), "store.db") }

func open(t testing.TB, path string) (*Store, Contents, *bytes.Buffer) {
	t.Helper()
	logged := &bytes.Buffer{}
	s, contents, err := Open(path, slog.New(slog.NewTextHandler(logged, nil)))
	check(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s, contents, logged
}

func flush(t testing.TB, s *Store, ops ...Op) {
	t.Helper()
	s.Write(ops...)
	_, err := s.flush(false)
	check(t, err)
}

func readFile(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	check(t, err)
	return data
}

func expectStored(t testing.TB, path string, want Contents) {
	t.Helper()
	got, err := load(path, copies{})
	check(t, err)
	if !same(got, want) {
		t.Fatalf("stored contents (-want +got):\n%s", cmp.Diff(want, got))
	}
}

func same(a, b Contents) bool {
	return maps.EqualFunc(a, b, func(x, y map[string][]byte) bool { return maps.EqualFunc(x, y, bytes.Equal) })
}

// model applies an op to a plain map.
func (c Contents) model(op Op) {
	switch op.kind {
	case opPut:
		if c[op.bucket] == nil {
			c[op.bucket] = map[string][]byte{}
		}
		c[op.bucket][op.key] = op.value
	case opDelete:
		delete(c[op.bucket], op.key)
	case opDrop:
		delete(c, op.bucket)
	}
	if len(c[op.bucket]) == 0 {
		delete(c, op.bucket)
	}
}

func randomOp(r *rand.Rand) Op {
	long := strings.Repeat("long", 10000)
	bucket := []string{"pods", "pods", "pods", "", metaBucket, long}[r.IntN(6)]
	key := fmt.Sprint(r.IntN(300))
	if r.IntN(50) == 0 {
		key = []string{"", long}[r.IntN(2)]
	}
	if bucket == long {
		key = key[:min(1, len(key))]
	}
	switch n := r.IntN(400); {
	case n == 0:
		return Drop(bucket)
	case n == 1:
		return Erase()
	case n < 180:
		return Delete(bucket, key)
	}
	return Put(bucket, key, bytes.Repeat([]byte{byte(r.Uint32())}, r.IntN(1<<r.IntN(14))))
}

func TestRandomOpsMatchAMap(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	path, want := storePath(t), Contents{}
	s, _, _ := open(t, path)
	for round := range 120 {
		for range r.IntN(200) {
			op := randomOp(r)
			want.model(op)
			s.Write(op)
		}
		if round%20 == 19 {
			check(t, s.Close())
			s, _, _ = open(t, path)
		}
		flush(t, s)
		expectStored(t, path, want)
	}
	if info, err := os.Stat(path); err != nil || info.Mode() != 0o600 {
		t.Errorf("stat = %v, %v", info, err)
	}
}

func TestJoiningBatchesKeepsTheOrder(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	var whole, joined, replayed batch
	for range 50 {
		var part batch
		for range 100 {
			op := randomOp(r)
			op.value = op.value[:min(4, len(op.value))]
			whole.add(op)
			part.add(op)
		}
		replayed.add(slices.Collect(part.all())...)
		joined.join(part)
	}
	fields := cmp.AllowUnexported(batch{}, bucketChanges{}, Op{})
	if !cmp.Equal(whole, joined, fields) || !cmp.Equal(whole, replayed, fields) {
		t.Error("batches joined after failed commits differ from one batch of all their ops")
	}
}

// run starts the writer in a synctest bubble, and returns a function that lets
// simulated time pass.
func run(t *testing.T, s *Store) (pass func(time.Duration), stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- s.Run(ctx) }()
	return func(d time.Duration) { time.Sleep(d); synctest.Wait() }, func() { cancel(); check(t, <-done) }
}

func TestRunBatchesAndRests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := storePath(t)
		s, _, _ := open(t, path)
		pass, stop := run(t, s)
		for i := range 100 {
			s.Write(Put("b", "k", fmt.Append(nil, i)))
			pass(time.Millisecond)
		}
		pass(900 * time.Millisecond)
		expectStored(t, path, Contents{"b": {"k": []byte("99")}})
		before := readFile(t, path)
		s.Write(Put("b", "k", []byte("99")), Delete("b", "absent"), Drop("absent"))
		pass(time.Hour)
		if s.Commits() != 1 || !bytes.Equal(before, readFile(t, path)) {
			t.Errorf("%d commits, or a write with nothing changed", s.Commits())
		}
		s.Write(Put("b", "k", []byte("last")))
		stop()
		expectStored(t, path, Contents{"b": {"k": []byte("last")}})
	})
}

func TestEraseLeavesNoTrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := storePath(t)
		s, _, _ := open(t, path)
		pass, stop := run(t, s)
		defer stop()
		want := Contents{}
		for i, remove := range []Op{Delete("secrets", "a"), Put("secrets", "a", []byte("new")), Drop("secrets")} {
			secret := fmt.Appendf(nil, "hunter%d", i)
			for _, size := range []int{1, 5000, 300} {
				keep := Put("pods", fmt.Sprint(i, size), make([]byte, size))
				want.model(keep)
				flush(t, s, keep, Put("secrets", "a", bytes.Repeat(secret, size)))
			}
			if !bytes.Contains(readFile(t, path), secret) {
				t.Fatal("the secret was never in the file")
			}
			s.Write(remove, Erase())
			pass(eraseInterval + time.Second)
			if bytes.Contains(readFile(t, path), secret) {
				t.Errorf("%s is still in the file", secret)
			}
		}
		expectStored(t, path, want)
	})
}

func TestOpenFinishesAnErasure(t *testing.T) {
	path := storePath(t)
	s, _, _ := open(t, path)
	secret := []byte("hunter2")
	flush(t, s, Put("secrets", "a", bytes.Repeat(secret, 5000)))
	flush(t, s, Drop("secrets"))
	check(t, s.Close())
	if !bytes.Contains(readFile(t, path), secret) {
		t.Fatal("there is nothing to erase")
	}
	open(t, path)
	if bytes.Contains(readFile(t, path), secret) {
		t.Error("the secret is still in the file")
	}
}

func TestNewerFormatIsLeftAlone(t *testing.T) {
	path := storePath(t)
	db, err := bolt.Open(path, 0o600, &bolt.Options{NoFreelistSync: true})
	check(t, err)
	check(t, db.Update(func(tx *bolt.Tx) error {
		meta, err := tx.CreateBucket([]byte("meta"))
		check(t, err)
		return meta.Put([]byte("format"), []byte("2"))
	}))
	check(t, db.Close())
	before := readFile(t, path)
	for range 2 { // A refusal must release the folder.
		if _, _, err := Open(path, slog.New(slog.DiscardHandler)); !errors.Is(err, errNewer) || !strings.Contains(err.Error(), path) {
			t.Errorf("Open = %v", err)
		}
	}
	if !bytes.Equal(before, readFile(t, path)) {
		t.Error("the file was changed")
	}
}

func TestSecondAgentIsRefused(t *testing.T) {
	path := storePath(t)
	open(t, path)
	if _, _, err := Open(path, slog.New(slog.DiscardHandler)); err == nil || !strings.Contains(err.Error(), "another agent") {
		t.Errorf("Open = %v", err)
	}
}

func TestRemovedFileIsNotRebuiltInPart(t *testing.T) {
	path := storePath(t)
	s, _, _ := open(t, path)
	check(t, os.Remove(path))
	s.Write(Put("pods", "a", nil))
	if err := s.Close(); err == nil || !strings.Contains(err.Error(), "restart the agent") {
		t.Errorf("Close = %v", err)
	}
	if _, err := os.Stat(path); err == nil {
		t.Error("a file with only the latest changes was made")
	}
}
