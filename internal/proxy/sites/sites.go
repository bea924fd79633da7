// Package sites tells each agent that has --site-listen who else is in its site.
//
// A node's signed announcement is an annotation of its Node. So a roster is a
// function of the cache and the config: replicas agree without talking to each
// other, keep nothing across a restart, and hold no secret of any site.
package sites

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"log/slog"
	"sync"
	"time"

	"edgeproxy.io/edgeproxy/internal/sleep"
	"edgeproxy.io/edgeproxy/internal/wire/settings"
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
)

// noticeSpacing gathers the changes of a site that starts or fails at once.
const noticeSpacing = 250 * time.Millisecond

// Session is a node's link; see transport.Session.
type Session interface {
	Context() context.Context
	SetSettings([]byte)
}

// Options are what a Directory needs. Every field is required.
type Options struct {
	// Cache has the Nodes, synced, before any node connects.
	Cache *cache.Cache
	// Steps, Roots and Denied give the running config. Call Refresh after a reload.
	Steps  func() []filter.Step
	Roots  func() *x509.CertPool
	Denied func(node string) bool
	// Session returns a node's link to this replica, or nil.
	Session  func(node string) Session
	Annotate Annotator
	// CutOff says why the cache may be out of date.
	CutOff func() error
	Log    *slog.Logger
}

// Directory is safe for concurrent use.
type Directory struct {
	Options
	changed chan struct{}

	// pending are the changes to Nodes that have yet to be applied. They have a lock
	// of their own, so the cache's listener never waits for a roster.
	pendingMu sync.Mutex
	pending   []cache.Change

	mu          sync.Mutex // guards the rest
	outdated    bool       // a subscriber's answer may have changed
	subscribers map[string]*subscriber
	notices     uint64
	// sites and verified are worked out on demand, and dropped when their inputs change.
	sites    map[group]*site
	verified map[string]verification // by node
	roots    *x509.CertPool          // with which they were
}

// subscriber is a link on which the agent has asked for its roster.
type subscriber struct {
	session Session
	told    answer
}

// New returns a Directory, which must be run.
func New(opts Options) *Directory {
	return &Directory{
		Options: opts, changed: make(chan struct{}, 1),
		subscribers: map[string]*subscriber{}, sites: map[group]*site{}, verified: map[string]verification{},
	}
}

// Run sends notices until ctx ends.
func (d *Directory) Run(ctx context.Context) {
	defer d.Cache.Listen(d.observe)()
	d.Refresh() // of what was worked out before the listener was there
	for {
		select {
		case <-ctx.Done():
			return
		case <-d.changed:
		}
		if d.notify() {
			sleep.For(ctx, noticeSpacing)
		}
	}
}

// Refresh works every site out again.
func (d *Directory) Refresh() {
	d.mu.Lock()
	defer d.mu.Unlock()
	clear(d.sites)
	d.outdated = true
	d.wake()
}

func (d *Directory) wake() {
	select {
	case d.changed <- struct{}{}:
	default:
	}
}

func (d *Directory) observe(change cache.Change) {
	if change.Resource != filter.Nodes() {
		return
	}
	d.pendingMu.Lock()
	defer d.pendingMu.Unlock()
	d.pending = append(d.pending, change)
	d.wake()
}

// applyPending drops what the changes to Nodes have made obsolete. It needs the lock.
func (d *Directory) applyPending() {
	d.pendingMu.Lock()
	changes := d.pending
	d.pending = nil
	d.pendingMu.Unlock()
	for _, change := range changes {
		before, after := d.standingOf(change.Old), d.standingOf(change.New)
		if before == after {
			continue
		}
		delete(d.sites, before.group)
		delete(d.sites, after.group)
		if after.announcement == "" {
			delete(d.verified, change.Key().Name)
		}
		d.outdated = true
	}
}

// notify tells the subscribers whose answers have changed to ask again. It reports whether any may have.
func (d *Directory) notify() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.applyPending()
	if !d.outdated {
		return false
	}
	d.outdated = false
	for node, s := range d.subscribers {
		if now := d.answerFor(node); !now.equal(s.told) {
			s.told = now
			d.notices++
			notice, _ := json.Marshal(settings.Settings{SiteNotice: d.notices}) // it has only a number
			s.session.SetSettings(notice)
		}
	}
	return true
}

// subscribe returns a node's answer, and has it told of changes while its link lasts.
func (d *Directory) subscribe(node string, session Session) answer {
	d.mu.Lock()
	defer d.mu.Unlock()
	s := d.subscribers[node]
	if s == nil || s.session != session {
		s = &subscriber{session: session}
		d.subscribers[node] = s
		context.AfterFunc(session.Context(), func() {
			d.mu.Lock()
			defer d.mu.Unlock()
			if d.subscribers[node] == s {
				delete(d.subscribers, node)
			}
		})
	}
	d.applyPending()
	s.told = d.answerFor(node)
	return s.told
}

func (d *Directory) node(name string) *cache.Object {
	if nodes := d.Cache.Store(filter.Nodes()); nodes != nil {
		return nodes.Get(cache.Key{Name: name})
	}
	return nil
}
