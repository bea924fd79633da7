package check

import "fmt"

// Honesty checks that no list lacks an object that had been in the view all the
// time since the quiet point, and that each write which an agent acknowledged is
// in the cluster, unless a restore of etcd undid it.
func Honesty(h *History) (found []Violation) {
	p := h.past()
	for _, s := range h.Sightings {
		if s.Event != Listed {
			continue
		}
		q := h.Observers[s.Observer].Query
		for key := range h.Start {
			if _, listed := s.Objects[key.Name]; listed || key.Resource != q.Resource {
				continue
			}
			if _, ok := p.absence(q, key.Name, s.At, func(State) bool { return true }); !ok {
				found = append(found, Violation{"Honesty", s.At, s.Observer, key, "a list was called synced without it"})
			}
		}
	}
	for _, w := range h.Writes {
		if counter := w.State.Counter; w.Via != "" && w.Acknowledged && !h.Journal[counter] && !h.lost(counter) {
			found = append(found, Violation{"Honesty", 0, "", w.Key, fmt.Sprintf("%s acknowledged write #%d, which is not in the cluster", w.Via, counter)})
		}
	}
	return found
}
