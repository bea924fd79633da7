package e2e

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/watch"
	coreinformers "k8s.io/client-go/informers/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"edgeproxy.io/edgeproxy/test/rig"
)

func (r *reader) watch(options metav1.ListOptions) watch.Interface {
	r.Helper()
	return rig.Must(r.configMaps().Watch(r.Context(), options))(r)
}

// next returns the next event, or false when the watch has ended.
func (r *reader) next(w watch.Interface) (watch.Event, bool) {
	r.Helper()
	select {
	case event, open := <-w.ResultChan():
		return event, open
	case <-time.After(rig.Patience):
		r.Fatal("the watch neither sent an event nor ended")
		return watch.Event{}, false
	}
}

// expect takes the next event, which must be as described, and returns its object.
func (r *reader) expect(w watch.Interface, kind watch.EventType, name string) metav1.Object {
	r.Helper()
	event, open := r.next(w)
	object, err := meta.Accessor(event.Object)
	if !open || err != nil || event.Type != kind || object.GetName() != name {
		r.Fatalf("got %q of %v (watch open: %t), want %s of %q", event.Type, event.Object, open, kind, name)
	}
	return object
}

// expectValue is expect for a ConfigMap from put.
func (r *reader) expectValue(w watch.Interface, kind watch.EventType, name, value string) *corev1.ConfigMap {
	r.Helper()
	configMap := r.expect(w, kind, name).(*corev1.ConfigMap)
	r.equal(fmt.Sprintf("value in %s of %s", kind, name), configMap.Data["value"], value)
	return configMap
}

func (r *reader) rising(objects ...*corev1.ConfigMap) {
	r.Helper()
	for i := 1; i < len(objects); i++ {
		if before, after := objects[i-1].ResourceVersion, objects[i].ResourceVersion; r.version(after) <= r.version(before) {
			r.Errorf("event %d has version %s, after %s", i, after, before)
		}
	}
}

func (r *reader) testWatch() {
	r.put("a", "1", "")
	var (
		unset = r.watch(metav1.ListOptions{})
		zero  = r.watch(metav1.ListOptions{ResourceVersion: "0"})
	)
	added := r.expectValue(unset, watch.Added, "a", "1")
	r.expectValue(zero, watch.Added, "a", "1")
	r.put("a", "2", "")
	modified := r.expectValue(unset, watch.Modified, "a", "2")
	r.expectValue(zero, watch.Modified, "a", "2")
	r.remove("a")
	r.rising(added, modified, r.expectValue(unset, watch.Deleted, "a", "2"))
}

func (r *reader) testEnterAndLeave() {
	r.put("a", "1", "tier=cloud")
	r.put("anchor", "1", "tier=edge")
	w := r.watch(metav1.ListOptions{LabelSelector: "tier=edge"})
	r.expect(w, watch.Added, "anchor")

	r.put("a", "2", "tier=cloud")
	r.put("a", "3", "tier=edge")
	entered := r.expectValue(w, watch.Added, "a", "3")
	// The watcher gets the last state that it was meant to see.
	r.put("a", "4", "tier=cloud")
	left := r.expectValue(w, watch.Deleted, "a", "3")
	r.remove("a")
	r.put("anchor", "2", "tier=edge")
	r.rising(entered, left, r.expectValue(w, watch.Modified, "anchor", "2"))
}

func (r *reader) testResume() {
	r.put("a", "1", "")
	r.put("b", "1", "")
	listed := r.list(metav1.ListOptions{}).ResourceVersion
	r.put("a", "2", "")
	r.remove("b")
	r.put("c", "1", "")

	w := r.watch(metav1.ListOptions{ResourceVersion: listed})
	modified := r.expectValue(w, watch.Modified, "a", "2")
	deleted := r.expectValue(w, watch.Deleted, "b", "1")
	r.rising(modified, deleted, r.expectValue(w, watch.Added, "c", "1"))

	r.expect(r.watch(metav1.ListOptions{ResourceVersion: modified.ResourceVersion}), watch.Deleted, "b")
	r.expect(r.watch(metav1.ListOptions{ResourceVersion: deleted.ResourceVersion}), watch.Added, "c")
}

func (r *reader) testExpiredVersion() {
	// Version 1 is older than any history of a resource that was defined later.
	// Clients take the refusal as the response or as its one event.
	r.awaitNames(r.gadgets(), r.namespace, metav1.ListOptions{}, "")
	w, err := r.Dynamic.Resource(r.gadgets()).Namespace(r.namespace).Watch(r.Context(), metav1.ListOptions{ResourceVersion: "1"})
	if err == nil {
		event, _ := r.next(w)
		if event.Type != watch.Error {
			r.Fatalf("got %q of %v, want an error", event.Type, event.Object)
		}
		err = apierrors.FromObject(event.Object)
		if event, open := r.next(w); open {
			r.Errorf("the watch went on with %v", event)
		}
	}
	if status, ok := errors.AsType[*apierrors.StatusError](err); !ok || status.ErrStatus.Code != http.StatusGone || !apierrors.IsResourceExpired(err) {
		r.Errorf("got %#v, want 410 Expired", err)
	}
}

