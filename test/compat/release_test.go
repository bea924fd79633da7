//go:build compat

package compat

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"edgeproxy.io/edgeproxy/test/rig"
)

// build is a source tree and the binary made from it.
type build struct {
	name   string
	dir    string
	binary string
}

// forEachRelease runs test once for each commit in releases.txt.
func forEachRelease(t *testing.T, test func(t *testing.T, released, today build)) {
	today := build{name: "today", dir: rig.Must(rig.Root())(t), binary: rig.Must(rig.Edgeproxy())(t)}
	for line := range strings.Lines(string(rig.Must(os.ReadFile("releases.txt"))(t))) {
		commit := strings.TrimSpace(line)
		if commit == "" || strings.HasPrefix(commit, "#") {
			continue
		}
		released := buildRelease(t, today.dir, commit)
		t.Run(released.name, func(t *testing.T) { test(t, released, today) })
	}
}

// buildRelease builds a commit by its own Makefile, unless the user's cache has
// that build already.
func buildRelease(t *testing.T, repository, commit string) build {
	cache := filepath.Join(rig.Must(os.UserCacheDir())(t), "edgeproxy", "releases")
	rig.Check(t, os.MkdirAll(cache, 0o755))
	dir := filepath.Join(cache, commit)
	released := build{name: fmt.Sprintf("%.7s", commit), dir: dir, binary: filepath.Join(dir, "bin", "edgeproxy")}

	// Checkouts share the cache.
	lock := rig.Must(os.Create(dir + ".lock"))(t)
	defer func() { _ = lock.Close() }()
	rig.Check(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))
	complete := filepath.Join(dir, ".complete")
	if _, err := os.Stat(complete); err == nil {
		return released
	}

	ctx, archive := t.Context(), filepath.Join(t.TempDir(), "release.tar")
	if _, err := run(ctx, repository, "git", "archive", "--output", archive, commit); err != nil {
		t.Fatalf("cannot read the released commit %s from git history; in a shallow clone, run `git fetch --unshallow`\n%v", released.name, err)
	}
	rig.Check(t, os.RemoveAll(dir))
	rig.Check(t, os.Mkdir(dir, 0o755))
	rig.Must(run(ctx, dir, "tar", "-xf", archive))(t)
	rig.Must(run(ctx, dir, "make", "build", "VERSION="+released.name))(t)
	rig.Check(t, os.WriteFile(complete, nil, 0o644))
	return released
}

// run runs a program in dir and returns its standard output. The error includes
// its standard error.
func run(ctx context.Context, dir, program string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %w: %s", filepath.Base(program), strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(out), err
}

// edgeproxy runs the build's binary.
func (b build) edgeproxy(ctx context.Context, args ...string) (string, error) {
	return run(ctx, b.dir, b.binary, args...)
}

// read returns a file of the build's source tree.
func (b build) read(t *testing.T, path string) []byte {
	t.Helper()
	return rig.Must(os.ReadFile(filepath.Join(b.dir, path)))(t)
}
