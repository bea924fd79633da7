package transport

import (
	"cmp"

	"golang.org/x/time/rate"
)

// Limits bound what one node may ask of a Server. Zero selects the default.
// A quarter of each, but for connects, is reserved for the node's own identity.
type Limits struct {
	Subscriptions       int // default 4096
	ConnectsPerMinute   int // default 60
	SubscribesPerSecond int // default 50, in bursts of up to twice Subscriptions
	RequestsPerSecond   int // default 100, in bursts of up to two seconds' worth
}

func (l Limits) withDefaults() Limits {
	return Limits{
		Subscriptions: cmp.Or(l.Subscriptions, 4096), ConnectsPerMinute: cmp.Or(l.ConnectsPerMinute, 60),
		SubscribesPerSecond: cmp.Or(l.SubscribesPerSecond, 50), RequestsPerSecond: cmp.Or(l.RequestsPerSecond, 100),
	}
}

// caller tells apart those who share a link: the node, and each bearer token.
type caller uint64

const nodeCaller caller = 0

func callerOf(token string) caller {
	if token == "" {
		return nodeCaller
	}
	return caller(hash([]byte(token)) | 1)
}

// reserved is the part of a limit that only the node may use: a quarter, rounded.
func reserved(limit int) int { return (limit + 2) / 4 }

// shared is the part of a limit that the callers with a token have between them.
func shared(limit int) int { return limit - reserved(limit) }

// allow takes one from a bucket, of which a caller with a token must leave the reserved part.
func allow(bucket *rate.Limiter, who caller) bool {
	if who != nodeCaller && bucket.Tokens() < float64(reserved(bucket.Burst())+1) {
		return false
	}
	return bucket.Allow()
}
