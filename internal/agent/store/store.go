// Package store is the node's copy of the cluster: a collection for each query
// that local clients make, with the cached responses and tokens beside them. It
// serves from memory and mirrors everything to disk.
//
// A collection has what the proxy sent (upstream.go), and what it serves (served.go).
// The second is the first, with what the node knows better (local.go) laid over it.
package store

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
	"edgeproxy.io/edgeproxy/internal/agent/intern"
	"edgeproxy.io/edgeproxy/internal/agent/limits"
	"edgeproxy.io/edgeproxy/internal/agent/local"
	"edgeproxy.io/edgeproxy/internal/agent/responses"
	"edgeproxy.io/edgeproxy/internal/agent/tokens"
	"edgeproxy.io/edgeproxy/internal/agent/versions"
	"edgeproxy.io/edgeproxy/internal/certs"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// resumeWait is how long readers wait for a collection from the disk to be brought
// up to date, unless the link is down. It may be months old.
const resumeWait = 5 * time.Second

// Link is the way to the proxy; see transport.Client.
type Link interface {
	Subscribe(transport.SubscribeOptions) *transport.Subscription
	SubscriptionLimits() (all, withToken int)
	Do(context.Context, transport.Request) (transport.Response, error)
}

// Caller is an authenticated local client.
type Caller struct {
	// Owner names its identity. Nothing stored for one owner is served to another.
	Owner string
	// Token is empty for the node itself.
	Token string
}

// Options configure a Store.
type Options struct {
	// Node is the node's own identity.
	Node Caller
	Link Link
	Disk disk.Writer
	// Linger is how long something outlives its last reader. Time without a link
	// does not count: nothing could be fetched again then.
	Linger time.Duration
	// CallerBytes bounds the objects of each owner but the node. Zero selects limits.DefaultBytes.
	CallerBytes int
	Limits      *limits.Reporter
	// Boot identifies this run of the machine; see local.BootID.
	Boot string
	Log  *slog.Logger
}

// Store is safe for concurrent use.
type Store struct {
	Options
	Tokens  *tokens.Cache
	objects *intern.Pool
	// refusedTokens says that a subscription waits for a substitute; see renew.go.
	refusedTokens  chan struct{}
	siteReportDue  chan struct{}
	budgetWarnings rate.Sometimes
	kubelet        kubeletRequests

	// mu guards the rest, and every collection.
	mu          sync.Mutex
	link        linkState
	collections map[collectionKey]*Collection
	holdings    map[string]*holdings // by owner
	rechecking  sets.Set[string]     // the owners whose rechecks are under way
	versions    *versions.Registry
	responses   *responses.Cache
	local       *local.Layer
}

type linkState uint8

const (
	connecting linkState = iota // the first attempt is under way
	online
	offline
)

