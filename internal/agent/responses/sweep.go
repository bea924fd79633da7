package responses

import (
	"net/http"
	"time"

	"edgeproxy.io/edgeproxy/internal/agent/retention"
)

// How often a cached get is made again, which renews it or shows that access is gone.
const (
	RecheckConfidential = 30 * time.Second
	RecheckOthers       = 6 * time.Hour
)

const (
	// minPause lies between rechecks that are ahead of time. It doubles with each failure.
	minPause = 30 * time.Second
	// maxRechecks bounds what one Sweep asks of the link for one owner.
	maxRechecks = 32
)

// schedule times an entry's removal and its rechecks. It counts only time with a link.
type schedule struct {
	idle time.Duration // since the last read
	age  time.Duration // since the cluster was last asked
	// pause must pass before the cluster is asked again ahead of time.
	pause      time.Duration
	askedEarly bool
	failures   int // rechecks in a row without an answer
	verdict    retention.Verdict
}

// Surroundings are what Sweep needs to know of the rest of the store.
type Surroundings interface {
	// Followed reports whether a collection that is here to stay answers a get.
	Followed(Key) bool
	// Pin keeps, for this sweep, any other collections that answer a get.
	Pin(Key)
	// IssuedToken returns an owner's newest token for one of some pods, or "".
	IssuedToken(owner string, pods []string) string
	// HasToken reports whether any known token is an owner's.
	HasToken(owner string) bool
	// Rechecking reports whether an owner's requests from an earlier Sweep are still under way.
	Rechecking(owner string) bool
}

// Needed reports whether an entry must stay although nobody reads it.
func (c *Cache) Needed(key Key, needs *retention.Needs) bool {
	e := c.entry(key)
	switch {
	case e == nil:
		return false
	case key.Owner != c.node:
		c.settle(key, e, needs)
		return needs.Living(e.readers)
	case key.Object.Name == "":
		return key.IsDiscovery() // which clients read once
	default:
		return needs.Object(key.Resource, key.Object, e.response.Code == http.StatusNotFound)
	}
}

func (c *Cache) settle(key Key, e *entry, needs *retention.Needs) {
	if needs.Settle(&e.readers, key.Owner) {
		c.save(key, e)
	}
}

// Sweep lets elapsed pass, and removes what has been idle for linger and is not
// needed. It returns the requests that are due again, with a token for each.
func (c *Cache) Sweep(elapsed, linger time.Duration, needs *retention.Needs, around Surroundings) map[Key]string {
	due, dueOf := map[Key]string{}, map[string]int{}
	for key, e := range c.all() {
		if !e.answered {
			continue
		}
		c.settle(key, e, needs)
		e.idle, e.age, e.pause = e.idle+elapsed, e.age+elapsed, max(e.pause-elapsed, 0)
		followed := !e.hasResponse() && e.isObject && around.Followed(key)
		missing := !e.hasResponse() && !followed
		needed := e.verdict.Update(elapsed, linger, func() bool {
			if e.idle <= linger && !missing {
				return false // it stays anyway
			}
			return c.Needed(key, needs) || key.IsDiscovery() && around.HasToken(key.Owner)
		})
		if !needed && e.idle > linger && e.tickets == 0 {
			c.Delete(key)
			continue
		}
		if missing && needed && e.isObject {
			around.Pin(key)
		}
		early := missing && needed || e.hasResponse() && e.doubted != 0
		isDue := early && e.pause == 0 || e.hasResponse() && e.isOld(key, linger)
		if !isDue || dueOf[key.Owner] >= maxRechecks || around.Rechecking(key.Owner) {
			continue
		}
		// kubelet keeps an issued token fresh. The reader's own expires, and a restart loses it.
		token := around.IssuedToken(key.Owner, e.readers.Pods)
		if token == "" {
			token = e.token
		}
		if token != "" || key.Owner == c.node {
			due[key] = token
			dueOf[key.Owner]++
			e.asking(c.Now(), early)
		}
	}
	return due
}

// isOld reports whether a response is due for its regular recheck.
func (e *entry) isOld(key Key, linger time.Duration) bool {
	absent := e.response.Code == http.StatusNotFound
	switch {
	case key.IsDiscovery():
		return absent && e.age >= RecheckOthers
	case !retention.Confidential(key.Resource):
		return e.age >= RecheckOthers
	case absent || key.IsList() || e.idle > linger:
		return e.age >= max(RecheckConfidential, linger)
	default:
		return e.age >= RecheckConfidential
	}
}

// asking counts a recheck as failed until gotAnswer says otherwise.
func (e *entry) asking(now Moment, early bool) {
	const maxDoublings = 10
	e.age, e.doubted, e.askedEarly = 0, now, early
	e.pause = min(minPause<<min(e.failures, maxDoublings), RecheckOthers)
	e.failures++
}

func (s *schedule) gotAnswer() {
	s.age, s.failures = 0, 0
	s.pause = min(s.pause, minPause)
	if !s.askedEarly {
		s.pause = 0
	}
}
