//go:build !unix

package disk

import (
	"fmt"
	"path/filepath"
	"time"

	bolt "go.etcd.io/bbolt"
)

// lockFolder borrows bbolt's portable file lock, where folders cannot be locked.
func lockFolder(path string) (unlock func() error, err error) {
	db, err := bolt.Open(filepath.Join(path, "lock"), 0o600, &bolt.Options{Timeout: time.Millisecond})
	if err != nil {
		return nil, fmt.Errorf("lock the data folder %s (is another agent using it?): %w", path, err)
	}
	return db.Close, nil
}
