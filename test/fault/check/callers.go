package check

import (
	"fmt"
	"net/http"
	"slices"
)

// The callers on a node. All but the first are pods.
const (
	NodeItself   = "the node"
	ModestPod    = "the modest pod"
	HammeringPod = "the pod that hammers without rights"
	PollingPod   = "the pod that polls a large object"
	SelectingPod = "the pod that lists with many selectors"
)

// The kinds of request that a Spell can demand an answer to.
const (
	Renewal      = "lease renewal"
	LiveRead     = "get"
	StoredList   = "list of a view that it has"
	Subscription = "list with a new selector"
)

// Request says who asks a node's agent for what.
type Request struct{ Node, Caller, Kind string }

// Call is one request with its answer.
type Call struct {
	Span
	Request
	// Code is the HTTP status, or 0 if there was no answer.
	Code  int
	Error string
}

// served reports whether the caller got what the API server would have given it.
func (c Call) served() bool {
	if c.Caller == HammeringPod {
		return c.Code == http.StatusForbidden
	}
	return c.Code == http.StatusOK
}

// Spell is a fault during which some requests must still be served. It lasts
// until they have been, or patience runs out, so other faults are no excuse.
type Spell struct {
	Span
	Fault string
	Owed  []Request
}

// Unserved returns the requests of a spell that no call within it has served.
func (h *History) Unserved(spell Spell) []Request {
	return slices.DeleteFunc(slices.Clone(spell.Owed), func(owed Request) bool {
		return slices.ContainsFunc(h.Calls, func(c Call) bool {
			return c.Request == owed && c.served() && spell.From <= c.From && c.To <= spell.To
		})
	})
}

// FairnessToCallers is the part of Fairness that reads a History. It checks that
// neither a node nor a modest pod is ever refused with 429, and that what is
// owed during a spell is served.
func FairnessToCallers(h *History) (found []Violation) {
	for _, c := range h.Calls {
		protected := c.Caller == NodeItself || c.Caller == ModestPod
		if protected && c.Code == http.StatusTooManyRequests {
			found = append(found, Violation{Promise: "Fairness", At: c.To, Problem: fmt.Sprintf("on %s, %s got 429 for a %s: %s", c.Node, c.Caller, c.Kind, c.Error)})
		}
	}
	for _, spell := range h.Spells {
		for _, r := range h.Unserved(spell) {
			problem := fmt.Sprintf("on %s, %s was served no %s during %q; %s", r.Node, r.Caller, r.Kind, spell.Fault, h.lastAnswer(r, spell))
			found = append(found, Violation{Promise: "Fairness", At: spell.To, Problem: problem})
		}
	}
	return found
}

func (h *History) lastAnswer(r Request, spell Spell) string {
	for _, c := range slices.Backward(h.Calls) {
		if c.Request == r && spell.From <= c.From && c.To <= spell.To {
			return fmt.Sprintf("the last answer was %d %s", c.Code, c.Error)
		}
	}
	return "no call ended"
}
