// Package tokens keeps what a node needs of bearer tokens without the link: whose
// each token is, and the last token that was issued for each pod. It also bridges
// the time after an outage in which a pod still has an expired token.
package tokens

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/tidwall/gjson"
	"golang.org/x/sync/singleflight"
	"k8s.io/apimachinery/pkg/util/sets"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
	"edgeproxy.io/edgeproxy/internal/agent/limits"
)

// The buckets on disk; docs/store.md gives their formats.
const (
	IssuedBucket     = "tokens"
	IdentitiesBucket = "identities"
	RelayedBucket    = "relayed"
)

const (
	// orphanGrace keeps a token a little after its pod, since the two arrive separately.
	orphanGrace = 10 * time.Second
	// identityLinger covers the five to ten minutes between a client's watches.
	identityLinger = time.Hour
)

// Cache is safe for concurrent use.
type Cache struct {
	disk     disk.Writer
	renewals singleflight.Group // by token

	mu         sync.Mutex
	issued     map[string]*issued   // by Request as JSON
	identities map[string]*identity // by fingerprint
	lastSeen   uint64
}

// New returns an empty cache.
func New(w disk.Writer) *Cache {
	return &Cache{disk: w, issued: map[string]*issued{}, identities: map[string]*identity{}}
}

// identity is what the API server last said about a token.
type identity struct {
	owner    string
	reviewed time.Time // zero if that was before the agent started
	idle     time.Duration
	seen     uint64 // rises with the first review since the agent started

	// relayed says that this agent passed the token on to kubelet, for a pod to
	// show to the API server. Only such a token is ever renewed.
	relayed    bool
	window     time.Duration // what is left of its RenewalWindow
	substitute string        // never on disk
}

// fingerprint keeps callers' tokens off the disk.
func fingerprint(token string) string {
	sum := sha256.Sum256([]byte(token))
	return hex.EncodeToString(sum[:])
}

// Identity returns the owner that a token was last seen to belong to, and when.
func (c *Cache) Identity(token string) (owner string, reviewed time.Time, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	id := c.identities[fingerprint(token)]
	if id == nil {
		return "", time.Time{}, false
	}
	id.idle = 0
	return id.owner, id.reviewed, true
}

// SetIdentity records that the API server accepts a token.
func (c *Cache) SetIdentity(token, owner string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.setIdentity(fingerprint(token), owner)
}

func (c *Cache) setIdentity(key, owner string) *identity {
	id := c.identities[key]
	if id == nil {
		id = &identity{}
		c.identities[key] = id
	}
	if id.owner != owner {
		c.disk.Write(disk.Put(IdentitiesBucket, key, []byte(owner)))
	}
	if id.seen == 0 {
		c.lastSeen++
		id.seen = c.lastSeen
	}
	id.owner, id.reviewed, id.idle = owner, time.Now(), 0
	return id
}

// Newer reports whether a token was issued after another. Where their claims do
// not tell, the one that the agent came to know later is the newer.
func (c *Cache) Newer(token, than string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	id, other := c.identities[fingerprint(token)], c.identities[fingerprint(than)]
	if id == nil || other == nil {
		return id != nil
	}
	return cmp.Or(cmp.Compare(issuedAt(token), issuedAt(than)), cmp.Compare(id.seen, other.seen)) > 0
}

// ForgetIdentity records that the API server refuses a token.
func (c *Cache) ForgetIdentity(token string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dropIdentity(fingerprint(token))
}

func (c *Cache) dropIdentity(key string) {
	if c.identities[key] != nil {
		delete(c.identities, key)
		c.disk.Write(disk.Delete(IdentitiesBucket, key), disk.Delete(RelayedBucket, key))
	}
}

// HasOwner reports whether any known token is an owner's.
func (c *Cache) HasOwner(owner string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, id := range c.identities {
		if id.owner == owner {
			return true
		}
	}
	return false
}

// Request is what the node asks a pod's token for.
type Request struct {
	Namespace      string   `json:"namespace"`
	ServiceAccount string   `json:"serviceAccount"`
	PodUID         string   `json:"podUID"`
	Audiences      []string `json:"audiences,omitempty"`
}

// issued is the last token for one Request.
type issued struct {
	request     Request
	response    []byte // the API server's TokenRequest, as JSON
	token       string // the one in response
	fingerprint string
	orphaned    time.Duration // for how long its pod has not been on the node
}

func newIssued(r Request, response []byte) *issued {
	token := gjson.GetBytes(response, "status.token").String()
	return &issued{request: r, response: response, token: token, fingerprint: fingerprint(token)}
}

