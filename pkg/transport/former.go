package transport

import "time"

// A node that returns is sent deltas, if the versions that it left with are still known.
// Those are kept once for all nodes, and only from when they are replaced.

// absence says that a node left a view at a time of the catalog's clock, and until when it is remembered.
type absence struct {
	began uint64
	ends  time.Time
}

// formerObjects are objects that no view has any more, by tag.
type formerObjects struct {
	byTag map[uint64]*Object
	queue []formerObject // oldest first
}

type formerObject struct {
	object  *Object
	expires time.Time
}

func (f *formerObjects) add(o *Object, expires time.Time) {
	if !o.worthResuming() || f.byTag[o.tag()] != nil {
		return
	}
	if f.byTag == nil {
		f.byTag = map[uint64]*Object{}
	}
	f.byTag[o.tag()] = o
	f.queue = append(f.queue, formerObject{o, expires})
}

func (f *formerObjects) expire() {
	for len(f.queue) > 0 && time.Now().After(f.queue[0].expires) {
		delete(f.byTag, f.queue[0].object.tag())
		f.queue[0], f.queue = formerObject{}, f.queue[1:]
	}
}

// noteAbsence is for a view that closes while its node may still have its objects.
func (v *View) noteAbsence(remember time.Duration) {
	a := absence{v.catalog.clock, time.Now().Add(remember)}
	for _, s := range v.cells {
		v.catalog.former.add(s.object, a.ends)
	}
	for ancestor := v.parent; ancestor != nil; ancestor = ancestor.parent {
		ancestor.absence = a
	}
}

// keepForAbsent keeps an object that is being replaced, if a node that is away has it.
func (v *View) keepForAbsent(old cell) {
	hadIt := old.since <= v.absence.began || old.unsent
	if hadIt && old.object.worthResuming() && time.Now().Before(v.absence.ends) {
		v.catalog.former.add(old.object, v.absence.ends)
	}
}

// resumeBase returns the object that a resuming node has under a tag, or nil.
func (s *Stream) resumeBase(id ID, tag uint64) *Object {
	base := s.session.resumeBases[tag]
	if base == nil && s.view != nil {
		base = s.catalog.former.byTag[tag]
	}
	if base == nil || base.id != id {
		return nil
	}
	return base
}
