//go:build linux

package disk

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

const childEnv = "DISK_TEST_CHILD_STORE"

// child runs the calling test again in a process of its own.
func child(t *testing.T, path string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=3m")
	cmd.Env = append(os.Environ(), childEnv+"="+path)
	return cmd
}

func generation(n int) []Op {
	ops := []Op{Drop("data"), Put("state", "generation", []byte(strconv.Itoa(n))), Erase()}
	for i := range 30 {
		ops = append(ops, Put("data", fmt.Sprint(n+i), bytes.Repeat([]byte{byte(n)}, 500*i)))
	}
	return ops
}

func TestKillInMidWrite(t *testing.T) {
	if path := os.Getenv(childEnv); path != "" {
		s, _, _ := open(t, path)
		for n := range 100000 {
			s.Write(generation(n)...)
			_, err := s.flush(true)
			check(t, err)
			fmt.Println(n)
		}
		return
	}
	path := storePath(t)
	for round := range 12 {
		cmd := child(t, path)
		out, err := cmd.StdoutPipe()
		check(t, err)
		check(t, cmd.Start())
		lines, acknowledged := bufio.NewScanner(out), -1
		for lines.Scan() {
			acknowledged, err = strconv.Atoi(lines.Text())
			check(t, err)
			if acknowledged == 2 {
				time.Sleep(time.Duration(round) * 300 * time.Microsecond) // Moves the kill through the commit.
				check(t, cmd.Process.Kill())
			}
		}
		if err := cmd.Wait(); err == nil || acknowledged < 2 {
			t.Fatalf("the writer ended by itself: %v", err)
		}
		s, got, logged := open(t, path)
		n, _ := strconv.Atoi(string(got["state"]["generation"]))
		want := Contents{}
		for _, op := range generation(n) {
			want.model(op)
		}
		if logged.Len() > 0 || n < acknowledged || !same(got, want) {
			t.Fatalf("generation %d is torn, or older than %d; log %q", n, acknowledged, logged)
		}
		check(t, s.Close())
	}
}

func TestFullDisk(t *testing.T) {
	if os.Getenv(childEnv) == "" {
		if out, err := child(t, t.TempDir()).CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	var room syscall.Rlimit
	check(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &room))
	defer func() { check(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &room)) }()
	// With 0 the file cannot even be made.
	for _, c := range []struct {
		limit   uint64
		filling Op
	}{{0, Op{}}, {64 << 10, Op{}}, {64 << 10, Filling("pods", "old", nil)}} {
		synctest.Test(t, func(t *testing.T) {
			check(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: c.limit, Max: room.Max}))
			path, large := storePath(t), make([]byte, 1<<20)
			s, _, logged := open(t, path)
			pass, stop := run(t, s)
			defer stop()
			s.Write(Put("pods", "old", nil))
			pass(time.Second)
			s.Write(Put("pods", "large", large), Delete("pods", "old"), c.filling)
			for i := range 200 {
				name := fmt.Sprint(i)
				s.Write(Put("pods", name, nil), Put(name, "k", nil))
				pass(100 * time.Millisecond)
				s.Write(Delete("pods", name), Drop(name))
			}
			pass(time.Minute)
			if s.Err() == nil || strings.Count(logged.String(), "full disk") != 1 {
				t.Errorf("Err = %v, log %q", s.Err(), logged)
			}
			s.fileIO.Lock()
			if b := s.committing.buckets; len(b) != 1 || len(b["pods"].keys) > 2 {
				t.Errorf("%d buckets and %d pods are pending", len(b), len(b["pods"].keys))
			}
			s.fileIO.Unlock()

			check(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &room))
			pass(maxRetryDelay)
			check(t, s.Err())
			expectStored(t, path, Contents{"pods": {"large": large}})
		})
	}
}

func TestNothingStaysMapped(t *testing.T) {
	path := storePath(t)
	s, _, _ := open(t, path)
	flush(t, s, Put("a", "b", make([]byte, 1<<20)))
	if bytes.Contains(readFile(t, "/proc/self/maps"), []byte(path)) {
		t.Error("the file is still mapped")
	}
}
