// Package check holds one checker for each promise in docs/guarantees.md, the
// recorded history that they read, and the naive model of a node's view that
// they compare it with. It imports nothing of the product.
package check

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

// History is what happened from one quiet point to the next. At a quiet point
// nothing is being written, and every replica and observer has caught up.
type History struct {
	// Start and End are the cluster at the two quiet points.
	Start, End World
	// Journal holds the counters of the writes through agents that the cluster has at the end.
	Journal   map[uint64]bool
	Observers map[string]Observer
	Writes    []Write    // by counter
	Sightings []Sighting // by time
	Faults    []Fault
	// Restores run from just before a snapshot of etcd to just after its restoration.
	Restores  []Span
	SlowKills []SlowKill

	// Calls has every 429, and the requests that a spell can demand.
	Calls  []Call
	Spells []Spell

	Words []Word // by counter
	// Stored has each status that a watch on the API server showed, by pod.
	Stored map[string][]Status
	// Gaps run from the last that this watch heard before it broke to its next list.
	Gaps []Span
}

// Span is a stretch of time, counted from the start of the run.
type Span struct{ From, To time.Duration }

// Fault is an injected fault. It serves only to explain a violation.
type Fault struct {
	Span
	Kind, Target string
}

// Write is an attempt to give a key a new state. It is recorded before it is
// sent, since one that fails may still have been carried out.
type Write struct {
	Span
	Key   Key
	State State
	// Via is the agent through which it went, if any.
	Via          string
	Acknowledged bool
}

// Observer is a local client of an agent.
type Observer struct {
	Query
	Agent string
	// Passing marks a client that has left by the next quiet point.
	Passing bool
	// Beside names the observer whose collection this one lists, if any.
	Beside string
}

// Event is the type of a Sighting.
type Event string

// What an observer can be told.
const (
	Listed    Event = "LIST" // a whole view, which the agent called synced
	Changed   Event = "CHANGE"
	Deleted   Event = "DELETE"
	Forbidden Event = "FORBIDDEN"
	Failed    Event = "ERROR"
)

// Sighting is one thing that an observer was told.
type Sighting struct {
	At time.Duration
	// Asked is when a single list was requested. It is 0 for what a reflector is told.
	Asked    time.Duration
	Observer string
	Event    Event
	Objects  map[string]Seen // by name
	Error    string
}

// Seen is an object as an agent served it.
type Seen struct {
	Copy
	ResourceVersion uint64
	// Served are the backends that the copy describes.
	Served []Backend
}

// Held is what an observer has made of its sightings.
type Held struct {
	// Objects is nil before the first list, and after a 403.
	Objects   map[string]Seen
	Forbidden bool
}

// Held replays the sightings, and returns what each observer ends up with.
func (h *History) Held() map[string]Held {
	held := map[string]Held{}
	for _, s := range h.Sightings {
		objects := held[s.Observer].Objects
		switch {
		case s.Event == Forbidden:
			held[s.Observer] = Held{Forbidden: true}
		case s.Event == Listed:
			objects = map[string]Seen{}
			maps.Copy(objects, s.Objects)
			held[s.Observer] = Held{Objects: objects}
		case s.Event == Changed && objects != nil:
			maps.Copy(objects, s.Objects)
		case s.Event == Deleted:
			for name := range s.Objects {
				delete(objects, name)
			}
		}
	}
	return held
}

// Next starts the history that follows h. Each observer that stays begins it
// with what it holds.
func (h *History) Next(at time.Duration) *History {
	next := &History{Start: h.End, Observers: map[string]Observer{}}
	held := h.Held()
	for name, observer := range h.Observers {
		if observer.Passing {
			continue
		}
		next.Observers[name] = observer
		if objects := held[name].Objects; objects != nil {
			next.Sightings = append(next.Sightings, Sighting{At: at, Observer: name, Event: Listed, Objects: objects})
		} else if held[name].Forbidden {
			next.Sightings = append(next.Sightings, Sighting{At: at, Observer: name, Event: Forbidden})
		}
	}
	return next
}

// lost reports whether a restore may have undone the write with this counter.
func (h *History) lost(counter uint64) bool {
	if len(h.Restores) == 0 {
		return false
	}
	i := slices.IndexFunc(h.Writes, func(w Write) bool { return w.State.Counter == counter })
	return i >= 0 && slices.ContainsFunc(h.Restores, func(r Span) bool {
		w := h.Writes[i]
		return w.From < r.To && (w.To > r.From || !w.Acknowledged)
	})
}

// Violation is a broken promise.
type Violation struct {
	Promise  string
	At       time.Duration // 0 for the end of the history
	Observer string        // may be empty
	Key      Key           // may be empty
	Problem  string
}

func (v Violation) String() string {
	return fmt.Sprintf("%s: %s (observer %q, %s, at %v)", v.Promise, v.Problem, v.Observer, v.Key, v.At.Round(time.Millisecond))
}

// All runs the checkers that read a History.
func All(h *History) []Violation {
	return slices.Concat(Isolation(h), Convergence(h), Order(h), Honesty(h), Autonomy(h), FairnessToCallers(h))
}
