// Package events reports problems with an object as Kubernetes Warning Events,
// once for each problem however many nodes, updates and replicas meet it.
//
// The queue is a channel, so that all Events wait behind the one that is retried.
// client-go's workqueue backs off for each by itself: with 100 Events and an API
// server that answers 503, it sent 324 requests in a minute where this sends 8.
package events

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/hashicorp/golang-lru/v2/simplelru"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"
)

const (
	component = "edgeproxy"

	maxSubjects = 16384
	maxMessages = 4 // for each subject, since a message may quote a value that keeps changing
	maxQueued   = 1024
	maxMessage  = 1024 // bytes

	createsPerSecond = 5
	createBurst      = 25
	createTimeout    = 15 * time.Second
	minRetry         = 250 * time.Millisecond
	maxRetry         = 15 * time.Second
)

// subject is one reason to warn about one object. The UID alone would do, but
// objects from manifests and some aggregated APIs have none.
type subject struct {
	uid, kind, namespace, name, reason string
}

// Recorder turns warnings into Events.
type Recorder struct {
	client corev1client.EventsGetter
	log    *slog.Logger
	queue  chan *corev1.Event

	mu sync.Mutex
	// seen tells, by a message's hash, whether it found room in the queue.
	seen *simplelru.LRU[subject, map[uint64]bool]
}

// New returns a Recorder for a cluster. It creates nothing until Run is called.
func New(cluster *rest.Config, log *slog.Logger) (*Recorder, error) {
	cluster = rest.CopyConfig(cluster)
	cluster.RateLimiter = flowcontrol.NewTokenBucketRateLimiter(createsPerSecond, createBurst)
	cluster.Timeout = createTimeout
	client, err := corev1client.NewForConfig(cluster)
	if err != nil {
		return nil, fmt.Errorf("making the client for Events: %w", err)
	}
	seen, err := simplelru.NewLRU[subject, map[uint64]bool](maxSubjects, nil)
	return &Recorder{client: client, log: log, queue: make(chan *corev1.Event, maxQueued), seen: seen}, err
}

// Warn queues a Warning Event on object, and reports whether this is the first
// time that the object, reason and message are seen. It never blocks: a warning
// that finds the queue full is queued when it is next repeated. After a few
// distinct messages for one object and reason, further ones are ignored.
func (r *Recorder) Warn(object corev1.ObjectReference, reason, message string) (first bool) {
	about := subject{string(object.UID), object.Kind, object.Namespace, object.Name, reason}
	hash := xxhash.Sum64String(message)

	r.mu.Lock()
	defer r.mu.Unlock()
	messages, ok := r.seen.Get(about)
	if !ok {
		messages = map[uint64]bool{}
		r.seen.Add(about, messages)
	}
	queued, known := messages[hash]
	if queued || !known && len(messages) >= maxMessages {
		return false
	}
	// Only Warn sends, under the lock, so room seen here is still there.
	room := len(r.queue) < cap(r.queue)
	if room {
		r.queue <- newEvent(about, object, message)
	}
	messages[hash] = room
	return !known
}

func newEvent(about subject, object corev1.ObjectReference, message string) *corev1.Event {
	// Every replica derives the same name, so only one of them creates the Event.
	id := sha256.Sum256(fmt.Appendf(nil, "%q%q", about, message))
	namespace := cmp.Or(object.Namespace, metav1.NamespaceDefault)
	if len(message) > maxMessage {
		message = message[:maxMessage-len("...")] + "..."
	}
	now := metav1.Now()
	return &corev1.Event{
		ObjectMeta:          metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprintf("%s.%x", component, id[:16])},
		InvolvedObject:      object,
		Type:                corev1.EventTypeWarning,
		Reason:              about.reason,
		Message:             strings.ToValidUTF8(message, ""),
		Source:              corev1.EventSource{Component: component},
		ReportingController: component,
		FirstTimestamp:      now,
		LastTimestamp:       now,
		Count:               1,
	}
}

// Run creates the queued Events until ctx ends, and then returns nil.
func (r *Recorder) Run(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case event := <-r.queue:
			r.create(ctx, event)
		}
	}
}

func (r *Recorder) create(ctx context.Context, event *corev1.Event) {
	object := event.InvolvedObject
	log := r.log.With("kind", object.Kind, "namespace", object.Namespace, "name", object.Name, "reason", event.Reason)
	backoff := wait.Backoff{Duration: minRetry, Factor: 2, Jitter: 0.5, Cap: maxRetry, Steps: math.MaxInt}
	var warnOnce sync.Once
	_ = backoff.DelayFunc().Until(ctx, true, true, func(ctx context.Context) (done bool, _ error) { // fails only when ctx ends
		_, err := r.client.Events(event.Namespace).Create(ctx, event, metav1.CreateOptions{})
		namespaceGoing := apierrors.IsNotFound(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause)
		settled := err == nil || ctx.Err() != nil || apierrors.IsAlreadyExists(err) || namespaceGoing
		switch {
		case settled:
		case temporary(err):
			warnOnce.Do(func() { log.Warn("cannot create an Event; retrying", "error", err) })
			return false, nil
		default:
			log.Warn("cannot create an Event", "error", err)
		}
		return true, nil
	})
}

// temporary tells the API server's absence from its refusal of one Event, which
// must not hold up the others.
func temporary(err error) bool {
	var status apierrors.APIStatus
	if !errors.As(err, &status) {
		return true
	}
	code := status.Status().Code
	return code >= http.StatusInternalServerError || code == http.StatusTooManyRequests || code == http.StatusUnauthorized
}
