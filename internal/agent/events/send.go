package events

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/sleep"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

const (
	// headStart leaves a new link to leases, status and the store's sync.
	headStart = 5 * time.Second
	// sendPause is the least time between two Events.
	sendPause   = 200 * time.Millisecond
	sendTimeout = 30 * time.Second
	// The pause after a failure doubles from firstRetry to maxRetry.
	firstRetry = 2 * time.Second
	maxRetry   = time.Minute
	// maxServerErrors ends the attempts for an Event that the API server fails on.
	maxServerErrors = 5
)

// LinkChanged tells the queue that the link is up, if err is nil, or down.
func (q *Queue) LinkChanged(err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.connected = time.Time{}
	if err == nil {
		q.connected = time.Now()
		signal(q.wakeSend)
	}
}

func (q *Queue) keepSending(ctx context.Context) {
	retry := firstRetry
	for ctx.Err() == nil {
		key, due, ok := q.next()
		switch {
		case !ok:
			retry = firstRetry
			select {
			case <-q.wakeSend:
			case <-ctx.Done():
			}
			continue
		case time.Now().Before(due):
			sleep.For(ctx, time.Until(due))
			continue
		}

		began := time.Now()
		if err := q.deliver(ctx, key); err != nil {
			q.Log.Debug("a queued Event was not delivered", "event", key, "error", err)
			sleep.For(ctx, retry)
			retry = min(2*retry, maxRetry)
			continue
		}
		retry = firstRetry
		if q.Len() == 0 {
			signal(q.wakeSave)
		}
		// On a slow or busy link, this leaves at least half of the time to others.
		sleep.For(ctx, max(sendPause, time.Since(began)))
	}
}

// next returns the Event to send and the earliest time for that, unless there is
// none or no link. One that has failed waits behind the others.
func (q *Queue) next() (key types.NamespacedName, due time.Time, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.entries) == 0 || q.connected.IsZero() {
		return key, due, false
	}
	key = q.first(func(a, b *entry) int {
		return cmp.Or(cmp.Compare(a.attempts, b.attempts), cmp.Compare(a.Sequence, b.Sequence))
	})
	return key, q.connected.Add(headStart), true
}

func (q *Queue) lookUp(key types.NamespacedName) *entry {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.entries[key]
}

// deliver sends what is queued of an Event. Unless it fails, none of that is left.
func (q *Queue) deliver(ctx context.Context, key types.NamespacedName) error {
	if q.lookUp(key) == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	select {
	case q.sending <- struct{}{}:
		defer func() { <-q.sending }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	for e := q.lookUp(key); e != nil; e = q.lookUp(key) {
		response, err := q.send(ctx, key, e)
		if err == nil {
			err = q.settle(key, e, response)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// send does as kubelet would: it patches, and creates if there is nothing to patch.
func (q *Queue) send(ctx context.Context, key types.NamespacedName, e *entry) (transport.Response, error) {
	do := func(method, path, mediaType string, body []byte) (transport.Response, error) {
		return q.Link.Do(ctx, transport.Request{
			Method: method, URI: (&url.URL{Path: path}).EscapedPath(), Body: body,
			Header: http.Header{"Content-Type": {mediaType}, "User-Agent": {"edgeproxy-agent"}},
		})
	}
	collection := "/api/v1/namespaces/" + key.Namespace + "/events"
	if e.Patch != nil {
		response, err := do(http.MethodPatch, collection+"/"+key.Name, string(types.StrategicMergePatchType), e.Patch)
		if err != nil || response.Code != http.StatusNotFound || e.Event == nil {
			return response, err
		}
	}
	return do(http.MethodPost, collection, runtime.ContentTypeJSON, e.Event)
}

// settle takes the answer to an entry, and returns an error if it must be sent again.
func (q *Queue) settle(key types.NamespacedName, e *entry, response transport.Response) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	code := response.Code
	exists := gjson.GetBytes(response.Body, "reason").String() == "AlreadyExists"
	// These say nothing about the Event: the API server is out of reach, or busy.
	unavailable := code == http.StatusServiceUnavailable || code == http.StatusTooManyRequests
	failed := code >= http.StatusInternalServerError && !unavailable
	if failed {
		e.serverErrors++
	}
	switch {
	case code < http.StatusMultipleChoices:
		q.remember(response.Body)
	case code == http.StatusConflict && exists: // an earlier attempt arrived
	case unavailable, failed && e.serverErrors < maxServerErrors:
		e.attempts++
		return fmt.Errorf("the cluster has yet to take an earlier write to this Event, and answers %d", code)
	default:
		q.dropped.WithLabelValues(reasonRefused).Inc()
		q.Log.Info("the cluster refuses a queued Event; dropping it", "event", key, "code", code, "message", gjson.GetBytes(response.Body, "message").String())
	}
	// A write that came meanwhile has put another entry in its place.
	if q.entries[key] == e {
		q.remove(key)
	}
	return nil
}
