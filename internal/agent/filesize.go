package agent

import (
	"os"
	"sync"

	"edgeproxy.io/edgeproxy/internal/certs"
)

// fileSize gives a file's size, or the last one known while the disk is slow.
type fileSize struct {
	path     string
	reloader *certs.Reloader

	mu    sync.Mutex
	bytes int64
	err   error
}

func newFileSize(path string) *fileSize {
	f := &fileSize{path: path}
	f.reloader = certs.NewReloader(f.stat)
	f.stat()
	return f
}

func (f *fileSize) stat() {
	info, err := os.Stat(f.path)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.err = err; err == nil {
		f.bytes = info.Size()
	}
}

func (f *fileSize) get() (int64, error) {
	f.reloader.Reload()
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.bytes, f.err
}
