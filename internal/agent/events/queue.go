// Package events keeps the Events that kubelet could not deliver, and sends them
// to the cluster when the link has returned.
//
// kubelet's recorder creates an Event under a name of its own choosing, and reports
// each repeat as a patch with the new count, time and message. If a patch finds no
// Event, it creates the whole Event again. It never retries after an error from the
// server, such as the agent's 503, but it goes on counting. So the queue needs one
// entry for each name, and sending an entry twice does no harm.
package events

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/sets"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
	"edgeproxy.io/edgeproxy/internal/kube/apirequest"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

const (
	maxEvents     = 1000
	maxBytes      = 1 << 20
	maxEventBytes = 32 << 10
	// recentEvents bounds Queue.recent.
	recentEvents = 256
)

// Why an Event is dropped.
const (
	reasonFull    = "full"
	reasonInvalid = "invalid"
	reasonRefused = "refused"
)

var errTooLarge = fmt.Errorf("it is larger than %d KiB", maxEventBytes>>10)

// Link carries requests to the API server; see transport.Client.
type Link interface {
	Do(context.Context, transport.Request) (transport.Response, error)
}

// Options are what a Queue needs. All are required.
type Options struct {
	Link    Link
	Disk    disk.Writer
	Metrics prometheus.Registerer
	Log     *slog.Logger
}

// Queue is safe for concurrent use.
type Queue struct {
	Options
	// recent has whole Events that are not queued. The cluster deletes an Event after
	// an hour, so after a longer outage a patch alone would find nothing.
	recent  *lru.Cache[types.NamespacedName, []byte]
	dropped *prometheus.CounterVec
	// sending has an element while an entry is on its way.
	sending            chan struct{}
	wakeSend, wakeSave chan struct{}

	mu        sync.Mutex // guards the rest
	entries   map[types.NamespacedName]*entry
	bytes     int
	sequence  uint64
	unsaved   sets.Set[types.NamespacedName]
	connected time.Time // zero while the link is down
}

// New returns a queue with the records of Bucket.
func New(opts Options, records map[string][]byte) *Queue {
	q := &Queue{
		Options: opts, entries: map[types.NamespacedName]*entry{}, unsaved: sets.New[types.NamespacedName](),
		sending: make(chan struct{}, 1), wakeSend: make(chan struct{}, 1), wakeSave: make(chan struct{}, 1),
	}
	q.recent, _ = lru.New[types.NamespacedName, []byte](recentEvents) // the size is positive
	metrics := promauto.With(opts.Metrics)
	metrics.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "edgeproxy_agent_events_queued", Help: "Events that wait to be sent to the cluster.",
	}, func() float64 { return float64(q.Len()) })
	q.dropped = metrics.NewCounterVec(prometheus.CounterOpts{
		Name: "edgeproxy_agent_events_dropped_total", Help: "Events that the cluster missed and will not get.",
	}, []string{"reason"})
	for _, reason := range []string{reasonFull, reasonInvalid, reasonRefused} {
		q.dropped.WithLabelValues(reason)
	}
	q.load(records)
	return q
}

// Run sends and saves the queue until ctx ends.
func (q *Queue) Run(ctx context.Context) {
	var saver sync.WaitGroup
	saver.Go(func() { q.keepSaving(ctx) })
	q.keepSending(ctx)
	saver.Wait()
	q.save()
}

// Len counts the queued Events.
func (q *Queue) Len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.entries)
}

// Write is the node's create or patch of an Event.
type Write struct {
	// Event has no name if the write is a create.
	Event   types.NamespacedName
	Request transport.Request
}

