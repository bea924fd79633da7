package rig

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Disk delays the system calls that a process makes on some folders: those that
// open, write, sync, rename, remove or look up a file. It needs Linux 5.8 and no
// privilege, and other processes do not notice it. Set it as a Process's Disk.
type Disk struct {
	folders []string
	delayed atomic.Int64

	mu      sync.Mutex
	delay   time.Duration
	changed chan struct{} // closed when delay is set
}

// NewDisk returns a prompt disk. The folders' paths must be absolute, and free of links.
func NewDisk(folders ...string) *Disk {
	return &Disk{folders: folders, changed: make(chan struct{})}
}

// SetDelay makes each call take this much longer, and lets those go that are waiting.
func (d *Disk) SetDelay(delay time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	close(d.changed)
	d.delay, d.changed = delay, make(chan struct{})
}

// Hang lets no call return until Restore.
func (d *Disk) Hang() { d.SetDelay(24 * time.Hour) }

// Restore makes the disk prompt.
func (d *Disk) Restore() { d.SetDelay(0) }

// Delayed counts the calls that have had to wait.
func (d *Disk) Delayed() int64 { return d.delayed.Load() }

func (d *Disk) current() (delay time.Duration, changed <-chan struct{}) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.delay, d.changed
}

func (d *Disk) contains(path string) bool {
	return slices.ContainsFunc(d.folders, func(folder string) bool { return strings.HasPrefix(path+"/", folder+"/") })
}

// wait lasts as long as one call is delayed.
func (d *Disk) wait(ctx context.Context) {
	d.delayed.Add(1)
	delay, changed := d.current()
	select {
	case <-time.After(delay):
	case <-changed:
	case <-ctx.Done():
	}
}
