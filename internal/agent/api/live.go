package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/tidwall/gjson"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/agent/responses"
	"edgeproxy.io/edgeproxy/internal/agent/store"
	"edgeproxy.io/edgeproxy/internal/wire/canon"
	"edgeproxy.io/edgeproxy/internal/wire/viewhash"
	"edgeproxy.io/edgeproxy/internal/wire/watchonly"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// outgoing is the request as it goes to the proxy.
func (q *request) outgoing(body []byte) transport.Request {
	header := http.Header{}
	names := []string{"Content-Type", "User-Agent"}
	if !q.info.Objects() {
		names = append(names, "Accept", "If-None-Match")
	}
	for _, name := range names {
		if value := q.r.Header.Get(name); value != "" {
			header.Set(name, value)
		}
	}
	return transport.Request{Method: q.r.Method, URI: q.info.URI(), Token: q.caller.Token, Header: header, Body: body}
}

// unanswered reports whether the cluster gave no verdict, so that the store may
// answer in its place.
func unanswered(response transport.Response, err error) bool {
	return err != nil || response.Code >= http.StatusInternalServerError
}

func (q *request) forwardAndAnswer(ctx context.Context, body []byte) error {
	response, err := q.Link.Do(ctx, q.outgoing(body))
	return q.answerFromLink(ctx, response, err)
}

// answerFromLink passes on what Link.Do returned.
func (q *request) answerFromLink(ctx context.Context, response transport.Response, err error) error {
	if err != nil {
		return err
	}
	q.answeredBy("link")
	return q.answer(ctx, response)
}

// answer passes the API server's objects on, with local versions and in the
// client's format.
func (q *request) answer(ctx context.Context, response transport.Response) error {
	if response.Code >= http.StatusMultipleChoices || !gjson.ValidBytes(response.Body) {
		q.relay(response)
		return nil
	}
	q.w.Header()["Warning"] = response.Header["Warning"]
	kind := kindOf(response.Body)
	if q.info.Verb != "list" && q.info.Verb != "deletecollection" || kind.Kind == "Status" {
		if kind.Kind == "Scale" || q.info.IsOwnKind(kind.GroupVersion().String(), kind.Kind) {
			response.Body = q.localise(response.Body, viewhash.Get(response.Header, 1)[0])
		}
		return q.writeObject(ctx, response.Code, response.Body)
	}

	var meta metav1.ListMeta
	if err := json.Unmarshal([]byte(gjson.GetBytes(response.Body, "metadata").Raw), &meta); err != nil {
		return err
	}
	items := gjson.GetBytes(response.Body, "items").Array()
	objects := make([][]byte, len(items))
	for i, view := range viewhash.Get(response.Header, len(items)) {
		object := []byte(items[i].Raw)
		// The items of built-in lists carry no kind, which those in a table need.
		if q.format.as.Kind == kindTable && !items[i].Get("kind").Exists() {
			object = fmt.Appendf(nil, "{%s,%s", typeMeta(kind.GroupVersion().WithKind(strings.TrimSuffix(kind.Kind, "List"))), object[1:])
		}
		objects[i] = q.localise(object, view)
	}
	return q.writeList(ctx, kind, meta, objects)
}

// localise is local for an object from a live response.
func (q *request) localise(object []byte, view string) []byte {
	metadata := gjson.GetBytes(object, "metadata")
	key := types.NamespacedName{Namespace: metadata.Get("namespace").String(), Name: metadata.Get("name").String()}
	cluster := metadata.Get("resourceVersion").Uint()
	var local uint64
	switch {
	case cluster == 0:
	case q.info.Subresource == "scale", q.info.Query.Has("dryRun"), strings.HasPrefix(q.info.Verb, "delete"):
		// These have the version of the stored object, but other content.
		local = q.Store.LocalVersion(q.info.GR(), key, cluster)
	default:
		// A hash that the proxy does not know keeps local knowledge from being written back.
		if served, changed := q.Store.ServeLive(q.info.GVR(), key, object); changed {
			object, view = served, viewhash.Of(served)
		}
		local = q.Store.RecordLive(q.info.GVR(), key, cluster, object, view)
	}
	if local != cluster {
		if content, err := canon.Unmarshal(object); err == nil {
			object, _ = json.Marshal(cow.Set(content, formatVersion(local), "metadata", "resourceVersion")) // it was JSON a moment ago
		}
	}
	return q.withCA(key.Name, object)
}

// serveGet reads live if it can, unless the client says that a cached copy will do.
func (q *request) serveGet(ctx context.Context) error {
	if q.info.Subresource != "" {
		return q.forwardAndAnswer(ctx, nil)
	}
	text := q.info.Query.Get("resourceVersion")
	version, err := parseVersion(text)
	if err != nil {
		return err
	}
	if text != "" {
		if item, err := q.Store.FindCurrent(q.caller.Owner, q.info.GVR(), q.info.Key()); err == nil && item.Version >= version {
			return q.writeStored(ctx, item)
		}
	}
	// The cluster does not know local versions, and its latest is new enough.
	q.info.Query.Del("resourceVersion")

	read := responses.Get{Path: q.info.ObjectPath(), Resource: q.info.GVR(), Object: q.info.Key()}
	response, failure := q.Link.Do(ctx, q.outgoing(nil))
	if unanswered(response, failure) {
		// A cached response is the newer, since a collection's news of the object removes it.
		if cached, ok := q.Store.CachedResponse(q.caller.Owner, read); ok {
			q.answeredBy("store")
			return q.answer(ctx, cached)
		}
		item, err := q.Store.Find(q.caller.Owner, q.info.GVR(), q.info.Key())
		if err == nil {
			return q.writeStored(ctx, item)
		}
		if !errors.Is(err, store.ErrUnknown) {
			return err
		}
	}
	if failure == nil {
		q.Store.CacheResponse(q.caller, read, response)
	}
	return q.answerFromLink(ctx, response, failure)
}

// writeStored answers a get from a collection.
func (q *request) writeStored(ctx context.Context, item *store.Item) error {
	object, err := watchonly.Got(item.Served())
	if err != nil {
		return err
	}
	q.answeredBy("store")
	return q.writeObject(ctx, http.StatusOK, q.withCA(item.Key.Name, object))
}
