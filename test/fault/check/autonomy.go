package check

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

// Autonomy checks that a node's own endpoints follow its kubelet, whatever the
// link and the cluster do, that its pods are shown only with statuses that the
// cluster had, and that the cluster ends with kubelet's last word.
func Autonomy(h *History) []Violation {
	return slices.Concat(ownEndpoints(h), shownStatuses(h), Delivery(h))
}

// Delivery is the part of Autonomy that reads only the end of the history.
func Delivery(h *History) (found []Violation) {
	for _, pod := range h.reportedPods() {
		words, key := h.words(pod), Key{Pods, pod}
		if got, want := h.End[key].Status, words[len(words)-1].Status; got != want {
			found = append(found, Violation{"Autonomy", 0, "", key, fmt.Sprintf("the cluster ends with %+v, and kubelet with %+v", got, want)})
		}
	}
	return found
}

// reportedPods names the pods that have a kubelet.
func (h *History) reportedPods() (pods []string) {
	for key, state := range h.Start {
		if key.Resource == Pods && state.App != "" {
			pods = append(pods, key.Name)
		}
	}
	slices.Sort(pods)
	return pods
}

func shownStatuses(h *History) (found []Violation) {
	for _, s := range h.Sightings {
		if h.Observers[s.Observer].Resource != Pods {
			continue
		}
		for name, seen := range s.Objects {
			if !h.clusterHad(name, seen.Status, s.At) {
				found = append(found, Violation{"Autonomy", s.At, s.Observer, Key{Pods, name}, fmt.Sprintf("the cluster never had %+v", seen.Status)})
			}
		}
	}
	return found
}

func ownEndpoints(h *History) (found []Violation) {
	sightings := map[string][]Sighting{}
	for _, s := range h.Sightings {
		sightings[s.Observer] = append(sightings[s.Observer], s)
	}
	for _, name := range slices.Sorted(maps.Keys(h.Observers)) {
		observer := h.Observers[name]
		// A second agent with the node's identity has no kubelet.
		if !observer.Resource.hasEndpoints() || observer.Agent != observer.Node {
			continue
		}
		var reads []Sighting
		for other, o := range h.Observers {
			if o.Beside == name {
				reads = append(reads, sightings[other]...)
			}
		}
		for _, pod := range h.reportedPods() {
			if state := h.Start[Key{Pods, pod}]; state.Node == observer.Node {
				f := follower{h: h, agent: observer.Agent, key: Key{observer.Resource, state.App}, pod: pod, words: h.words(pod), reads: reads}
				found = append(found, f.follow(sightings[name])...)
			}
		}
	}
	return found
}

// follower matches what one observer saw of one pod's endpoint with kubelet's words.
type follower struct {
	h     *History
	agent string
	key   Key // of the object with the endpoint
	pod   string
	words []Word
	// reads are other clients' lists of the observer's collection.
	reads []Sighting
}

// progress says that an observer had been shown a word, or a later one, at some time.
type progress struct {
	at   time.Duration
	word int
}

// lastReached returns the word behind which a sighting may not fall.
func (f follower) lastReached(reached []progress, at time.Duration) int {
	for _, p := range slices.Backward(reached) {
		if !f.h.forgets(f.agent, p.at, at) {
			return p.word
		}
	}
	return 0
}

// follow gives each sighting the oldest word that it can stand for, as words repeat.
func (f follower) follow(sightings []Sighting) (found []Violation) {
	var reached []progress
	for _, s := range sightings {
		seen, ok := s.Objects[f.key.Name]
		if !ok || s.Event == Deleted {
			continue
		}
		oldest := max(f.lastReached(reached, s.At), f.due(s, seen.ResourceVersion))
		reached = append(reached, progress{s.At, oldest})
		problem := "it has no endpoint for " + f.pod
		if i := slices.IndexFunc(seen.Served, func(b Backend) bool { return b.Pod == f.pod }); i >= 0 {
			served := seen.Served[i]
			skipped := slices.IndexFunc(f.words[oldest:], func(w Word) bool {
				return w.At <= s.At && w.Status.Address == served.Address && w.Status.Ready == served.Ready
			})
			if skipped >= 0 {
				reached[len(reached)-1].word += skipped
				continue
			}
			problem = fmt.Sprintf("it has %v, which is neither kubelet's word #%d nor a later one", served, f.words[oldest].Counter)
		}
		found = append(found, Violation{"Autonomy", s.At, s.Observer, f.key, problem})
	}
	return found
}

// due returns the newest word that was answered before a list was asked for. An
// event may be long on its way, so it is placed by its version: what was due in
// a list is due in all later versions. The list's own may be older than the word,
// if an earlier word said the same.
func (f follower) due(s Sighting, version uint64) (newest int) {
	asked := s.Asked
	for _, read := range f.reads {
		sameVersions := !f.h.forgets(f.agent, min(read.At, s.At), max(read.At, s.At))
		if listed, ok := read.Objects[f.key.Name]; ok && sameVersions && listed.ResourceVersion < version {
			asked = max(asked, read.Asked)
		}
	}
	for i, w := range f.words {
		if w.Answered != 0 && w.Answered < asked && !f.h.forgets(f.agent, w.Answered, s.At) {
			newest = i
		}
	}
	return newest
}
