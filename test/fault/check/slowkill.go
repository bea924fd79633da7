package check

import (
	"slices"
	"time"
)

// SlowKill is the kill of an agent whose disk was slow. It runs from when the disk
// became slow until just before the agent started again.
type SlowKill struct {
	Span
	Agent string
}

// forgets reports whether an agent may have lost, by a later time, what it showed
// or was told at an earlier one.
func (h *History) forgets(agent string, earlier, later time.Duration) bool {
	return slices.ContainsFunc(h.SlowKills, func(k SlowKill) bool {
		return k.Agent == agent && k.From <= earlier && earlier <= k.To && k.To < later
	})
}
