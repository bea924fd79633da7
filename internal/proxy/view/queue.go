package view

import (
	"container/list"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/pkg/cache"
)

// queue is the changes that a worker has yet to take. Updates of one object merge, so
// a slow filter cannot make it longer than the objects and their deletions.
type queue struct {
	changes list.List // of *queued, by their last update
	objects map[schema.GroupVersionResource]map[cache.Key]*queuedObject
}

// queued is one change, or several updates in a row.
type queued struct {
	cache.Change
	// mergedBytes is the size of the versions between Old and New.
	mergedBytes int
}

type queuedObject struct {
	// before is the object as it was when the queue began, or nil.
	before *cache.Object
	last   *list.Element
}

func (q *queue) add(change cache.Change) {
	if q.objects == nil {
		q.objects = map[schema.GroupVersionResource]map[cache.Key]*queuedObject{}
	}
	if q.objects[change.Resource] == nil {
		q.objects[change.Resource] = map[cache.Key]*queuedObject{}
	}
	o := q.objects[change.Resource][change.Key()]
	if o == nil {
		q.objects[change.Resource][change.Key()] = &queuedObject{change.Old, q.changes.PushBack(&queued{Change: change})}
		return
	}
	last := o.last.Value.(*queued)
	if last.New == nil || change.New == nil {
		o.last = q.changes.PushBack(&queued{Change: change})
		return
	}
	last.mergedBytes += len(last.New.JSON())
	last.New, last.Version = change.New, change.Version
	q.changes.MoveToBack(o.last)
}

// take empties the queue.
func (q *queue) take() []*queued {
	changes := make([]*queued, 0, q.changes.Len())
	for q.changes.Len() > 0 {
		changes = append(changes, q.changes.Remove(q.changes.Front()).(*queued))
	}
	q.objects = nil
	return changes
}