// SetIssued records the API server's TokenRequest, as JSON. Nil removes it.
func (c *Cache) SetIssued(r Request, response []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := disk.JSON(r)
	c.dropIssued(key)
	if response == nil {
		return
	}
	token := newIssued(r, response)
	c.issued[key] = token
	c.disk.Write(disk.Put(IssuedBucket, key, response))
	// The link may be gone by the time that the pod first shows this token.
	if owner := ClaimsOf(token.token).Owner; owner != "" && len(r.Audiences) == 0 {
		c.setIdentity(token.fingerprint, owner).relayed = true
		c.disk.Write(disk.Put(RelayedBucket, token.fingerprint, []byte(r.PodUID)))
	}
}

func (c *Cache) dropIssued(key string) {
	if c.issued[key] != nil {
		delete(c.issued, key)
		c.disk.Write(disk.Delete(IssuedBucket, key), disk.Erase())
	}
}

// Issued returns what SetIssued recorded, or nil.
func (c *Cache) Issued(r Request) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	if token := c.issued[disk.JSON(r)]; token != nil {
		return token.response
	}
	return nil
}

// ForPods returns the last token that was issued to an owner for one of some
// pods, and that the API server is not known to refuse. Without one it returns "".
func (c *Cache) ForPods(owner string, podUIDs []string) string {
	account, ok := AccountOf(owner)
	if !ok {
		return ""
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, uid := range slices.Backward(podUIDs) {
		token := c.issued[disk.JSON(Request{Namespace: account.Namespace, ServiceAccount: account.Name, PodUID: uid})]
		if token == nil {
			continue
		}
		if id := c.identities[token.fingerprint]; id != nil && id.owner == owner {
			return token.token
		}
	}
	return ""
}

// Pods returns the UIDs of the pods for which there is an issued token.
func (c *Cache) Pods() sets.Set[string] {
	c.mu.Lock()
	defer c.mu.Unlock()
	uids := sets.New[string]()
	for _, token := range c.issued {
		uids.Insert(token.request.PodUID)
	}
	return uids
}

// Sweep lets elapsed pass, and removes the tokens of pods that have gone and the
// identities that nobody uses. podUIDs is nil if the node's pods are not known.
func (c *Cache) Sweep(elapsed time.Duration, podUIDs sets.Set[string]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	grace := orphanGrace
	if podUIDs == nil {
		grace = identityLinger
	}
	inUse := sets.New[string]()
	for key, token := range c.issued {
		token.orphaned += elapsed
		if podUIDs.Has(token.request.PodUID) {
			token.orphaned = 0
		}
		if token.orphaned > grace {
			c.dropIssued(key)
			c.dropIdentity(token.fingerprint)
		} else {
			inUse.Insert(token.fingerprint)
		}
	}
	spare := map[string][]string{} // by owner, the tokens that no pod was last issued
	for key, id := range c.identities {
		id.idle += elapsed
		id.window = max(id.window-elapsed, 0)
		if id.window == 0 {
			id.substitute = ""
		}
		switch {
		case inUse.Has(key):
		case id.idle > identityLinger:
			c.dropIdentity(key)
		default:
			spare[id.owner] = append(spare[id.owner], key)
		}
	}
	for _, keys := range spare {
		c.dropIdlest(keys)
	}
}

// dropIdlest leaves limits.MaxTokens of some identities.
func (c *Cache) dropIdlest(keys []string) {
	if len(keys) <= limits.MaxTokens {
		return
	}
	slices.SortFunc(keys, func(a, b string) int { return cmp.Compare(c.identities[a].idle, c.identities[b].idle) })
	for _, key := range keys[limits.MaxTokens:] {
		c.dropIdentity(key)
	}
}

// LoadIssued takes one record of IssuedBucket, before the cache is in use.
func (c *Cache) LoadIssued(key string, value []byte) error {
	var r Request
	if err := json.Unmarshal([]byte(key), &r); err != nil {
		return err
	}
	c.issued[key] = newIssued(r, value)
	return nil
}

// LoadIdentity takes one record of IdentitiesBucket, before the cache is in use.
func (c *Cache) LoadIdentity(key string, owner []byte) error {
	c.identities[key] = &identity{owner: string(owner)}
	return nil
}

// LoadRelayed takes the keys of RelayedBucket, after all calls of LoadIdentity.
func (c *Cache) LoadRelayed(records map[string][]byte) {
	for key := range records {
		if id := c.identities[key]; id != nil {
			id.relayed = true
		} else { // an earlier release ran in between, and removed the identity
			c.disk.Write(disk.Delete(RelayedBucket, key))
		}
	}
}
