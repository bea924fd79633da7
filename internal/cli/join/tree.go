package join

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"edgeproxy.io/edgeproxy/internal/atomicfile"
)

// tree is the file system below a root. Its methods take paths as the node sees them.
type tree struct {
	root   string // absolute, and without symbolic links
	folder *os.File
	// undo holds the steps that take back this run's changes, oldest first.
	undo []func() error
}

// file is a regular file or, with a target, a symbolic link.
type file struct {
	path    string
	content []byte
	mode    fs.FileMode
	target  string
	// unit must restart when the file changes.
	unit string
}

// openTree locks the tree until close. A root that does not exist is made by the first write.
func openTree(root string) (*tree, error) {
	absolute, err := filepath.Abs(root)
	if err != nil {
		return nil, err
	}
	t := &tree{root: resolve(absolute)}
	if t.folder, err = os.Open(t.root); errors.Is(err, fs.ErrNotExist) {
		return t, nil
	} else if err != nil {
		return nil, fmt.Errorf("--root: %w", err)
	}
	if info, statErr := t.folder.Stat(); statErr != nil || !info.IsDir() {
		err = fmt.Errorf("--root %s is not a folder", root)
	} else if t.live() && os.Geteuid() != 0 {
		err = errors.New("this command changes the machine; run it as root")
	} else {
		err = lock(t.folder)
	}
	if err != nil {
		t.close()
		return nil, err
	}
	return t, nil
}

func (t *tree) close() { _ = t.folder.Close() }

// resolve follows the symbolic links in as much of an absolute path as exists.
func resolve(name string) string {
	if resolved, err := filepath.EvalSymlinks(name); err == nil {
		return resolved
	}
	if parent := filepath.Dir(name); parent != name {
		return filepath.Join(resolve(parent), filepath.Base(name))
	}
	return name
}

// live reports whether the tree is that of the running system.
func (t *tree) live() bool { return t.root == "/" }

func (t *tree) at(name string) string { return filepath.Join(t.root, name) }

// contain refuses a path whose folder a symbolic link leads out of the root.
func (t *tree) contain(name string) error {
	folder := resolve(filepath.Dir(t.at(name)))
	if !t.live() && !strings.HasPrefix(folder+"/", t.root+"/") {
		return fmt.Errorf("%s leads to %s, which is outside --root", filepath.Dir(t.at(name)), folder)
	}
	return nil
}

func (t *tree) exists(name string) bool {
	_, err := os.Lstat(t.at(name))
	return err == nil
}

func (t *tree) read(name string) ([]byte, error) { return os.ReadFile(t.at(name)) }

// has reports whether a file is as it should be. Any link will do for a link.
func (t *tree) has(f file) bool {
	if f.target != "" {
		return t.exists(f.path)
	}
	content, err := t.read(f.path)
	return err == nil && bytes.Equal(content, f.content)
}

// missing returns the paths that writing a file would create, outermost first.
func (t *tree) missing(name string) []string {
	if name == "/" || t.exists(name) {
		return nil
	}
	return append(t.missing(path.Dir(name)), name)
}

// write puts a file in place, with its folders, and notes how to take that back.
func (t *tree) write(f file) error {
	if err := errors.Join(t.contain(f.path), os.MkdirAll(t.root, 0o755)); err != nil {
		return err
	}
	for _, folder := range t.missing(path.Dir(f.path)) {
		mode := fs.FileMode(0o755)
		if folder == dataDir {
			mode = 0o700
		}
		if err := os.Mkdir(t.at(folder), mode); err != nil {
			return err
		}
		t.undo = append(t.undo, func() error { return t.remove(folder) })
		// The agent's user must get through, whatever root's umask is.
		if err := os.Chmod(t.at(folder), mode); err != nil {
			return err
		}
	}
	name, undo := t.at(f.path), func() error { return t.remove(f.path) }
	if f.target != "" {
		t.undo = append(t.undo, undo)
		return os.Symlink(f.target, name)
	}
	put := func(content []byte, mode fs.FileMode) error {
		if err := atomicfile.Write(name, content, mode); err != nil {
			return err
		}
		return inheritOwner(name)
	}
	if info, err := os.Stat(name); err == nil {
		old, err := os.ReadFile(name)
		if err != nil {
			return err
		}
		undo = func() error { return put(old, info.Mode().Perm()) }
	}
	t.undo = append(t.undo, undo)
	return put(f.content, f.mode)
}

// remove removes a file, the agent's data folder with all in it, or another folder if that is empty.
func (t *tree) remove(name string) error {
	if err := t.contain(name); err != nil {
		return err
	}
	if name == dataDir {
		if err := t.emptyDataDir(); err != nil {
			return err
		}
	}
	if entries, _ := os.ReadDir(t.at(name)); len(entries) > 0 || !t.exists(name) {
		return nil
	}
	return os.Remove(t.at(name))
}

// emptyDataDir keeps the folder itself, which may be a mount or a link to another disk.
func (t *tree) emptyDataDir() error {
	if err := t.contain(certFile); err != nil || !t.exists(dataDir) {
		return err
	}
	entries, err := os.ReadDir(t.at(dataDir))
	for _, entry := range entries {
		err = errors.Join(err, os.RemoveAll(t.at(path.Join(dataDir, entry.Name()))))
	}
	return err
}

// rollBack takes back every write.
func (t *tree) rollBack() (err error) {
	for _, undo := range slices.Backward(t.undo) {
		err = errors.Join(err, undo())
	}
	t.undo = nil
	return err
}
