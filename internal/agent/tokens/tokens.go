// Package tokens keeps what a node needs of bearer tokens without the link: whose
// each token is, and the last token that was issued for each pod.
package tokens

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"sync"
	"time"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/util/sets"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
)

// The buckets on disk; docs/store.md gives their formats.
const (
	IssuedBucket     = "tokens"
	IdentitiesBucket = "identities"
)

const (
	// orphanGrace keeps a token a little after its pod, since the two arrive separately.
	orphanGrace = 10 * time.Second
	// identityLinger covers the five to ten minutes between a client's watches.
	identityLinger = time.Hour
)

// Cache is safe for concurrent use.
type Cache struct {
	disk disk.Writer

	mu         sync.Mutex
	issued     map[string]*issued   // by Request as JSON
	identities map[string]*identity // by fingerprint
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
	key := fingerprint(token)
	if old := c.identities[key]; old == nil || old.owner != owner {
		c.disk.Write(disk.Put(IdentitiesBucket, key, []byte(owner)))
	}
	c.identities[key] = &identity{owner: owner, reviewed: time.Now()}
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
		c.disk.Write(disk.Delete(IdentitiesBucket, key))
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
	podUID      string
	response    []byte        // the API server's TokenRequest, as JSON
	fingerprint string        // of the token in it
	orphaned    time.Duration // for how long its pod has not been on the node
}

func newIssued(r Request, response []byte) *issued {
	return &issued{podUID: r.PodUID, response: response, fingerprint: fingerprint(gjson.GetBytes(response, "status.token").String())}
}

// SetIssued records the API server's TokenRequest, as JSON. Nil removes it.
func (c *Cache) SetIssued(r Request, response []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := disk.JSON(r)
	c.dropIssued(key)
	if response != nil {
		c.issued[key] = newIssued(r, response)
		c.disk.Write(disk.Put(IssuedBucket, key, response))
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
		if podUIDs.Has(token.podUID) {
			token.orphaned = 0
		}
		if token.orphaned > grace {
			c.dropIssued(key)
			c.dropIdentity(token.fingerprint)
		} else {
			inUse.Insert(token.fingerprint)
		}
	}
	for key, id := range c.identities {
		id.idle += elapsed
		if id.idle > identityLinger && !inUse.Has(key) {
			c.dropIdentity(key)
		}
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
