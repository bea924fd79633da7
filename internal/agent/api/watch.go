package api

import (
	"context"
	"encoding/binary"
	"fmt"
	"net/http"
	"time"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"

	"edgeproxy.io/edgeproxy/internal/agent/store"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

const (
	bookmarkEvery = time.Minute
	// A watch without a timeout lasts between one and two of these, as on the API server.
	defaultWatchTimeout = 30 * time.Minute
	// writeTimeout drops a client that has stopped reading.
	writeTimeout = time.Minute
)

func (q *request) watch(ctx context.Context, c *store.Collection, kind schema.GroupVersionKind, opts *internalversion.ListOptions, version uint64) (err error) {
	out := &eventWriter{request: q, kind: kind, control: http.NewResponseController(q.w)}
	if q.format.as.Kind == kindTable {
		if out.tables, err = q.tabulator(ctx); err != nil {
			return err
		}
	}
	initial := opts.SendInitialEvents != nil && *opts.SendInitialEvents
	var failure error // from here on errors are events, as they are on the API server
	if initial || version == 0 {
		failure = q.catchUp(ctx, c, opts, version)
	}
	if failure != nil || !initial {
		out.resume(ctx, c, opts, version, failure)
		return nil
	}
	leave, err := q.seats.toList(ctx)
	if err != nil {
		return err
	}
	defer leave()
	items, version, failure := c.List(0)
	out.begin(items)
	if failure != nil {
		out.fail(failure)
		return nil
	}
	for _, item := range items {
		out.object(watch.Added, q.local(item))
	}
	if opts.AllowWatchBookmarks {
		out.bookmark(version, true)
	}
	leave()
	out.follow(ctx, c, opts, version)
	return nil
}

// resume answers a watch without initial events, or else one that has failed already.
func (w *eventWriter) resume(ctx context.Context, c *store.Collection, opts *internalversion.ListOptions, version uint64, failure error) {
	from, own := c.Resume(version)
	w.begin(nil)
	var missed []store.Event
	if failure == nil && !own && w.flush() {
		missed, from, failure = c.Join(ctx, w.proxyFor(opts), version)
	}
	if failure != nil {
		w.fail(failure)
		return
	}
	for _, e := range missed {
		w.object(e.Type, w.local(e.Item))
	}
	w.follow(ctx, c, opts, from)
}

func (w *eventWriter) follow(ctx context.Context, c *store.Collection, opts *internalversion.ListOptions, version uint64) {
	if w.isKubelet() {
		defer c.KubeletFollows()()
	}
	timeout := wait.Jitter(defaultWatchTimeout, 1)
	if opts.TimeoutSeconds != nil && *opts.TimeoutSeconds > 0 {
		timeout = time.Duration(min(*opts.TimeoutSeconds, 1<<31)) * time.Second
	}
	end, bookmarks := time.NewTimer(timeout), time.NewTicker(bookmarkEvery)
	defer end.Stop()
	defer bookmarks.Stop()
	for ending := false; !ending; {
		events, reached, more, err := c.Events(version)
		if err != nil {
			w.fail(err)
			return
		}
		for _, e := range events {
			w.object(e.Type, w.local(e.Item))
		}
		if version = reached; !w.flush() {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-more:
			continue
		case <-bookmarks.C:
		case <-end.C:
			ending = true
		}
		if opts.AllowWatchBookmarks {
			w.bookmark(version, false)
		}
	}
}

// eventWriter encodes a watch. After its first failure it writes nothing more,
// since skipping an event would leave a gap.
type eventWriter struct {
	*request
	kind    schema.GroupVersionKind
	format  format
	tables  *tabulator
	control *http.ResponseController
	broken  bool
}

// begin takes the initial objects, on which the format may depend.
func (w *eventWriter) begin(items []*store.Item) {
	w.format = w.watchFormat(w.kind, items)
	contentType := w.format.mediaType
	if contentType != runtime.ContentTypeJSON {
		contentType += ";stream=watch"
	}
	w.w.Header().Set("Content-Type", contentType)
	w.w.WriteHeader(http.StatusOK)
}

func (w *eventWriter) flush() bool {
	w.broken = w.broken || w.control.Flush() != nil
	_ = w.control.SetWriteDeadline(time.Time{}) // every server connection supports it
	return !w.broken
}

func (w *eventWriter) object(t watch.EventType, object []byte) {
	kind := w.kind
	var err error
	switch as := w.format.as; as.Kind {
	case "":
	case kindTable:
		meta, rows := metav1.ListMeta{ResourceVersion: gjson.GetBytes(object, "metadata.resourceVersion").String()}, [][]byte{object}
		if t == watch.Bookmark {
			rows = nil
		}
		object, err = w.tables.table(meta, rows)
	default:
		kind, object = as.GroupVersion().WithKind(kindMetadata), metadataOf(as.GroupVersion(), object)
	}
	if err == nil {
		err = w.event(t, kind, object)
	}
	if err != nil && !w.endsForUnknownFields(err) {
		w.fail(err)
	}
}

func (w *eventWriter) bookmark(version uint64, endsInitialEvents bool) {
	annotations := ""
	if endsInitialEvents {
		annotations = fmt.Sprintf(`,"annotations":{%q:"true"}`, metav1.InitialEventsAnnotationKey)
	}
	w.object(watch.Bookmark, fmt.Appendf(nil, `{%s,"metadata":{"resourceVersion":"%d"%s}}`, typeMeta(w.kind), version, annotations))
}

func (w *eventWriter) fail(err error) {
	_ = w.event(watch.Error, metav1.Unversioned.WithKind("Status"), transport.ErrorResponse(err).Body) // a Status always encodes
	w.broken = true
}

func (w *eventWriter) event(t watch.EventType, kind schema.GroupVersionKind, object []byte) error {
	if w.broken {
		return nil
	}
	var frame []byte
	if w.format.mediaType == runtime.ContentTypeJSON {
		frame = fmt.Appendf(nil, `{"type":"%s","object":%s}`+"\n", t, object)
	} else {
		encoded, err := w.format.encode(kind, object)
		if err != nil {
			return err
		}
		event, err := (&metav1.WatchEvent{Type: string(t), Object: runtime.RawExtension{Raw: encoded}}).Marshal()
		if err != nil {
			return err
		}
		frame = append(binary.BigEndian.AppendUint32(nil, uint32(len(event))), event...)
	}
	_ = w.control.SetWriteDeadline(time.Now().Add(writeTimeout))
	_, err := w.w.Write(frame)
	w.broken = err != nil
	return nil
}
