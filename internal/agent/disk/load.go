package disk

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

var errNewer = errors.New("it was written by a newer release")

// load reads and checks the whole file, and never writes to it.
func load(path string, values copies) (Contents, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, errors.New("it is not a regular file; move it away")
	case info.Size() == 0:
		return nil, fmt.Errorf("%w: it is empty", errDamaged)
	}
	var contents Contents
	err = withDB(path, os.O_RDONLY, func(db *bolt.DB, raw *os.File) error {
		return db.View(func(tx *bolt.Tx) (err error) {
			contents, err = read(tx, raw, values)
			return err
		})
	})
	var errno syscall.Errno
	switch {
	case err == nil:
		return contents, nil
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, errors.New("another process has it open; stop that process, or use another --data-dir")
	case errors.Is(err, errNewer), errors.Is(err, errDamaged):
		return nil, err
	case errors.As(err, &errno) && errno != syscall.EIO:
		return nil, err // No permission or no memory is no reason to give the data up.
	}
	return nil, fmt.Errorf("%w: %w", errDamaged, err)
}

func read(tx *bolt.Tx, raw *os.File, values copies) (Contents, error) {
	pages, err := newPageMap(tx, raw)
	if err != nil {
		return nil, err
	}
	records := recordReader{contents: Contents{}, values: values}
	if err := pages.walkTree(records.take); err != nil {
		return nil, err
	}
	meta := tx.Bucket([]byte(metaBucket))
	if meta == nil {
		return nil, errors.New("it has no format version")
	}
	version, err := strconv.Atoi(string(meta.Get([]byte(formatKey))))
	if err != nil || version < 1 {
		return nil, errors.New("its format version is unreadable")
	}
	if version > formatVersion {
		return nil, fmt.Errorf("%w (format %d; this one reads format %d). Run that release again, or move the file away to start with an empty store",
			errNewer, version, formatVersion)
	}
	if err := pages.walkFreelist(); err != nil {
		return nil, err
	}
	if records.err != nil {
		return nil, records.err
	}
	if records.total != checksumOf(meta.Get([]byte(totalKey))) {
		return nil, errors.New("records are missing")
	}
	return records.contents, nil
}

// recordReader collects the records as their pages are checked. Reading them through bbolt
// would map the whole file. Its error waits for the format's version, which may explain it.
type recordReader struct {
	contents Contents
	values   copies
	total    uint64
	err      error
}

func (r *recordReader) take(e entry) {
	if r.err == nil && string(e.bucket) != metaBucket {
		r.err = r.add(e)
	}
}

func (r *recordReader) add(e entry) error {
	switch {
	case e.bucket == nil && e.isBucket:
		return nil
	case e.bucket == nil:
		return fmt.Errorf("%.100q is not a bucket", e.key)
	case e.isBucket:
		return fmt.Errorf("%.100q in %.100q is not a record", e.key, e.bucket)
	}
	parsed, err := parseRecord(e.value)
	if err != nil {
		return fmt.Errorf("record %.100q in %.100q: %w", e.key, e.bucket, err)
	}
	if !bytes.Equal(e.bucket, boltName(parsed.bucket)) || !bytes.Equal(e.key, boltName(parsed.key)) {
		return fmt.Errorf("record %.100q in %.100q is misplaced", e.key, e.bucket)
	}
	r.contents.apply(Put(parsed.bucket, parsed.key, r.values.of(parsed.value)))
	r.total += checksumOf(e.value)
	return nil
}