// A list must not be older than asked. Either refusal makes an informer start over.
func (r *reader) testFutureVersion() {
	future := strconv.FormatUint(r.version(r.list(metav1.ListOptions{}).ResourceVersion)+1<<50, 10)
	var status metav1.Status
	code := r.getJSON(r.path("configmaps?resourceVersionMatch=NotOlderThan&resourceVersion="+future), "application/json", &status)
	err := &apierrors.StatusError{ErrStatus: status}
	if !apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge) && !apierrors.IsResourceExpired(err) {
		r.Errorf("got %d %+v, want a version that is too large, or expired", code, status)
	}
}

// drain returns a watch's events once it has ended.
func (r *reader) drain(w watch.Interface) (events []watch.Event) {
	r.Helper()
	for event, open := r.next(w); open; event, open = r.next(w) {
		events = append(events, event)
	}
	return events
}

// A watch learns how far it has got, at the latest shortly before it times out,
// and can resume from there. Like an informer it keeps to one selector, since an
// agent may answer 410 to another. An agent is not told of unselected changes,
// so only a selected one must move the bookmark.
func (r *reader) testBookmarks() {
	const selector = "tier=edge"
	start := r.list(metav1.ListOptions{LabelSelector: selector}).ResourceVersion
	r.put("selected", "1", selector)
	r.put("unselected", "1", "")
	options := metav1.ListOptions{LabelSelector: selector, ResourceVersion: start, AllowWatchBookmarks: true, TimeoutSeconds: new(int64(4))}
	w := r.watch(options)
	added := r.expect(w, watch.Added, "selected").GetResourceVersion()
	var bookmark *corev1.ConfigMap
	rig.Eventually(r, func() error {
		for _, event := range r.drain(w) {
			if event.Type != watch.Bookmark {
				r.Fatalf("got %s of %v, want only bookmarks", event.Type, event.Object)
			}
			bookmark = event.Object.(*corev1.ConfigMap)
		}
		if bookmark == nil || r.version(bookmark.ResourceVersion) < r.version(added) {
			options.ResourceVersion = added
			w = r.watch(options)
			return fmt.Errorf("no bookmark at or after version %s; the last was %v", added, bookmark)
		}
		return nil
	})
	r.equal("the bookmark's name", bookmark.Name, "")
	r.put("later", "1", selector)
	r.expect(r.watch(metav1.ListOptions{LabelSelector: selector, ResourceVersion: bookmark.ResourceVersion}), watch.Added, "later")
}

func (r *reader) testTimeout() {
	version, start := r.list(metav1.ListOptions{}).ResourceVersion, time.Now()
	// Not through client-go, which would end the watch by itself.
	status, _, body := r.open(r.path("configmaps?watch=true&timeoutSeconds=3&resourceVersion="+version), "application/json")
	r.equal("status", status, http.StatusOK)
	r.equal("events, where not even bookmarks were asked for", string(rig.Must(io.ReadAll(body))(r)), "")
	if took := time.Since(start); took < 3*time.Second {
		r.Errorf("the watch ended after only %v", took)
	}
}

func (r *reader) testStreamingList() {
	options := metav1.ListOptions{
		SendInitialEvents:    new(true),
		ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan,
		AllowWatchBookmarks:  true,
	}
	// stream returns the initial names, and the version of the bookmark that ends them.
	stream := func() (names []string, version string) {
		w := r.watch(options)
		defer w.Stop()
		for {
			event, _ := r.next(w)
			object, ok := event.Object.(*corev1.ConfigMap)
			switch {
			case ok && event.Type == watch.Added:
				names = append(names, object.Name)
			case ok && event.Type == watch.Bookmark && object.Annotations[metav1.InitialEventsAnnotationKey] == "true":
				return slices.Sorted(slices.Values(names)), object.ResourceVersion
			default:
				r.Fatalf("got %q of %v among the initial events", event.Type, event.Object)
			}
		}
	}
	names, empty := stream()
	r.equal("initial events of an empty collection", names, []string(nil))

	r.put("a", "1", "")
	r.put("b", "1", "")
	names, version := stream()
	r.equal("initial events", names, []string{"a", "b"})
	options.ResourceVersion = empty
	names, _ = stream()
	r.equal("initial events not older than an earlier version", names, []string{"a", "b"})

	r.put("a", "2", "")
	r.expectValue(r.watch(metav1.ListOptions{ResourceVersion: version}), watch.Modified, "a", "2")
}

func (r *reader) testInformer() {
	r.put("a", "1", "")
	r.put("b", "1", "")
	informer := coreinformers.NewConfigMapInformer(r.Client, r.namespace, 0, cache.Indexers{})
	lister := corelisters.NewConfigMapLister(informer.GetIndexer())
	var running sync.WaitGroup
	running.Go(func() { informer.RunWithContext(r.Context()) })
	r.Cleanup(running.Wait)
	await := func(want map[string]string) {
		r.Helper()
		rig.Eventually(r, func() error {
			got := map[string]string{}
			for _, configMap := range rig.Must(lister.List(labels.Everything()))(r) {
				got[configMap.Name] = configMap.Data["value"]
			}
			if !maps.Equal(got, want) {
				return fmt.Errorf("the informer has %v, want %v", got, want)
			}
			return nil
		})
	}
	await(map[string]string{"a": "1", "b": "1"})
	r.put("a", "2", "")
	r.remove("b")
	r.put("c", "1", "")
	await(map[string]string{"a": "2", "c": "1"})
}
