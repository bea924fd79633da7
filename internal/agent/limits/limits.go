// Package limits states what one caller on a node may make the agent hold, and
// reports the callers that reach a limit. A caller is one user, such as a service
// account. The node's own identity has none of these limits.
package limits

import (
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"
)

// docs/limits.md says what happens past each.
const (
	MaxConnections = 1024
	// MaxOpenRequests counts watches, and the requests that run or wait.
	MaxOpenRequests = 1024
	// MaxForwarded and MaxLists are how many of those may hold a body at once.
	MaxForwarded = 8
	MaxLists     = 4
	// MaxStreams counts execs, port-forwards and followed logs. It is half of what the link carries.
	MaxStreams = 16

	MaxCollections = 512
	// SubscribesPerSecond holds after a burst of MaxCollections.
	SubscribesPerSecond = 10
	// DefaultBytes bounds the objects in a caller's collections.
	DefaultBytes = 64 << 20
	// HistoryBytes bounds their recent events, before each collection is cut to an equal part of it.
	HistoryBytes = 32 << 20

	MaxResponses = 1024
	MaxTokens    = 1024
)

// Name is the label of a limit in the metric.
type Name string

// The limits that refuse or displace something that a client is using.
const (
	Connections   Name = "connections"
	Requests      Name = "requests"
	Streams       Name = "streams"
	Subscriptions Name = "subscriptions"
	Subscribes    Name = "subscribes"
	Bytes         Name = "bytes"
	UnknownTokens Name = "unknown_tokens"
)

// Reporter counts and logs the limits that callers reach. A nil one does nothing.
type Reporter struct {
	log      *slog.Logger
	reached  *prometheus.CounterVec
	warnings map[Name]*rate.Sometimes
}

// NewReporter registers the metric.
func NewReporter(metrics prometheus.Registerer, log *slog.Logger) *Reporter {
	r := &Reporter{log: log, warnings: map[Name]*rate.Sometimes{}}
	r.reached = promauto.With(metrics).NewCounterVec(prometheus.CounterOpts{
		Name: "edgeproxy_agent_limited_total", Help: "Times that a local caller has reached a limit.",
	}, []string{"limit"})
	for _, name := range []Name{Connections, Requests, Streams, Subscriptions, Subscribes, Bytes, UnknownTokens} {
		r.reached.WithLabelValues(string(name))
		r.warnings[name] = &rate.Sometimes{Interval: 10 * time.Minute}
	}
	return r
}

// Reached records that a caller, or an address that has shown no credential, reached a limit.
func (r *Reporter) Reached(limit Name, caller string) {
	if r == nil {
		return
	}
	r.reached.WithLabelValues(string(limit)).Inc()
	r.warnings[limit].Do(func() { r.log.Warn("a local client has reached a limit", "limit", limit, "caller", caller) })
}
