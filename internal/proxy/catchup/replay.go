package catchup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/tidwall/gjson"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"edgeproxy.io/edgeproxy/internal/wire/canon"
	wire "edgeproxy.io/edgeproxy/internal/wire/catchup"
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

const (
	// A replay sends at most maxReplayed bytes, and reads at most maxRead. Past that the
	// client does better to list again, which costs the link nothing.
	maxReplayed = 4 << 20
	maxRead     = 32 << 20
	// watchFor is the shortest watch that gets a bookmark, which comes 2 s before the end.
	watchFor = 3 * time.Second
)

// replay watches the API server from one version to another, and filters the events.
func (c *call) replay(ctx context.Context, after, until uint64) (transport.Response, error) {
	if err := c.views.InputRefusal(c.info.GR()); err != nil {
		return transport.Response{}, err
	}
	if after == 0 {
		return transport.Response{}, apierrors.NewBadRequest("a replay needs a version to start from")
	}
	began := time.Now()
	body, err := c.open(ctx, runtime.ContentTypeJSON, url.Values{
		"watch": {"true"}, "resourceVersion": {strconv.FormatUint(after, 10)}, "allowWatchBookmarks": {"true"},
		"timeoutSeconds": {fmt.Sprint(watchFor.Seconds())},
	})
	if err != nil {
		return transport.Response{}, err
	}
	defer func() { _ = body.Close() }()

	r := replayer{call: c, after: after, shown: map[cache.Key][]byte{}, events: []wire.Event{}}
	input := &io.LimitedReader{R: body, N: maxRead}
	for decoder, version := json.NewDecoder(input), after; version < until; {
		kind, object, err := nextEvent(decoder)
		if errors.Is(err, io.EOF) && input.N > 0 && time.Since(began) >= watchFor {
			break // it has timed out, as a watch without bookmarks does
		}
		if err != nil {
			return transport.Response{}, err
		}
		version, _ = strconv.ParseUint(object.GetResourceVersion(), 10, 64)
		if kind != watch.Bookmark && version <= until {
			if err := r.take(ctx, kind, object, version); err != nil {
				return transport.Response{}, err
			}
		}
	}
	response := transport.Response{Code: http.StatusOK, Header: http.Header{}}
	wire.Set(response.Header, wire.Until, until)
	response.Body, err = json.Marshal(r.events)
	return response, err
}

func nextEvent(decoder *json.Decoder) (watch.EventType, *unstructured.Unstructured, error) {
	var event wire.Event
	if err := decoder.Decode(&event); err != nil {
		return "", nil, fmt.Errorf("reading the API server's watch: %w", err)
	}
	if event.Type == watch.Error {
		failure := apierrors.NewResourceExpired("the API server ended the watch")
		_ = json.Unmarshal(event.Object, &failure.ErrStatus) // only its words are lost
		return "", nil, failure
	}
	content, err := canon.Unmarshal(event.Object)
	return event.Type, cow.Object(content), err
}

// replayer turns the cluster's events into those of a view.
type replayer struct {
	*call
	after uint64
	// shown has the view's last copy of the objects so far, or nil for those outside it.
	shown map[cache.Key][]byte
	// initial is the view at after. It is fetched only if need be.
	initial map[cache.Key][]byte
	events  []wire.Event
	size    int
}

func (r *replayer) take(ctx context.Context, kind watch.EventType, object *unstructured.Unstructured, version uint64) error {
	key := cache.Key{Namespace: object.GetNamespace(), Name: object.GetName()}
	now, err := r.viewOf(object)
	if err != nil {
		return err
	}
	// A filter can take an object into the view or out of it, and the API server does not know.
	if r.shielded && kind == watch.Modified {
		before, err := r.previous(ctx, key)
		switch {
		case err != nil:
			return err
		case before == nil:
			kind = watch.Added
		case now == nil:
			kind, now = watch.Deleted, canon.WithVersion(before, version)
		}
	}
	r.shown[key] = now
	if kind == watch.Deleted {
		r.shown[key] = nil
	}
	if now != nil {
		r.events, r.size = append(r.events, wire.Event{Type: kind, Object: now}), r.size+len(now)
	}
	if r.size > maxReplayed {
		return apierrors.NewResourceExpired("too much has changed since that version")
	}
	return nil
}

// viewOf returns the node's copy of an object, or nil if that is not in the view.
func (r *replayer) viewOf(object *unstructured.Unstructured) ([]byte, error) {
	outcome := r.views.Filter(r.caller.Node, filter.Request{Resource: r.query.Resource, Object: object})
	switch {
	case outcome.Held:
		return nil, apierrors.NewResourceExpired("a filter fails on an object that has changed since that version")
	case outcome.Object == nil:
		return nil, nil
	}
	filtered, err := cache.NewObject(outcome.Object)
	if err != nil || r.shielded && !r.selector.Matches(filtered) {
		return nil, err
	}
	return filtered.JSON(), nil
}

// previous returns the view's last copy of an object, or nil.
func (r *replayer) previous(ctx context.Context, key cache.Key) ([]byte, error) {
	if last, seen := r.shown[key]; seen {
		return last, nil
	}
	if r.initial == nil {
		uri := r.uri(url.Values{"resourceVersion": {strconv.FormatUint(r.after, 10)}, "resourceVersionMatch": {string(metav1.ResourceVersionMatchExact)}})
		list := r.next.Forward(ctx, r.caller.Node, transport.Request{Method: http.MethodGet, URI: uri, Token: r.caller.Token, Header: http.Header{}})
		if list.Code != http.StatusOK {
			return nil, apierrors.NewResourceExpired("the view cannot be listed at that version: " + gjson.GetBytes(list.Body, "message").String())
		}
		r.initial = map[cache.Key][]byte{}
		for _, item := range gjson.GetBytes(list.Body, "items").Array() {
			r.initial[cache.Key{Namespace: item.Get("metadata.namespace").Str, Name: item.Get("metadata.name").Str}] = []byte(item.Raw)
		}
	}
	return r.initial[key], nil
}
