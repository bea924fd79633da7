package disk

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"time"

	bolt "go.etcd.io/bbolt"

	"edgeproxy.io/edgeproxy/internal/atomicfile"
)

var (
	errDamaged   = errors.New("the file is damaged")
	errUnchanged = errors.New("nothing to write")
)

// file is the bbolt file. It is open only while it is in use: mapped pages
// count as the agent's memory, and a failed commit leaves no state behind.
type file struct {
	path   string
	exists bool
}

// withDB runs use on the open database, and turns the panics and memory faults
// with which bbolt meets a damaged file into errDamaged.
func withDB(path string, flag int, use func(db *bolt.DB, raw *os.File) error) (err error) {
	raw, err := os.OpenFile(path, flag, 0o600)
	if err != nil {
		return err
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			_ = raw.Close()
			err = fmt.Errorf("%w: %v", errDamaged, cause)
		}
	}()
	db, err := bolt.Open(path, 0o600, &bolt.Options{
		ReadOnly:     flag == os.O_RDONLY,
		Timeout:      time.Second,
		NoStatistics: true,
		OpenFile:     func(string, int, os.FileMode) (*os.File, error) { return raw, nil },
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	return use(db, raw)
}

// create makes an empty store under another name, so that a file at path that
// is incomplete is always damaged and never merely new.
func (f *file) create() error {
	temp := f.path + ".new"
	err := withDB(temp, os.O_RDWR|os.O_CREATE|os.O_TRUNC, func(db *bolt.DB, _ *os.File) error {
		return db.Update(func(tx *bolt.Tx) error {
			meta, err := tx.CreateBucket([]byte(metaBucket))
			if err != nil {
				return err
			}
			return errors.Join(meta.Put([]byte(formatKey), []byte(strconv.Itoa(formatVersion))), putTotal(meta, 0))
		})
	})
	if err == nil {
		err = atomicfile.Rename(temp, f.path)
	}
	if err != nil {
		_ = os.Remove(temp)
		return err
	}
	f.exists = true
	return nil
}

// commit writes b in one transaction, after any parts that Filling allows. It may be repeated after a failure.
func (f *file) commit(b *batch) (written bool, err error) {
	if !f.exists {
		b.prune(func([]byte) *bolt.Bucket { return nil })
		if err := f.create(); err != nil {
			return false, err
		}
	}
	if len(b.buckets) == 0 {
		return false, nil
	}
	ahead, err := f.commitParts(b)
	if err != nil {
		return false, err
	}
	written, err = f.update(func(w *writer) error { return w.batch(b) })
	return written || ahead, err
}

// update runs one transaction.
func (f *file) update(write func(*writer) error) (written bool, err error) {
	err = withDB(f.path, os.O_RDWR, func(db *bolt.DB, _ *os.File) error {
		return db.Update(func(tx *bolt.Tx) error { return apply(tx, write) })
	})
	switch {
	case errors.Is(err, errUnchanged):
		return false, nil
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, errDamaged):
		// A new file would hold the changes alone, and pass for the whole.
		return false, fmt.Errorf("%w; restart the agent while the link is up to rebuild it", err)
	}
	return err == nil, err
}

func apply(tx *bolt.Tx, write func(*writer) error) error {
	meta := tx.Bucket([]byte(metaBucket))
	if meta == nil {
		return errDamaged
	}
	w := writer{tx: tx, total: checksumOf(meta.Get([]byte(totalKey)))}
	if err := write(&w); err != nil {
		return err
	}
	if !w.changed {
		return errUnchanged
	}
	return putTotal(meta, w.total)
}

func putTotal(meta *bolt.Bucket, total uint64) error {
	return meta.Put([]byte(totalKey), binary.BigEndian.AppendUint64(nil, total))
}

// writer changes records and keeps their total in step.
type writer struct {
	tx      *bolt.Tx
	total   uint64
	changed bool
}

func (w *writer) batch(b *batch) error {
	b.prune(w.tx.Bucket)
	for name, changes := range b.buckets {
		if err := w.bucket(name, changes); err != nil {
			return fmt.Errorf("bucket %q: %w", name, err)
		}
	}
	return nil
}

func (w *writer) bucket(name string, changes *bucketChanges) error {
	bucket, err := w.tx.CreateBucketIfNotExists(boltName(name))
	if err != nil {
		return err
	}
	if changes.drop {
		cursor := bucket.Cursor()
		for key, data := cursor.First(); key != nil; key, data = cursor.Next() {
			w.total -= checksumOf(data)
		}
		w.changed = true
		if err := w.tx.DeleteBucket(boltName(name)); err != nil {
			return err
		}
		if bucket, err = w.tx.CreateBucket(boltName(name)); err != nil {
			return err
		}
	}
	// bbolt inserts into a sorted slice, which is quadratic in any other order.
	for _, key := range slices.Sorted(maps.Keys(changes.keys)) {
		if err := w.set(bucket, changes.keys[key]); err != nil {
			return fmt.Errorf("key %q: %w", key, err)
		}
	}
	if first, _ := bucket.Cursor().First(); first == nil {
		return w.tx.DeleteBucket(boltName(name))
	}
	return nil
}

// set carries out a Put or a Delete.
func (w *writer) set(bucket *bolt.Bucket, op Op) error {
	var data []byte
	if op.kind == opPut {
		data = op.record().encode()
	}
	key := boltName(op.key)
	old := bucket.Get(key)
	if bytes.Equal(old, data) {
		return nil
	}
	w.changed = true
	w.total += checksumOf(data) - checksumOf(old)
	if data == nil {
		return bucket.Delete(key)
	}
	return bucket.Put(key, data)
}

// zeroFreePages overwrites every page that holds no live data. bbolt writes
// pages whole and never in place, so removed data is nowhere else. Unlike
// compaction this needs no room, and writes only pages that are not yet zero.
func (f *file) zeroFreePages() error {
	return withDB(f.path, os.O_RDWR, func(db *bolt.DB, raw *os.File) error {
		// The commit before the last needs these pages until the last is durable.
		if err := raw.Sync(); err != nil {
			return err
		}
		return db.View(func(tx *bolt.Tx) error {
			size := db.Info().PageSize
			pages, err := newPageMap(tx, raw)
			if err != nil {
				return err
			}
			if err := pages.walkFreelist(); err != nil {
				return err
			}
			page, zeros := make([]byte, size), make([]byte, size)
			// A commit that failed may have left pages past the last one in use.
			for id := int64(0); ; id++ {
				if id < int64(len(pages.use)) && pages.use[id] != pageFree {
					continue
				}
				n, err := raw.ReadAt(page, id*int64(size))
				if err != nil && !errors.Is(err, io.EOF) {
					return err
				}
				if n == 0 {
					return raw.Sync()
				}
				if !bytes.Equal(page[:n], zeros[:n]) {
					if _, err := raw.WriteAt(zeros[:n], id*int64(size)); err != nil {
						return err
					}
				}
			}
		})
	})
}
