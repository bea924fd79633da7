package fault

import (
	"slices"
	"sync"
	"time"

	"edgeproxy.io/edgeproxy/test/fault/check"
)

// recorder owns the history under way, the clock and the counter.
type recorder struct {
	began time.Time

	mu      sync.Mutex
	history *check.History
	counter uint64
}

func newRecorder() *recorder {
	return &recorder{began: time.Now(), history: &check.History{Observers: map[string]check.Observer{}}}
}

func (r *recorder) now() time.Duration { return time.Since(r.began) }

func (r *recorder) with(f func(*check.History)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f(r.history)
}

func (r *recorder) saw(s check.Sighting) {
	r.with(func(h *check.History) {
		s.At = r.now()
		h.Sightings = append(h.Sightings, s)
	})
}

func (r *recorder) called(c check.Call) {
	r.with(func(h *check.History) { h.Calls = append(h.Calls, c) })
}

// write records an attempt, and makes it with send. prepare gives the new state
// its counter. No write may be under way at a cut.
func (r *recorder) write(key check.Key, via string, prepare func(counter uint64) check.State, send func() error) error {
	var i int
	r.with(func(h *check.History) {
		r.counter++
		i = len(h.Writes)
		h.Writes = append(h.Writes, check.Write{Span: check.Span{From: r.now()}, Key: key, State: prepare(r.counter), Via: via})
	})
	err := send()
	r.with(func(h *check.History) { h.Writes[i].To, h.Writes[i].Acknowledged = r.now(), err == nil })
	return err
}

// say records a status that kubelet has given a pod.
func (r *recorder) say(pod string, status check.Status) (word check.Word) {
	r.with(func(h *check.History) {
		r.counter++
		word = check.Word{Counter: r.counter, At: r.now(), Pod: pod, Status: status}
		h.Words = append(h.Words, word)
	})
	return word
}

// answered records that the agent has a word, unless that is known already.
// acknowledged says that kubelet was told of no failure.
func (r *recorder) answered(counter uint64, acknowledged bool) {
	r.with(func(h *check.History) {
		if i := slices.IndexFunc(h.Words, func(w check.Word) bool { return w.Counter == counter }); i >= 0 && h.Words[i].Answered == 0 {
			h.Words[i].Answered, h.Words[i].Unacknowledged = r.now(), !acknowledged
		}
	})
}

// lastSeen returns what an observer was last told of an object.
func (r *recorder) lastSeen(observer, name string) (last check.Seen) {
	r.with(func(h *check.History) {
		for _, s := range slices.Backward(h.Sightings) {
			if s.Observer != observer {
				continue
			}
			if seen, ok := s.Objects[name]; ok {
				last = seen
				return
			}
		}
	})
	return last
}

// cut ends the history at a quiet point, returns it, and starts the next.
func (r *recorder) cut(end check.World) (ended *check.History) {
	r.with(func(h *check.History) {
		h.End = end
		ended, r.history = h, h.Next(r.now())
	})
	return ended
}
