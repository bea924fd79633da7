package check

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Status is what the model knows of a pod's status. kubelet gives both conditions
// the same value. The cluster's verdict on a silent node takes away Ready alone.
type Status struct {
	Address                string
	Ready, ContainersReady bool
}

// Word is a status that kubelet has given a pod, whether or not anyone has heard it.
type Word struct {
	// Counter comes from the same sequence as those of writes.
	Counter uint64
	At      time.Duration
	Pod     string
	Status  Status
	// Answered is when the agent first answered a report of it, or 0.
	Answered time.Duration
	// Unacknowledged says that this answer was an error, such as a 503. It excuses nothing.
	Unacknowledged bool
}

// Backend is an endpoint that has a pod behind it.
type Backend struct {
	Pod, Node, Address string
	Ready              bool
}

func (b Backend) String() string { return fmt.Sprintf("%s=%s/%t", b.Pod, b.Address, b.Ready) }

// Describe gives backends the form that they have in a Copy.
func Describe(backends []Backend) string {
	texts := make([]string, len(backends))
	for i, b := range backends {
		texts[i] = b.String()
	}
	return strings.Join(texts, ",")
}

// words returns kubelet's words on a pod, oldest first. The first is the status
// at the quiet point, which the agent knows.
func (h *History) words(pod string) []Word {
	words := []Word{{Pod: pod, Status: h.Start[Key{Pods, pod}].Status}}
	for _, w := range h.Words {
		if w.Pod == pod {
			words = append(words, w)
		}
	}
	return words
}

// hadAddress reports whether kubelet had given a pod an address by some time.
func (h *History) hadAddress(pod, address string, by time.Duration) bool {
	return slices.ContainsFunc(h.words(pod), func(w Word) bool { return w.At <= by && w.Status.Address == address })
}

// clusterHad reports whether the cluster may have had a status that was seen at
// some time. In a gap of the record that can be any mix of earlier words, since a
// patch may land on another copy than the one that it was made for.
func (h *History) clusterHad(pod string, status Status, at time.Duration) bool {
	key := Key{Pods, pod}
	if status == h.Start[key].Status || status == h.End[key].Status || slices.Contains(h.Stored[pod], status) {
		return true
	}
	return slices.ContainsFunc(h.Gaps, func(gap Span) bool {
		return gap.From <= at && h.hadAddress(pod, status.Address, min(at, gap.To))
	})
}

// explains reports whether a node may have been served some backends in place of
// those in its scope. Its own may have any address that kubelet gave them; which
// one is for Autonomy to judge. A peer's may only be restored.
func (h *History) explains(node string, inScope []Backend, seen Seen, at time.Duration) bool {
	for address := range strings.SplitSeq(seen.Silenced, ",") {
		if address != "" && !slices.ContainsFunc(inScope, func(b Backend) bool { return b.Address == address }) {
			return false
		}
	}
	anyPeerReady := slices.ContainsFunc(inScope, func(b Backend) bool { return b.Node != node && b.Ready })
	return slices.EqualFunc(inScope, seen.Served, func(stored, served Backend) bool {
		switch {
		case served == stored:
			return true
		case served.Pod != stored.Pod || served.Node != stored.Node:
			return false
		case served.Node == node:
			return h.hadAddress(served.Pod, served.Address, at)
		default:
			return served.Address == stored.Address && served.Ready && !anyPeerReady && h.passedProbes(served, at)
		}
	})
}

// passedProbes reports whether the cluster may have had a backend's containers as ready.
func (h *History) passedProbes(b Backend, at time.Duration) bool {
	return h.clusterHad(b.Pod, Status{b.Address, true, true}, at) || h.clusterHad(b.Pod, Status{b.Address, false, true}, at)
}
