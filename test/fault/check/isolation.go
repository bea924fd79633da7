package check

import (
	"fmt"
	"slices"
)

// Isolation checks that each object which a node received is what its filters
// and rights make of a version that was really written, under a config, labels
// and rights that had been in force since the quiet point. Only the endpoints of
// pods may differ from that, and only as the local layer and the proxy may change them.
func Isolation(h *History) (found []Violation) {
	p := h.past()
	for _, s := range h.Sightings {
		q := h.Observers[s.Observer].Query
		for name, seen := range s.Objects {
			key := Key{q.Resource, name}
			states := p.states(key, s.At)
			i := slices.IndexFunc(states, func(state State) bool { return state.Counter == seen.Counter })
			if i < 0 || !p.possible(s.At, func(get facts) bool {
				c, visible := q.show(name, states[i], get)
				if states[i].App != "" && h.explains(q.Node, q.backends(name, states[i], get), seen, s.At) {
					c.Live = seen.Live // a pod's status is for Autonomy to judge
				}
				return visible && c == seen.Copy && q.allowed(get)
			}) {
				found = append(found, Violation{"Isolation", s.At, s.Observer, key, fmt.Sprintf("nothing allows the node to have %+v", seen.Copy)})
			}
		}
	}
	return found
}
