package events

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
)

// Bucket is where the queue is on disk; docs/store.md describes it.
const Bucket = "events"

// A change is saved at once, within an allowance of saveBurst that grows by one
// each saveEvery. Beyond that changes gather for saveEvery, so that a pod that
// fails all through a long outage does not wear a flash disk out.
const (
	saveBurst = maxEvents
	saveEvery = time.Minute
)

func (q *Queue) load(records map[string][]byte) {
	for name, value := range records {
		namespace, event, named := strings.Cut(name, "/")
		e := &entry{}
		if err := json.Unmarshal(value, e); err != nil || !named || e.size() == 0 {
			q.Log.Warn("discarding a stored record", "bucket", Bucket, "key", name)
			q.Disk.Write(disk.Delete(Bucket, name))
			continue
		}
		q.insert(types.NamespacedName{Namespace: namespace, Name: event}, e)
		q.sequence = max(q.sequence, e.Sequence)
	}
}

func (q *Queue) keepSaving(ctx context.Context) {
	allowance := rate.NewLimiter(rate.Every(saveEvery), saveBurst)
	ticker := time.NewTicker(saveEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			q.save()
		case <-q.wakeSave:
			if q.hasUnsaved() && allowance.Allow() {
				q.save()
			}
		}
	}
}

func (q *Queue) hasUnsaved() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.unsaved) > 0
}

// save writes outside the lock, so only one goroutine at a time may call it.
func (q *Queue) save() {
	if ops := q.takeUnsaved(); len(ops) > 0 {
		q.Disk.Write(ops...)
	}
}

func (q *Queue) takeUnsaved() (ops []disk.Op) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for key := range q.unsaved {
		if e := q.entries[key]; e != nil {
			ops = append(ops, disk.Put(Bucket, key.String(), []byte(disk.JSON(e))))
		} else {
			ops = append(ops, disk.Delete(Bucket, key.String()))
		}
	}
	clear(q.unsaved)
	return ops
}