// New returns a store with the disk's contents, and resumes the node's own
// subscriptions. Those of pods wait for a reader, who brings the token.
func New(opts Options, contents disk.Contents) *Store {
	opts.CallerBytes = cmp.Or(opts.CallerBytes, limits.DefaultBytes)
	s := &Store{
		Options: opts, Tokens: tokens.New(opts.Disk), local: local.New(strings.TrimPrefix(opts.Node.Owner, certs.NodeUserPrefix), opts.Disk),
		collections: map[collectionKey]*Collection{}, versions: versions.NewRegistry(opts.Disk), responses: responses.New(opts.Disk, opts.Node.Owner),
		holdings: map[string]*holdings{}, rechecking: sets.New[string](), objects: intern.NewPool(),
		refusedTokens: make(chan struct{}, 1), siteReportDue: make(chan struct{}, 1), budgetWarnings: rate.Sometimes{Interval: time.Hour},
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.load(contents)
	s.Tokens.Interrupted() // for as long as the agent did not run
	s.startLocal()
	for _, c := range s.collections {
		if c.key.Owner == s.Node.Owner {
			c.subscribe("")
		}
	}
	return s
}

// Intern is for transport.ClientOptions. With it an object is in memory once, however
// many collections have it. It does not wait for the store's lock.
func (s *Store) Intern(object []byte) []byte { return s.objects.Bytes(object) }

// LinkChanged tells the store that the link is up, if err is nil, or down.
func (s *Store) LinkChanged(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.link = online
	if err != nil {
		s.link = offline
		s.Tokens.Interrupted()
	} else {
		s.fitLink()
	}
	for _, c := range s.collections {
		c.notify()
	}
}

// Acquire returns the complete collection for a query, subscribing if need be.
// A collection that was never synced is an error and never an empty list, which
// would make kubelet stop every pod. Each success needs a Release.
func (s *Store) Acquire(ctx context.Context, caller Caller, query transport.Query) (*Collection, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c, err := s.collectionFor(collectionKey{caller.Owner, query})
	if err != nil {
		return nil, err
	}
	c.readers++
	c.subscribe(caller.Token)

	resumeTimer := time.NewTimer(resumeWait - time.Since(c.subscribed))
	defer resumeTimer.Stop()
	for {
		ready, err := c.ready()
		if ready {
			c.addReader(caller)
			return c, nil
		}
		if err == nil {
			err = context.Cause(ctx)
		}
		if err != nil {
			c.giveUp()
			return nil, err
		}
		wake := c.changed()
		s.mu.Unlock()
		select {
		case <-wake:
		case <-resumeTimer.C:
		case <-ctx.Done():
		}
		s.mu.Lock()
	}
}

// collectionFor returns a collection that has a subscription, or room for one.
func (s *Store) collectionFor(key collectionKey) (*Collection, error) {
	c := s.collections[key]
	switch {
	case c == nil && s.link == offline:
		return nil, errNeverSynced(key.Query)
	case c != nil && c.barred:
		return nil, c.failure
	// Without a link, nothing that is stored may be refused or displaced.
	case c != nil && (c.streaming() || s.link != online):
		return c, nil
	}
	if err := s.admit(s.holdingsOf(key.Owner), c); err != nil {
		return nil, err
	}
	if c == nil {
		c = s.newCollection(key)
	}
	return c, nil
}

// giveUp ends the wait of a reader who gets an error. A subscription that was refused for
// a limit and has brought nothing is not worth its retries.
func (c *Collection) giveUp() {
	c.readers--
	if c.readers == 0 && !c.ended() && c.version == 0 && apierrors.IsTooManyRequests(c.failure) {
		c.end(c.failure)
	}
}

func errNeverSynced(q transport.Query) error {
	return apierrors.NewServiceUnavailable("the link to the cluster is down, and this node has never synced this selection of " + q.Resource.GroupResource().String())
}

// ErrUnknown means that the store cannot tell whether an object exists.
var ErrUnknown = errors.New("the object is in no collection")

// Find looks an object up in an owner's collections. If one of them would contain
// the object and does not, the error is a 404.
func (s *Store) Find(owner string, resource schema.GroupVersionResource, key types.NamespacedName) (*Item, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.find(owner, resource, key, false)
}

// FindCurrent is Find among the collections that follow the cluster. It leaves
// out those from the disk whose reader has not returned yet.
func (s *Store) FindCurrent(owner string, resource schema.GroupVersionResource, key types.NamespacedName) (*Item, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.find(owner, resource, key, true)
}

func (s *Store) find(owner string, resource schema.GroupVersionResource, key types.NamespacedName, current bool) (*Item, error) {
	var newest *Item
	err := ErrUnknown
	for _, c := range s.collections {
		if c.key.Owner != owner || c.key.Query.Resource != resource || !c.complete {
			continue
		}
		if current && !c.following() {
			continue
		}
		if item := c.items[key]; item != nil && (newest == nil || item.Version > newest.Version) {
			newest = item
		} else if item == nil && c.covers(key) {
			err = apierrors.NewNotFound(resource.GroupResource(), key.Name)
		}
	}
	if newest != nil {
		return newest, nil
	}
	return nil, err
}

// FindAny is Find for the agent's own use, among the collections of all owners.
func (s *Store) FindAny(resource schema.GroupVersionResource, key types.NamespacedName) *Item {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.collections {
		if item := c.items[key]; item != nil && c.key.Query.Resource == resource {
			return item
		}
	}
	return nil
}

// ResourceInfo describes a resource of which an owner has a collection.
type ResourceInfo struct {
	Kind string
	// Namespaced is false also where nothing shows which it is.
	Namespaced bool
}

// Resources lists what an owner can read without the link.
func (s *Store) Resources(owner string) map[schema.GroupVersionResource]ResourceInfo {
	s.mu.Lock()
	defer s.mu.Unlock()
	infos := map[schema.GroupVersionResource]ResourceInfo{}
	for _, c := range s.collections {
		if c.key.Owner != owner || !c.complete {
			continue
		}
		info := ResourceInfo{c.kind, infos[c.key.Query.Resource].Namespaced || c.key.Query.Namespace != ""}
		for key := range c.items {
			info.Namespaced = info.Namespaced || key.Namespace != ""
			break
		}
		infos[c.key.Query.Resource] = info
	}
	return infos
}

// Size counts the collections and their objects.
func (s *Store) Size() (collections, objects int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.collections {
		objects += len(c.items)
	}
	return len(s.collections), objects
}
