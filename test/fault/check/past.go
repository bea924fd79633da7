package check

import "time"

// past holds the states that each key may have had since the quiet point. A
// replica follows each resource with a watch of its own, so it may combine any
// of them.
type past struct {
	start  World
	writes map[Key][]Write
}

func (h *History) past() past {
	p := past{h.Start, map[Key][]Write{}}
	for _, w := range h.Writes {
		p.writes[w.Key] = append(p.writes[w.Key], w)
	}
	return p
}

// states returns, oldest first, the states that a key may have had by some time.
func (p past) states(key Key, at time.Duration) []State {
	states := []State{p.start[key]}
	for _, w := range p.writes[key] {
		if w.From <= at {
			states = append(states, w.State)
		}
	}
	return states
}

// possible reports whether some combination of states passes a test. It varies
// only the facts that the test reads.
func (p past) possible(at time.Duration, test func(facts) bool) bool {
	type choice struct {
		key  Key
		left []State // the first is being tried
	}
	var choices []choice
	get := func(key Key) State {
		for _, c := range choices {
			if c.key == key {
				return c.left[0]
			}
		}
		choices = append(choices, choice{key, p.states(key, at)})
		return choices[len(choices)-1].left[0]
	}
	for !test(get) {
		for len(choices) > 0 && len(choices[len(choices)-1].left) == 1 {
			choices = choices[:len(choices)-1]
		}
		if len(choices) == 0 {
			return false
		}
		last := &choices[len(choices)-1]
		last.left = last.left[1:]
	}
	return true
}

// absence returns the oldest admissible state in which an object may have been
// out of a view.
func (p past) absence(q Query, name string, at time.Duration, admissible func(State) bool) (State, bool) {
	for _, state := range p.states(Key{q.Resource, name}, at) {
		if admissible(state) && p.possible(at, func(get facts) bool {
			_, visible := q.show(name, state, get)
			return !visible
		}) {
			return state, true
		}
	}
	return State{}, false
}
