//go:build node

package noderig

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"edgeproxy.io/edgeproxy/test/rig"
)

// hostInit is process 1 of a host, and takes its name and its folder. The
// preparation covers /run, so the folder is mounted again from the working
// directory. /var/lib/cni holds the last address that a pod was given.
const hostInit = `cd "$2"` + preparation + `
mkdir -p "$2" var-lib-cni /var/lib/cni
mount --no-canonicalize --bind . "$2"
mount --make-rshared "$2"
mount --bind "$2/var-lib-cni" /var/lib/cni
busybox hostname "$1"
touch ` + bootedFile + `
` + Idle

const bootedFile = "/run/booted"

// host is a machine's own network, mount, process and UTS namespaces, prepared
// as those of the tests are. Only its folder outlasts a shutdown. A nil host
// stands for the tests' namespaces.
type host struct {
	unshare *rig.Process
}

func newHost(name, dir string) *host {
	return &host{unshare: &rig.Process{Name: "host " + name, Path: "unshare", LogFile: filepath.Join(dir, "host.log"), Args: []string{
		"--net", "--mount", "--pid", "--uts", "--fork", "--kill-child", "--mount-proc", "--propagation", "private",
		"sh", "-ec", hostInit, "sh", name, dir,
	}}}
}

// boot makes the namespaces. They stay only if their preparation succeeds.
func (h *host) boot(ctx context.Context) error {
	if err := h.unshare.Start(); err != nil {
		return err
	}
	err := h.unshare.Await(ctx, func() error {
		_, err := os.Stat(h.proc("root", bootedFile))
		return err
	})
	if err != nil {
		h.shutDown()
	}
	return err
}

// shutDown kills process 1, and so every other.
func (h *host) shutDown() { h.unshare.Kill() }

// pid names the host's network namespace to the program ip.
func (h *host) pid() string { return strconv.Itoa(h.unshare.PID()) }

func (h *host) proc(elements ...string) string {
	return filepath.Join(append([]string{"/proc", h.pid()}, elements...)...)
}

// Do implements rig.Host.
func (h *host) Do(f func() error) error {
	if h == nil {
		return f()
	}
	if !h.unshare.Running() {
		return fmt.Errorf("%s has no power", h.unshare.Name)
	}
	// The mount namespace comes last, as it has another /proc.
	return enter(f, h.proc("ns/net"), h.proc("ns/uts"), h.proc("ns/pid_for_children"), h.proc("ns/mnt"))
}

func (h *host) run(program string, args ...string) (out string, err error) {
	err = h.Do(func() (err error) {
		out, err = run(program, args...)
		return err
	})
	return out, err
}

// script runs lines of shell until one fails.
func (h *host) script(lines ...string) error {
	_, err := h.run("sh", "-ec", strings.Join(lines, "\n"))
	return err
}

// enter calls f on a thread that has joined the namespaces at some paths.
func enter(f func() error, paths ...string) error {
	result := make(chan error)
	go func() {
		// A thread that is still locked ends with its goroutine, so no other runs on it.
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread cannot end. While it is locked here, the next try gets another.
			defer runtime.UnlockOSThread()
			result <- enter(f, paths...)
			return
		}
		err := join(paths)
		if err == nil {
			err = f()
		}
		result <- err
	}()
	return <-result
}

func join(paths []string) error {
	// A thread that shares its root folder with others may not change its mount namespace.
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return fmt.Errorf("give a thread its own root folder: %w", err)
	}
	for _, path := range paths {
		namespace, err := os.Open(path)
		if err != nil {
			return err
		}
		err = unix.Setns(int(namespace.Fd()), 0)
		_ = namespace.Close()
		if err != nil {
			return fmt.Errorf("join the namespace %s: %w", path, err)
		}
	}
	return nil
}
