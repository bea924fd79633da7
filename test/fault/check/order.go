package check

import (
	"fmt"
	"slices"
	"time"
)

// Order checks, for each observer and object, that neither the object nor the
// node labels that shaped it go back in time, that it leaves the view only if it
// really did, and that its resourceVersion rises with each change. A 403 empties
// a view too, so it needs a real loss of access. What an agent showed while its
// disk was slow does not bind it after a kill in that spell.
func Order(h *History) (found []Violation) {
	p := h.past()
	timelines := map[string]*timeline{}
	for _, s := range h.Sightings {
		if timelines[s.Observer] == nil {
			timelines[s.Observer] = &timeline{h: h, past: p, Observer: h.Observers[s.Observer], trails: map[string]*trail{}}
		}
		timelines[s.Observer].follow(s, func(key Key, problem string) {
			found = append(found, Violation{"Order", s.At, s.Observer, key, problem})
		})
	}
	return found
}

// timeline is what one observer has seen so far.
type timeline struct {
	Observer
	h      *History
	past   past
	trails map[string]*trail
}

// trail is what an observer has seen of one object.
type trail struct {
	present        bool
	versions       []version
	object, labels []mark
}

// version is one sighting of an object.
type version struct {
	Seen
	at time.Duration
}

// mark says that a counter had been reached at some time.
type mark struct {
	at      time.Duration
	counter uint64
}

func (t *timeline) follow(s Sighting, report func(Key, string)) {
	if s.Event == Forbidden && !t.past.possible(s.At, func(get facts) bool { return !t.allowed(get) }) {
		report(Key{Resource: t.Resource}, "it was denied a view to which it never lost access")
	}
	for name, seen := range s.Objects {
		key := Key{t.Resource, name}
		if t.trails[name] == nil {
			t.trails[name] = &trail{object: []mark{{counter: t.h.Start[key].Counter}}}
		}
		tr := t.trails[name]
		problems := []string{t.version(tr, seen, s)}
		if s.Event == Deleted {
			problems = append(problems, t.leave(name, s.At))
		} else {
			tr.present = true
			problems = append(problems, t.advance("the object", &tr.object, mark{s.At, seen.Counter}))
			if seen.NodeStamp != 0 {
				problems = append(problems, t.advance("the node's labels", &tr.labels, mark{s.At, seen.NodeStamp}))
			}
		}
		for _, problem := range problems {
			if problem != "" {
				report(key, problem)
			}
		}
	}
	if s.Event != Listed {
		return
	}
	for name, tr := range t.trails {
		if _, listed := s.Objects[name]; tr.present && !listed {
			if problem := t.leave(name, s.At); problem != "" {
				report(Key{t.Resource, name}, problem)
			}
		}
	}
}

// version checks the resourceVersion. Not even a restore excuses its fall.
func (t *timeline) version(tr *trail, seen Seen, s Sighting) (problem string) {
	var last version
	for _, earlier := range slices.Backward(tr.versions) {
		if !t.h.forgets(t.Agent, earlier.at, s.At) {
			last = earlier
			break
		}
	}
	tr.versions = append(tr.versions, version{seen, s.At})
	switch {
	case seen.ResourceVersion < last.ResourceVersion:
		return fmt.Sprintf("its resourceVersion fell from %d to %d", last.ResourceVersion, seen.ResourceVersion)
	case seen.ResourceVersion == last.ResourceVersion && (seen.Copy != last.Copy || s.Event == Deleted):
		return fmt.Sprintf("it changed, and kept the resourceVersion %d", seen.ResourceVersion)
	}
	return ""
}

func (t *timeline) advance(what string, marks *[]mark, next mark) (problem string) {
	if earlier, back := t.precedes(next, *marks); back {
		problem = fmt.Sprintf("%s went back from #%d to #%d", what, earlier.counter, next.counter)
	}
	*marks = append(*marks, next)
	return problem
}

// leave checks that the object may have left the view after what was seen of it.
func (t *timeline) leave(name string, at time.Duration) (problem string) {
	tr := t.trails[name]
	tr.present = false
	state, ok := t.past.absence(t.Query, name, at, func(state State) bool {
		_, back := t.precedes(mark{at, state.Counter}, tr.object)
		return !back
	})
	if !ok {
		return "it was deleted, but had stayed in the view"
	}
	tr.object = append(tr.object, mark{at, state.Counter})
	return ""
}

// precedes finds a mark that next falls behind, with no restore or kill to excuse that.
func (t *timeline) precedes(next mark, marks []mark) (mark, bool) {
	for _, m := range slices.Backward(marks) {
		if next.counter < m.counter && !t.restored(m, next) && !t.h.forgets(t.Agent, m.at, next.at) {
			return m, true
		}
	}
	return mark{}, false
}

// restored reports whether a restore of etcd undid one of the two writes. Either
// will do: a replica serves the undone ones until it has listed again.
func (t *timeline) restored(seen, next mark) bool {
	return slices.ContainsFunc(t.h.Restores, func(r Span) bool { return r.From < next.at }) && (t.h.lost(seen.counter) || t.h.lost(next.counter))
}
