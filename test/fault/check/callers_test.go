package check

import (
	"net/http"
	"testing"
)

func (s *story) call(r Request, code int) {
	s.Calls = append(s.Calls, Call{Span: Span{s.tick(), s.tick()}, Request: r, Code: code})
}

func (s *story) spell(owed Request, steps func()) {
	from := s.tick()
	steps()
	s.Spells = append(s.Spells, Spell{Span{from, s.tick()}, "a fault", []Request{owed}})
}

func TestFairnessToCallers(t *testing.T) {
	const refused, unserved = "got 429", "was served no"
	renewal, modest, hammer := Request{"a", NodeItself, Renewal}, Request{"a", ModestPod, LiveRead}, Request{"a", HammeringPod, LiveRead}
	during := func(owed, made Request, codes ...int) func(*story) {
		return func(s *story) {
			s.spell(owed, func() {
				for _, code := range codes {
					s.call(made, code)
				}
			})
		}
	}
	runStories(t, FairnessToCallers, []storyCase{
		{name: "a renewal is refused once", steps: during(renewal, renewal, http.StatusTooManyRequests, http.StatusOK), want: refused},
		{name: "the modest pod is refused once", steps: during(modest, modest, http.StatusOK, http.StatusTooManyRequests), want: refused},
		{name: "a subscription is refused afterwards", want: refused, steps: func(s *story) {
			s.call(Request{"a", NodeItself, Subscription}, http.StatusTooManyRequests)
		}},
		{name: "the greedy pod is slowed down", steps: during(hammer, hammer, http.StatusTooManyRequests, http.StatusForbidden)},
		{name: "the greedy pod is shut out", steps: during(hammer, hammer, http.StatusTooManyRequests), want: unserved},
		{name: "a renewal succeeds in the end", steps: during(renewal, renewal, http.StatusServiceUnavailable, 0, http.StatusOK)},
		{name: "no renewal succeeds", steps: during(renewal, renewal, 0, http.StatusServiceUnavailable), want: "the last answer was 503"},
		{name: "the modest pod hangs", steps: during(modest, modest), want: "no call ended"},
		{name: "the modest pod is denied", steps: during(modest, modest, http.StatusForbidden), want: unserved},
		{name: "another node is served", steps: during(renewal, Request{"b", NodeItself, Renewal}, http.StatusOK), want: unserved},
		{name: "served only before and after", want: unserved, steps: func(s *story) {
			s.call(renewal, http.StatusOK)
			s.spell(renewal, func() {})
			s.call(renewal, http.StatusOK)
		}},
		{name: "sent before the fault", want: unserved, steps: func(s *story) {
			during(renewal, renewal, http.StatusOK)(s)
			s.Calls[0].From = 0
		}},
	})
}
