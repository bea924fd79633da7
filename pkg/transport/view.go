package transport

import (
	"slices"
	"sync"
	"weak"
)

// Catalog holds the views of one resource. Streams that follow them must all have the
// same Source.Position. The zero value is ready.
type Catalog struct {
	packed packedBatches

	// mu guards the rest and the views. It is taken before any session's lock.
	mu      sync.RWMutex
	clock   uint64    // counts the edits of all views
	touched []*Stream // since Flush
	former  formerObjects
	// lastMove spares the streams that move between two trees a comparison of the roots each.
	lastMove rootDifference
}

// View is a set of objects that is kept once, for any number of streams. A child has
// all that its parent has, except under the IDs for which it was given something else.
// A stream that follows a view keeps only what its node has yet to get.
type View struct {
	catalog  *Catalog
	parent   *View
	index    int // in parent.children
	children []*View
	stream   *Stream // its follower, if any

	cells map[ID]cell
	// offset is what cells add to the parent's digest.
	offset digest
	// edited is the clock at the last edit of cells.
	edited uint64
	// firstSync is kept for as long as some stream sends it.
	firstSync weak.Pointer[firstSync]
	absence   absence
}

// cell is what a view has under one ID. A nil object hides the parent's.
type cell struct {
	object *Object
	// since is the clock at which the object came.
	since uint64
	// unsent says that it replaced one with the same tag, which the streams' nodes have kept.
	unsent bool
}

// NewView returns an empty view that has no parent.
func (c *Catalog) NewView() *View { return &View{catalog: c} }

// Flush lets the streams send what their views were given. Changes that are flushed
// together can cross a link together.
func (c *Catalog) Flush() {
	c.mu.Lock()
	touched := c.touched
	c.touched = nil
	c.former.expire()
	c.mu.Unlock()
	for _, s := range touched {
		s.session.mu.Lock()
		s.touched = false
		s.schedule()
		s.session.mu.Unlock()
	}
}

// NewChild returns a view that has what v has. It must be closed.
func (v *View) NewChild() *View {
	v.catalog.mu.Lock()
	defer v.catalog.mu.Unlock()
	child := &View{catalog: v.catalog, parent: v, index: len(v.children)}
	v.children = append(v.children, child)
	return child
}

// Close takes a child from its parent. Its stream must have ended or moved.
func (v *View) Close() {
	v.catalog.mu.Lock()
	defer v.catalog.mu.Unlock()
	if v.stream != nil {
		v.noteAbsence(v.stream.session.server.opts.Remember)
	}
	siblings := v.parent.children
	last := len(siblings) - 1
	siblings[v.index], siblings[last].index = siblings[last], v.index
	v.parent.children = slices.Delete(siblings, last, last+1)
}

// Set says what the view has under id: o, or nothing if o is nil.
func (v *View) Set(id ID, o *Object) { v.edit(id, o, nil) }

// Remove is Set with nil for an object that left the view through its own change, which
// has a version. Nodes get the object's last state, and then the deletion.
func (v *View) Remove(id ID, version uint64) { v.edit(id, nil, &version) }

// Inherit gives a child what its parent has under id, now and from now on.
func (v *View) Inherit(id ID) {
	v.catalog.mu.Lock()
	defer v.catalog.mu.Unlock()
	own, overrides := v.cells[id]
	if !overrides {
		return
	}
	inherited, owner := v.parent.lookup(id)
	delete(v.cells, id)
	v.tick()
	v.offset.replace(id, own.object, inherited.object)
	switch {
	case !sameTag(own.object, inherited.object):
		v.notify(id, own, inherited.object, nil)
		return
	case own.object == nil:
		return
	case own.object.fullHash == inherited.object.fullHash && !own.unsent && !inherited.unsent:
		inherited.since = min(inherited.since, own.since)
	default:
		inherited.since, inherited.unsent = v.edited, true
	}
	owner.cells[id] = inherited // it now speaks for the child's nodes too
}

func (v *View) edit(id ID, o *Object, removedAt *uint64) {
	v.catalog.mu.Lock()
	defer v.catalog.mu.Unlock()
	old, owner := v.lookup(id)
	if old.object == o && (owner == v || v.parent == nil) {
		return
	}
	v.tick()
	next, differs := cell{object: o, since: v.edited}, !sameTag(old.object, o)
	if !differs && o != nil {
		next.unsent = true
		if o.fullHash == old.object.fullHash {
			next.since, next.unsent = old.since, old.unsent
		}
	}
	switch {
	case o == nil && v.parent == nil:
		delete(v.cells, id)
	case v.cells == nil:
		v.cells = map[ID]cell{id: next}
	default:
		v.cells[id] = next
	}
	if differs {
		v.offset.replace(id, old.object, o)
		v.notify(id, old, o, removedAt)
	}
}

func (v *View) tick() {
	v.catalog.clock++
	v.edited = v.catalog.clock
}

// notify passes a change on to the streams of v, and of the views that inherit the ID from it.
func (v *View) notify(id ID, old cell, o *Object, removedAt *uint64) {
	v.keepForAbsent(old)
	v.spread(id, old, o, removedAt)
}

func (v *View) spread(id ID, old cell, o *Object, removedAt *uint64) {
	if v.stream != nil {
		v.stream.viewChanged(id, old, o, removedAt)
	}
	for _, child := range v.children {
		if _, overrides := child.cells[id]; overrides {
			child.offset.replace(id, o, old.object)
		} else {
			child.spread(id, old, o, removedAt)
		}
	}
}

// lookup returns the cell that counts for v, and the view that has it, if any does.
func (v *View) lookup(id ID) (cell, *View) {
	for ; v != nil; v = v.parent {
		if s, ok := v.cells[id]; ok {
			return s, v
		}
	}
	return cell{}, nil
}

// all yields the view's objects.
func (v *View) all(yield func(ID, cell) bool) {
	for layer := v; layer != nil; layer = layer.parent {
	cells:
		for id, s := range layer.cells {
			for child := v; child != layer; child = child.parent {
				if _, overrides := child.cells[id]; overrides {
					continue cells
				}
			}
			if s.object != nil && !yield(id, s) {
				return
			}
		}
	}
}

func (v *View) digest() (d digest) {
	for ; v != nil; v = v.parent {
		d.count, d.sum = d.count+v.offset.count, d.sum+v.offset.sum
	}
	return d
}

func (v *View) root() *View {
	for v.parent != nil {
		v = v.parent
	}
	return v
}
