package e2e

import (
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"edgeproxy.io/edgeproxy/test/rig"
)

// feed is a watch that began at a list. Every event must raise the version.
type feed struct {
	site    *site
	watch   watch.Interface
	version uint64
}

func (s *site) follow(c *rig.Clients, resource schema.GroupVersionResource) *feed {
	s.Helper()
	client := c.Dynamic.Resource(resource).Namespace(s.namespace)
	version := rig.Must(client.List(s.Context(), metav1.ListOptions{}))(s).GetResourceVersion()
	w := rig.Must(client.Watch(s.Context(), metav1.ListOptions{ResourceVersion: version}))(s)
	s.Cleanup(w.Stop)
	return &feed{s, w, s.number(version)}
}

func (s *site) followConfigMaps(c *rig.Clients) *feed {
	s.Helper()
	return s.follow(c, corev1.SchemeGroupVersion.WithResource("configmaps"))
}

func (s *site) number(version string) uint64 {
	s.Helper()
	return rig.Must(strconv.ParseUint(version, 10, 64))(s)
}

func (f *feed) receive() (event watch.Event, open bool) {
	f.site.Helper()
	select {
	case event, open = <-f.watch.ResultChan():
	case <-time.After(rig.Patience):
		f.site.Fatal("the watch neither sent an event nor ended")
	}
	return event, open
}

func (f *feed) next() (watch.EventType, *unstructured.Unstructured) {
	f.site.Helper()
	event, open := f.receive()
	object, ok := event.Object.(*unstructured.Unstructured)
	if !ok || event.Type == watch.Error {
		f.site.Fatalf("got %q of %v (watch open: %t), want a change", event.Type, event.Object, open)
	}
	version := f.site.number(object.GetResourceVersion())
	if version <= f.version {
		f.site.Errorf("%s of %s has version %d, after %d", event.Type, object.GetName(), version, f.version)
	}
	f.version = version
	return event.Type, object
}

// expect takes the next event, which must be as described.
func (f *feed) expect(kind watch.EventType, name string) *unstructured.Unstructured {
	f.site.Helper()
	got, object := f.next()
	if got != kind || object.GetName() != name {
		f.site.Fatalf("got %s of %v, want %s of %s", got, object, kind, name)
	}
	return object
}

// end waits for the watch to end, and returns the error that it sent, if any.
func (f *feed) end() (err error) {
	f.site.Helper()
	for event, open := f.receive(); open; event, open = f.receive() {
		if event.Type == watch.Error {
			err = apierrors.FromObject(event.Object)
		}
	}
	return err
}

// fence shows that watches of ConfigMaps have nothing more to tell: the next
// event of each is that of a new object.
func (s *site) fence(feeds ...*feed) {
	s.Helper()
	name := unique("fence")
	s.put(name, "0")
	for _, f := range feeds {
		f.expect(watch.Added, name)
	}
}

func dataOf(configMap *unstructured.Unstructured, key string) string {
	value, _, _ := unstructured.NestedString(configMap.Object, "data", key)
	return value
}
