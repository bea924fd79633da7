package responses

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"slices"

	"github.com/tidwall/gjson"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
	"edgeproxy.io/edgeproxy/internal/agent/retention"
	"edgeproxy.io/edgeproxy/internal/wire/viewhash"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// The buckets on disk; docs/store.md gives their format.
const (
	// Bucket has the 200s. An earlier release takes all that is in it for one.
	Bucket = "reads"
	// MissesBucket has the 404s, and the entries without a response.
	MissesBucket = "misses"
)

const (
	// Budget bounds the bytes of all entries together.
	Budget = 8 << 20
	// overhead is roughly what an entry takes besides its key and its body.
	overhead = 256
)

// head is the line of JSON that comes before the body on disk.
type head struct {
	// Code is set only in MissesBucket.
	Code        int      `json:"code,omitempty"`
	ContentType string   `json:"contentType"`
	ETag        string   `json:"etag,omitempty"`
	ViewHash    string   `json:"view,omitempty"`
	Pods        []string `json:"pods,omitempty"`
	Order       Moment   `json:"order,omitempty"`
}

func headOf(response transport.Response) head {
	h := response.Header
	return head{ContentType: h.Get("Content-Type"), ETag: h.Get("Etag"), ViewHash: h.Get(viewhash.Header)}
}

func (h head) response(code int, body []byte) transport.Response {
	if code == 0 {
		return transport.Response{}
	}
	header := http.Header{"Content-Type": {h.ContentType}}
	if h.ETag != "" {
		header.Set("Etag", h.ETag)
	}
	viewhash.Set(header, h.ViewHash)
	return transport.Response{Code: code, Header: header, Body: body}
}

// set changes an entry's response.
func (c *Cache) set(key Key, e *entry, response transport.Response) {
	old := e.response
	if old.Code == response.Code && sameContent(key, old.Body, response.Body) {
		return
	}
	e.response = headOf(response).response(response.Code, response.Body)
	c.save(key, e)
	secretReplaced := key.Resource.Resource == "secrets"
	if old.Code == http.StatusOK && (secretReplaced || e.response.Code != http.StatusOK) {
		c.disk.Write(disk.Erase())
	}
}

// sameContent disregards a list's own version, which rises with every write in
// the cluster and is not worth one to a flash disk.
func sameContent(key Key, a, b []byte) bool {
	if bytes.Equal(a, b) {
		return true
	}
	if !key.IsList() {
		return false
	}
	items := gjson.GetBytes(a, "items")
	return items.Exists() && items.Raw == gjson.GetBytes(b, "items").Raw
}

// save writes an entry to the disk, if the budget has room for it.
func (c *Cache) save(key Key, e *entry) {
	if !e.answered {
		return
	}
	name := disk.JSON(key)
	c.resize(e, name)
	c.makeRoom(key)
	if c.entry(key) != e {
		return
	}
	h, bucket := headOf(e.response), Bucket
	h.Pods, h.Order = e.readers.Pods, e.created
	if e.response.Code != http.StatusOK {
		h.Code, bucket = e.response.Code, MissesBucket
	}
	ops := []disk.Op{disk.Put(bucket, name, append([]byte(disk.JSON(h)+"\n"), e.response.Body...))}
	if e.bucket != "" && e.bucket != bucket {
		ops = append(ops, disk.Delete(e.bucket, name))
	}
	e.bucket = bucket
	c.disk.Write(ops...)
}

func (c *Cache) resize(e *entry, name string) {
	size := overhead + len(name) + len(e.response.Body)
	c.bytes, e.bytes = c.bytes+size-e.bytes, size
}

// makeRoom evicts entries after one has grown, perhaps that one itself. The node's
// never go for the sake of a pod's.
func (c *Cache) makeRoom(grown Key) {
	if c.bytes <= Budget {
		return
	}
	var claims []retention.Claim[Key]
	for key, e := range c.all() {
		if e.answered && (key.Owner != c.node || grown.Owner == c.node) {
			claims = append(claims, retention.Claim[Key]{Thing: key, Share: e.readers.Share(key.Owner), Bytes: e.bytes, Order: uint64(e.created)})
		}
	}
	evicted := retention.Evict(claims, c.bytes-Budget)
	if !slices.Contains(evicted, grown) {
		for _, key := range evicted {
			c.evicted++
			c.Delete(key)
		}
		return
	}
	// Nothing else goes for a response that does not fit even so.
	c.evicted++
	e := c.entry(grown)
	c.bytes -= len(e.response.Body)
	e.bytes -= len(e.response.Body)
	if !grown.IsList() || c.bytes > Budget {
		c.Delete(grown)
		return
	}
	// Without its entry, each read of a list's first page would fetch the whole list again.
	e.response, e.pause = transport.Response{}, RecheckOthers
}

// TakeEvicted counts the responses that did not fit the Budget, since its last call.
func (c *Cache) TakeEvicted() (evicted int) {
	evicted, c.evicted = c.evicted, 0
	return evicted
}

// Delete removes an entry. The requests that are under way for it leave no trace.
func (c *Cache) Delete(key Key) {
	e, resource := c.entry(key), key.Resource.GroupResource()
	if e == nil {
		return
	}
	c.bytes -= e.bytes
	if e.answered {
		c.answeredOf[key.Owner]--
		if c.answeredOf[key.Owner] == 0 {
			delete(c.answeredOf, key.Owner)
		}
	}
	delete(c.entries[resource], key)
	if len(c.entries[resource]) == 0 {
		delete(c.entries, resource)
	}
	switch e.bucket {
	case Bucket:
		c.disk.Write(disk.Delete(Bucket, disk.JSON(key)), disk.Erase())
	case MissesBucket:
		c.disk.Write(disk.Delete(MissesBucket, disk.JSON(key)))
	}
}

// Load takes one record of Bucket.
func (c *Cache) Load(name string, value []byte) error { return c.load(Bucket, name, value) }

// LoadMiss takes one record of MissesBucket.
func (c *Cache) LoadMiss(name string, value []byte) error { return c.load(MissesBucket, name, value) }

func (c *Cache) load(bucket, name string, value []byte) error {
	var key Key
	var h head
	line, body, _ := bytes.Cut(value, []byte("\n"))
	if err := errors.Join(json.Unmarshal([]byte(name), &key), json.Unmarshal(line, &h)); err != nil {
		return err
	}
	if bucket == Bucket {
		h.Code = http.StatusOK
	} else if h.Code != 0 && h.Code != http.StatusNotFound {
		return errors.New("a miss is not a 404")
	}
	e := c.entry(key)
	if e != nil {
		// An earlier release ran in between. It wrote the 200, and did not see the miss.
		c.disk.Write(disk.Delete(MissesBucket, name))
		if bucket == MissesBucket {
			return nil
		}
	} else {
		e = c.add(key)
	}
	e.response, e.readers = h.response(h.Code, body), retention.StoredReaders(h.Pods)
	c.setAnswered(key, e)
	e.bucket, e.created = bucket, cmp.Or(h.Order, 1)
	c.now = max(c.now, h.Order)
	c.resize(e, name)
	return nil
}