// Do is Link.Do, and also queues the write if the cluster does not answer it.
func (q *Queue) Do(ctx context.Context, write Write) (response transport.Response, err error) {
	// What is queued of this Event is older, and would undo the patch if it came later.
	if write.Request.Method == http.MethodPatch {
		err = q.deliver(ctx, write.Event)
		signal(q.wakeSave) // or a restart could bring the older one back
	}
	if err == nil {
		response, err = q.Link.Do(ctx, write.Request)
	}
	switch {
	case err != nil || response.Code >= http.StatusInternalServerError:
		if problem := q.add(write, !errors.Is(err, transport.ErrOffline)); problem != nil {
			q.dropped.WithLabelValues(reasonInvalid).Inc()
			q.Log.Debug("cannot queue a write to an Event", "namespace", write.Event.Namespace, "error", problem)
		}
	case response.Code < http.StatusMultipleChoices:
		q.remember(response.Body)
	}
	return response, err
}

func (q *Queue) remember(response []byte) {
	if event, err := decodeEvent(runtime.ContentTypeJSON, response); err == nil {
		q.recent.Add(types.NamespacedName{Namespace: event.Namespace, Name: event.Name}, encodeEvent(*event))
	}
}

func (q *Queue) add(write Write, mayHaveArrived bool) error {
	if write.Request.Method == http.MethodPatch {
		return q.addPatch(write)
	}
	event, err := decodeEvent(apirequest.MediaType(write.Request.Header), write.Request.Body)
	if err != nil {
		return err
	}
	if event.Name == "" {
		if event.GenerateName == "" || mayHaveArrived {
			return errors.New("it has no name, by which to tell whether the cluster has it")
		}
		event.Name = event.GenerateName + rand.String(5)
	}
	key := types.NamespacedName{Namespace: write.Event.Namespace, Name: event.Name}

	q.mu.Lock()
	defer q.mu.Unlock()
	next := entry{Event: encodeEvent(*event)}
	if old := q.entries[key]; old != nil {
		if old.Event != nil {
			return nil // the first create wins, as in the cluster
		}
		next.Patch = old.Patch
	}
	return q.put(key, next)
}

func (q *Queue) addPatch(write Write) error {
	if err := checkPatch(apirequest.MediaType(write.Request.Header), write.Request.Body); err != nil {
		return err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	var base entry
	if old := q.entries[write.Event]; old != nil {
		base = *old
	} else {
		base.Event, _ = q.recent.Get(write.Event)
	}
	next, err := base.patched(write.Request.Body)
	if err != nil {
		return err
	}
	return q.put(write.Event, next)
}

// put makes an entry the newest, and drops what no longer fits. The caller holds mu.
func (q *Queue) put(key types.NamespacedName, e entry) error {
	if max(len(e.Event), len(e.Patch)) > maxEventBytes {
		return errTooLarge
	}
	q.remove(key)
	q.sequence++
	e.Sequence = q.sequence
	q.insert(key, &e)
	for len(q.entries) > maxEvents || q.bytes > maxBytes {
		victim := q.first(leastValuable)
		// A repeat of it can still be queued as a whole Event.
		if event := q.entries[victim].Event; event != nil {
			q.recent.Add(victim, event)
		}
		q.remove(victim)
		q.dropped.WithLabelValues(reasonFull).Inc()
	}
	signal(q.wakeSave)
	signal(q.wakeSend)
	return nil
}

func (q *Queue) insert(key types.NamespacedName, e *entry) {
	e.warning = e.isWarning()
	q.entries[key] = e
	q.bytes += e.size()
}

// remove also marks the key as one to save.
func (q *Queue) remove(key types.NamespacedName) {
	if e := q.entries[key]; e != nil {
		q.bytes -= e.size()
		delete(q.entries, key)
	}
	q.unsaved.Insert(key)
}

// first returns the first key in some order. The queue must not be empty.
func (q *Queue) first(order func(a, b *entry) int) types.NamespacedName {
	return slices.MinFunc(slices.Collect(maps.Keys(q.entries)), func(a, b types.NamespacedName) int {
		return order(q.entries[a], q.entries[b])
	})
}

// leastValuable puts Warnings last, and otherwise the oldest first.
func leastValuable(a, b *entry) int {
	switch {
	case a.warning == b.warning:
		return cmp.Compare(a.Sequence, b.Sequence)
	case a.warning:
		return 1
	default:
		return -1
	}
}

func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
