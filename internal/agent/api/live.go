package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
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

// do sends a request over the link. It bridges a token that expired in an outage.
func (q *request) do(ctx context.Context, request transport.Request) (transport.Response, error) {
	if q.info != nil && q.info.Objects() { // a request without a credential is not parsed
		q.sent = q.Store.Sending(q.info.GR())
	}
	return q.Store.Tokens.Do(ctx, q.Link, request)
}

func (q *request) forwardAndAnswer(ctx context.Context, body []byte) error {
	response, err := q.do(ctx, q.outgoing(body))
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
	for _, warning := range response.Header["Warning"] {
		q.w.Header().Add("Warning", warning)
	}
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
	views := viewhash.Get(response.Header, len(items))
	for i, view := range views {
		object := []byte(items[i].Raw)
		// The items of built-in lists carry no kind, which those in a table need.
		if q.format.as.Kind == kindTable && !items[i].Get("kind").Exists() {
			object = fmt.Appendf(nil, "{%s,%s", typeMeta(kind.GroupVersion().WithKind(strings.TrimSuffix(kind.Kind, "List"))), object[1:])
		}
		objects[i] = q.localise(object, view)
	}
	q.localiseList(&meta, items, views)
	return q.writeList(ctx, objectList{kind, meta, len(objects), func(i int) []byte { return objects[i] }})
}

func keyIn(metadata gjson.Result) types.NamespacedName {
	return types.NamespacedName{Namespace: metadata.Get("namespace").String(), Name: metadata.Get("name").String()}
}

// localise is local for an object from a live response.
func (q *request) localise(object []byte, view string) []byte {
	metadata := gjson.GetBytes(object, "metadata")
	key, cluster := keyIn(metadata), metadata.Get("resourceVersion").Uint()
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
		local = q.Store.RecordLive(q.info.GVR(), key, cluster, object, view, q.sent)
	}
	if cluster != 0 && q.info.Verb != "list" && q.info.Verb != "deletecollection" {
		q.Store.Gave(q.info.GR(), local, cluster)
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
		return q.serveSubresource(ctx)
	}
	text := q.info.Query.Get("resourceVersion")
	version, err := parseVersion(text)
	if err != nil {
		return err
	}
	get := responses.Get{Path: q.info.ObjectPath(), Resource: q.info.GVR(), Object: q.info.Key()}
	read := q.Store.BeginRead(q.caller, get)
	defer read.End()
	if text != "" {
		if item, err := q.Store.FindCurrent(q.caller.Owner, q.info.GVR(), q.info.Key()); err == nil && item.ClusterVersion() >= version {
			read.Answered()
			return q.writeStored(ctx, item)
		}
	}
	// The cluster does not know local versions, and its latest is new enough.
	q.info.Query.Del("resourceVersion")

	response, failure := q.do(ctx, q.outgoing(nil))
	if !unanswered(response, failure) {
		read.Cache(response)
		return q.answerFromLink(ctx, response, nil)
	}
	// A cached response is the newer, since a collection's news of the object removes it.
	if cached, ok := q.Store.CachedResponse(q.caller.Owner, get); ok {
		read.Answered()
		q.answeredBy("store")
		return q.answer(ctx, cached)
	}
	item, err := q.Store.Find(q.caller.Owner, q.info.GVR(), q.info.Key())
	if errors.Is(err, store.ErrUnknown) {
		return q.answerFromLink(ctx, response, failure)
	}
	read.Answered()
	if err != nil {
		return err
	}
	return q.writeStored(ctx, item)
}

// serveSubresource answers a get of status, scale and the like. No collection has those.
func (q *request) serveSubresource(ctx context.Context) error {
	// Metrics take selectors, on which the answer depends.
	parameters := url.Values{}
	for name, values := range q.info.Query {
		if name != "timeout" && name != "resourceVersion" {
			parameters[name] = values
		}
	}
	uri := url.URL{Path: q.info.Path, RawQuery: parameters.Encode()}
	get := responses.Get{Path: uri.RequestURI(), Resource: q.info.GVR(), Object: q.info.Key()}
	read := q.Store.BeginRead(q.caller, get)
	defer read.End()

	response, failure := q.do(ctx, q.outgoing(nil))
	if !unanswered(response, failure) {
		read.Cache(response)
	} else if cached, ok := q.Store.CachedResponse(q.caller.Owner, get); ok {
		read.Answered()
		q.answeredBy("store")
		return q.answer(ctx, cached)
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
