package certs

import (
	"bytes"
	"log/slog"
	"os"
	"slices"
	"sync/atomic"
	"time"
)

const checkInterval = time.Second

// watched is a value parsed from files. It compares their content, not their
// times, which a wrong clock or a swapped symbolic link would defeat.
type watched[T any] struct {
	paths    []string
	parse    func(content [][]byte) (T, error)
	log      *slog.Logger
	value    atomic.Pointer[T]
	checked  atomic.Pointer[time.Time] // when the files were last read
	reloader *Reloader

	// Only the reloader's one call at a time uses these.
	content   [][]byte // what value was parsed from
	complaint string   // the last failure logged, so that it is logged once
}

func watch[T any](paths []string, log *slog.Logger, parse func([][]byte) (T, error)) (*watched[T], error) {
	w := &watched[T]{paths: paths, parse: parse, log: log}
	w.reloader = NewReloader(w.refresh)
	if _, err := w.reload(); err != nil {
		return nil, err
	}
	return w, nil
}

// Current returns the last value that the files held whole. It looks at the files
// at most once a second, and returns the same pointer until they change. It does not
// wait for a slow disk: see Reloader.
func (w *watched[T]) Current() T {
	if time.Since(*w.checked.Load()) >= checkInterval {
		w.reloader.Reload()
	}
	return *w.value.Load()
}

// File returns the path of the file that holds the certificates.
func (w *watched[T]) File() string { return w.paths[0] }

func (w *watched[T]) refresh() {
	changed, err := w.reload()
	if err != nil {
		if w.complaint != err.Error() {
			w.complaint = err.Error()
			w.log.Warn("cannot use the changed certificate files; keeping the previous certificates", "files", w.paths, "error", err)
		}
		return
	}
	w.complaint = ""
	if changed {
		w.log.Info("loaded rotated certificates", "files", w.paths)
	}
}

func (w *watched[T]) reload() (changed bool, err error) {
	defer func() { w.checked.Store(new(time.Now())) }()
	content := make([][]byte, len(w.paths))
	for i, path := range w.paths {
		if content[i], err = os.ReadFile(path); err != nil {
			return false, err
		}
	}
	if slices.EqualFunc(content, w.content, bytes.Equal) {
		return false, nil
	}
	value, err := w.parse(content)
	if err != nil {
		return false, err
	}
	w.content = content
	w.value.Store(&value)
	return true, nil
}
