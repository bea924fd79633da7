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
func load(path string) (Contents, error) {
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
			contents, err = read(tx, raw)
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

func read(tx *bolt.Tx, raw *os.File) (Contents, error) {
	pages, err := newPageMap(tx, raw)
	if err != nil {
		return nil, err
	}
	if err := pages.walkTree(); err != nil {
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
	contents, total, err := readRecords(tx)
	if err != nil {
		return nil, err
	}
	if total != checksumOf(meta.Get([]byte(totalKey))) {
		return nil, errors.New("records are missing")
	}
	return contents, nil
}

func readRecords(tx *bolt.Tx) (contents Contents, total uint64, err error) {
	contents = Contents{}
	err = tx.ForEach(func(name []byte, bucket *bolt.Bucket) error {
		if string(name) == metaBucket {
			return nil
		}
		if bucket == nil {
			return fmt.Errorf("%.100q is not a bucket", name)
		}
		return bucket.ForEach(func(key, data []byte) error {
			r, err := parseRecord(data)
			if err != nil {
				return fmt.Errorf("record %.100q in %.100q: %w", key, name, err)
			}
			if !bytes.Equal(name, boltName(r.bucket)) || !bytes.Equal(key, boltName(r.key)) {
				return fmt.Errorf("record %.100q in %.100q is misplaced", key, name)
			}
			contents.apply(Put(r.bucket, r.key, bytes.Clone(r.value)))
			total += checksumOf(data)
			return nil
		})
	})
	return contents, total, err
}
