package retention

import (
	"slices"

	"edgeproxy.io/edgeproxy/internal/agent/tokens"
)

// Readers are the pods that have read a response or a collection.
type Readers struct {
	// Pods has their UIDs, the earliest first.
	Pods []string
	// unbound says that a reader's token named no pod, and Settle has yet to look for one.
	unbound bool
}

// StoredReaders restores Readers from their Pods. An earlier release stored none.
func StoredReaders(pods []string) Readers { return Readers{Pods: pods, unbound: len(pods) == 0} }

// Add records a read, and reports whether Pods changed. uid is empty if the
// reader's token is bound to no pod.
func (r *Readers) Add(uid string) (changed bool) {
	if uid == "" {
		r.unbound = true
		return false
	}
	if slices.Contains(r.Pods, uid) {
		return false
	}
	r.Pods = append(r.Pods, uid)
	return true
}

// Share names whose part of a budget the data counts towards: its first reader's.
func (r *Readers) Share(owner string) string {
	if len(r.Pods) == 0 {
		return owner
	}
	return r.Pods[0]
}

// Settle puts an unbound token's read down to every pod with the owner's service
// account, and forgets the pods that have gone. It reports whether a pod was added.
func (n *Needs) Settle(r *Readers, owner string) (added bool) {
	if !n.node.PodsKnown {
		return false
	}
	if account, ok := tokens.AccountOf(owner); ok && r.unbound {
		for uid, podsAccount := range n.living() {
			if podsAccount == account && r.Add(uid) {
				added = true
			}
		}
	}
	r.unbound = false
	// The latest reader stays, as the news of its pod may still be on its way.
	if len(r.Pods) > 1 {
		latest := r.Pods[len(r.Pods)-1]
		r.Pods = slices.DeleteFunc(r.Pods, func(uid string) bool { return uid != latest && !n.lives(uid) })
	}
	return added
}

// Living reports whether one of the readers is still on the node.
func (n *Needs) Living(r Readers) bool { return slices.ContainsFunc(r.Pods, n.lives) }

func (n *Needs) lives(uid string) bool {
	if !n.node.PodsKnown {
		return n.node.PodsWithTokens.Has(uid)
	}
	_, lives := n.living()[uid]
	return lives
}
