package rig

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"syscall"
)

// Root returns the top of the checkout that holds the working directory.
func Root() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	// go.mod would not do as the mark: the checkout has nested modules.
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "hack", "setup.sh")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("the working directory is outside the edgeproxy checkout")
}

// Tool returns the path of a program that hack/setup.sh provides.
func Tool(name string) (string, error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	path := filepath.Join(root, ".tools", "bin", name)
	if _, err := os.Stat(path); err != nil {
		return "", fmt.Errorf("%s is missing, run make tools: %w", name, err)
	}
	return path, nil
}

// Edgeproxy returns the path of the product's binary: EDGEPROXY_BIN, or else a
// build of the checkout, which has the race detector if the caller has.
func Edgeproxy() (string, error) {
	if path := os.Getenv("EDGEPROXY_BIN"); path != "" {
		return filepath.Abs(path)
	}
	return buildOnce()
}

var buildOnce = sync.OnceValues(build)

// build keeps the binary in one place under a lock, so that of several test
// binaries only the first pays for linking it.
func build() (string, error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	dir, args := filepath.Join(root, ".tools", "build"), []string{"build"}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		dir, args = dir+"-race", append(args, "-race")
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	lock, err := os.Create(filepath.Join(dir, "lock"))
	if err != nil {
		return "", err
	}
	defer func() { _ = lock.Close() }()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", fmt.Errorf("lock %s: %w", lock.Name(), err)
	}
	path := filepath.Join(dir, "edgeproxy")
	cmd := exec.Command("go", append(args, "-o", path, "./cmd/edgeproxy")...)
	cmd.Dir = root
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build edgeproxy: %w\n%s", err, out)
	}
	return path, nil
}

// WriteFile replaces a file in one step, so that a process which watches it
// never reads half of it.
func WriteFile(path string, data []byte) error {
	if err := os.WriteFile(path+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
