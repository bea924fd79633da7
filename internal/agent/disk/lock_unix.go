//go:build unix

package disk

import (
	"errors"
	"fmt"
	"os"
	"syscall"
)

// lockFolder locks the folder itself, which unlike a lock file needs no room
// on the disk. The kernel releases the lock when the process dies.
func lockFolder(path string) (unlock func() error, err error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("lock the data folder: %w", err)
	}
	if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = dir.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, fmt.Errorf("another agent is using the data folder %s; stop it, or give this one its own --data-dir", path)
		}
		return nil, fmt.Errorf("lock the data folder %s: %w", path, err)
	}
	return func() error {
		// Closing is not enough while a child that is being forked shares the descriptor.
		return errors.Join(syscall.Flock(int(dir.Fd()), syscall.LOCK_UN), dir.Close())
	}, nil
}
