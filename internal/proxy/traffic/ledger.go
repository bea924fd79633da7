// Package traffic keeps the account of each node's traffic across its connections,
// and of each group's.
package traffic

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"edgeproxy.io/edgeproxy/internal/wire/adminapi"
)

// Ledger holds the accounts of the nodes that one replica has seen.
type Ledger struct {
	// Group names a node's group, or returns "".
	Group func(node string) string

	mu       sync.Mutex
	accounts map[string]*Account
	closed   adminapi.Totals // of the accounts that were forgotten
	groups   map[string]*GroupTotals
}

// New returns an empty ledger. group names a node's group.
func New(group func(node string) string) *Ledger {
	return &Ledger{Group: group, accounts: map[string]*Account{}, groups: map[string]*GroupTotals{}}
}

// Account returns a node's account, opening it if need be.
func (l *Ledger) Account(node string) *Account {
	l.mu.Lock()
	defer l.mu.Unlock()
	a := l.accounts[node]
	if a == nil {
		a = &Account{since: time.Now(), byResource: map[string]*Delivered{}, taps: map[*tap]bool{}}
		l.accounts[node] = a
	}
	a.asked = time.Now()
	return a
}

// Statements returns every account, by node name, and the totals of all nodes
// that the replica has ever served. It also books their new bytes to their groups.
func (l *Ledger) Statements() ([]adminapi.Node, adminapi.Totals) {
	l.mu.Lock()
	accounts, totals := maps.Clone(l.accounts), l.closed
	l.mu.Unlock()
	statements := make([]adminapi.Node, 0, len(accounts))
	for node, a := range accounts {
		group := l.Settle(node, a)
		s := a.statement(node)
		s.Group = group
		totals.Add(s.Totals)
		statements = append(statements, s)
	}
	slices.SortFunc(statements, func(a, b adminapi.Node) int { return cmp.Compare(a.Name, b.Name) })
	return statements, totals
}

// Forget closes the accounts of nodes that left more than age ago.
func (l *Ledger) Forget(age time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for node, a := range l.accounts {
		a.mu.Lock()
		// A node that is connecting has its account before it has a session.
		gone := a.session == nil && time.Since(a.since) > age && time.Since(a.asked) > age
		a.mu.Unlock()
		if gone {
			l.closed.Add(a.statement(node).Totals)
			delete(l.accounts, node)
		}
	}
}
