package config

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// watched is a config laid out as kubelet mounts a ConfigMap, on a fake clock.
type watched struct {
	t       *testing.T
	dir     string
	reload  chan os.Signal
	reports chan string // the denied node, or "error"
}

func denying(node string) string { return head + "deniedNodes: [" + node + "]\n" }

func watch(t *testing.T, test func(*watched)) {
	synctest.Test(t, func(t *testing.T) {
		w := &watched{t, t.TempDir(), make(chan os.Signal), make(chan string, 100)}
		w.swap("first")
		w.check(os.Symlink("..data/c.yaml", w.path()))
		loaded, err := Load(w.path(), registry(t))
		w.check(err)
		go Watch(t.Context(), loaded, w.reload, func(c *Config, err error) {
			if err != nil {
				w.reports <- "error"
			} else {
				w.reports <- strings.Join(c.DeniedNodes, ",")
			}
		})
		test(w)
	})
}

func (w *watched) path() string { return filepath.Join(w.dir, "c.yaml") }

func (w *watched) check(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *watched) write(path, text string) { w.check(os.WriteFile(path, []byte(text), 0o600)) }

func (w *watched) swap(node string) {
	w.check(os.Mkdir(filepath.Join(w.dir, node), 0o700))
	w.write(filepath.Join(w.dir, node, "c.yaml"), denying(node))
	w.check(os.Symlink(node, filepath.Join(w.dir, "..tmp")))
	w.check(os.Rename(filepath.Join(w.dir, "..tmp"), filepath.Join(w.dir, "..data")))
}

func (w *watched) expect(within time.Duration, want ...string) {
	w.t.Helper()
	time.Sleep(within)
	synctest.Wait()
	var got []string
	for len(w.reports) > 0 {
		got = append(got, <-w.reports)
	}
	if !slices.Equal(got, want) {
		w.t.Fatalf("got reports %q, want %q", got, want)
	}
}

func TestWatchSeesEveryKindOfWrite(t *testing.T) {
	watch(t, func(w *watched) {
		w.swap("before-the-first-look")
		w.expect(2*pollInterval, "before-the-first-look")
		w.expect(time.Minute)

		w.write(w.path(), denying("in-place"))
		w.expect(2*pollInterval, "in-place")

		w.write(w.path()+".new", denying("renamed"))
		w.check(os.Rename(w.path()+".new", w.path()))
		w.expect(2*pollInterval, "renamed")

		w.write(w.path(), denying("renamed"))
		w.expect(time.Minute)
	})
}

func TestWatchSkipsAHalfWrittenFile(t *testing.T) {
	watch(t, func(w *watched) {
		w.write(w.path(), head)
		w.expect(pollInterval)
		w.write(w.path(), denying("whole"))
		w.expect(time.Minute, "whole")
	})
}

func TestWatchReportsAFaultOnceAndItsRepair(t *testing.T) {
	watch(t, func(w *watched) {
		w.write(w.path(), "nonsense")
		w.expect(time.Minute, "error")
		w.check(os.Remove(w.path()))
		w.expect(time.Minute, "error")
		w.write(w.path(), denying("first"))
		w.expect(time.Minute, "first")
	})
}

func TestWatchReloadsOnASignal(t *testing.T) {
	watch(t, func(w *watched) {
		w.reload <- syscall.SIGHUP
		w.expect(0, "first")

		w.write(w.path(), denying("brief"))
		w.reload <- syscall.SIGHUP
		w.expect(0, "brief")
		w.write(w.path(), denying("first"))
		w.expect(time.Minute, "first")
	})
}
