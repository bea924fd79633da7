package check

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Excerpt returns the part of the history that bears on a violation: the faults,
// the writes to the object and to what filters read, kubelet's words on it, and what
// the observer saw.
func (h *History) Excerpt(v Violation) string {
	type line struct {
		at   time.Duration
		text string
	}
	var lines []line
	until := v.At
	if v.Promise == "Autonomy" {
		until += 10 * time.Second // a later list may be what makes an event outdated
	}
	add := func(at time.Duration, format string, args ...any) {
		if v.At == 0 || at <= until {
			lines = append(lines, line{at, fmt.Sprintf(format, args...)})
		}
	}
	node := h.Observers[v.Observer].Node
	bears := func(key Key) bool {
		return key == v.Key || key.Resource == Config || key == Key{Nodes, node} || key == Key{Access, node} ||
			v.Key.Resource.hasEndpoints() && (key.Resource == Nodes || key == Key{Services, v.Key.Name})
	}

	for key, state := range h.Start {
		if bears(key) {
			add(0, "start  %s %v", key, state)
		}
	}
	for _, f := range h.Faults {
		add(f.From, "fault  %s %s, until %.3fs", f.Kind, f.Target, f.To.Seconds())
	}
	for _, w := range h.Writes {
		if bears(w.Key) {
			add(w.From, "write  %s %v via=%q acknowledged=%t", w.Key, w.State, w.Via, w.Acknowledged)
		}
	}
	for _, w := range h.Words {
		pod := h.Start[Key{Pods, w.Pod}]
		if v.Key == (Key{Pods, w.Pod}) || v.Key.Resource.hasEndpoints() && pod.App == v.Key.Name && pod.Node == node {
			add(w.At, "word   %s #%d %+v, answered at %.3fs", w.Pod, w.Counter, w.Status, w.Answered.Seconds())
		}
	}
	lastError := ""
	for _, s := range h.Sightings {
		switch seen, mentioned := s.Objects[v.Key.Name]; {
		case s.Observer != v.Observer:
		case mentioned:
			add(s.At, "saw    %s {Copy:%+v ResourceVersion:%d}", s.Event, seen.Copy, seen.ResourceVersion)
		case s.Event == Listed:
			add(s.At, "saw    %s without it", s.Event)
		case s.Error != "" && s.Error != lastError:
			lastError = s.Error
			add(s.At, "saw    %s %s", s.Event, s.Error)
		}
	}

	slices.SortStableFunc(lines, func(a, b line) int { return cmp.Compare(a.at, b.at) })
	var out strings.Builder
	for _, l := range lines {
		fmt.Fprintf(&out, "%9.3fs %s\n", l.at.Seconds(), l.text)
	}
	return out.String()
}
