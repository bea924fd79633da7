package disk

import (
	"bufio"
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// killedCopy returns what a new agent would find if this one were killed now,
// after alter has had its way with the journal.
func killedCopy(t *testing.T, path string, alter func([]byte) []byte) Contents {
	t.Helper()
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS(filepath.Dir(path))); err != nil {
		t.Fatal(err)
	}
	path = filepath.Join(dir, filepath.Base(path))
	if data, err := os.ReadFile(path + journalSuffix); err == nil {
		if err := os.WriteFile(path+journalSuffix, alter(data), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	s, contents, err := Open(path, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	if err := s.Close(); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(path + journalSuffix); err == nil {
		t.Error("the journal outlived its commit")
	}
	if stored, err := load(path, copies{}); err != nil || !cmp.Equal(stored, contents) {
		t.Errorf("the file holds %q, %v; Open returned %q", stored, err, contents)
	}
	return contents
}

func TestUncommittedWritesSurviveAKillButNotAReboot(t *testing.T) {
	path := filepath.Join(t.TempDir(), "store.db")
	s, _, err := Open(path, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	s.Write(Put("b", "k", []byte("1")), Put("gone", "k", []byte("1")))
	if _, err := s.flush(false); err != nil {
		t.Fatal(err)
	}
	s.Write(Put("b", "k", []byte("2")), Drop("gone"))
	s.writeJournal(false)
	s.Write(Delete("b", "k"), Put("b", "other", []byte("3")))
	s.writeJournal(false)

	committed := Contents{"b": {"k": []byte("1")}, "gone": {"k": []byte("1")}}
	for name, c := range map[string]struct {
		alter func([]byte) []byte
		want  Contents
	}{
		"killed":             {bytes.Clone, Contents{"b": {"other": []byte("3")}}},
		"killed in an entry": {func(b []byte) []byte { return b[:len(b)-1] }, Contents{"b": {"k": []byte("2")}}},
		"rebooted":           {func(b []byte) []byte { b[0] ^= 1; return b }, committed},
	} {
		if len(s.journal.bootID) == 0 {
			c.want = committed // this system has no boot ID
		}
		if diff := cmp.Diff(c.want, killedCopy(t, path, c.alter)); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func encodeEntry(ops []Op) []byte {
	var entry bytes.Buffer
	_, _ = writeEntry(&entry, slices.Values(ops))
	return entry.Bytes()
}

func parseEntries(data []byte) []Op {
	return readEntries(bufio.NewReader(bytes.NewReader(data)), copies{})
}

func FuzzJournal(f *testing.F) {
	f.Add(append(encodeEntry([]Op{Put("b", "k", []byte("v")), Erase()}), encodeEntry([]Op{Drop("b")})...))
	f.Fuzz(func(t *testing.T, data []byte) {
		ops := parseEntries(data)
		same := func(a, b Op) bool { return cmp.Equal(a, b, cmp.AllowUnexported(Op{})) }
		if again := parseEntries(encodeEntry(ops)); !slices.EqualFunc(ops, again, same) {
			t.Errorf("%v came back as %v", ops, again)
		}
	})
}

func entryReader(ops ...Op) *bufio.Reader { return bufio.NewReader(bytes.NewReader(encodeEntry(ops))) }
