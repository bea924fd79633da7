package e2e

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"edgeproxy.io/edgeproxy/test/rig"
)

// The servers that the cases about versions run against.
const (
	onAPIServer = "apiserver"
	onAgent     = "agent"
	// onRaisedAgent has seen changes of view, so its versions are ahead of the cluster's.
	onRaisedAgent = "raised"
)

const (
	stripConfig  = "filters: [{type: strip}]"
	addingConfig = `filters: [{type: cel, resources: [configmaps], patch: "[{'op': 'add', 'path': '/data/added', 'value': 'yes'}]"}]`
	// hidingConfig has a filter that hides the ConfigMaps whose value is "hidden".
	hidingConfig = `filters: [{type: strip}, {type: cel, resources: [configmaps], match: "object.?data.?value.orValue('') == 'hidden'", drop: true}]`
)

// runVersionSuite is the part of TestRead in which the client itself writes, and waits for nothing.
func runVersionSuite(t *testing.T) {
	t.Parallel()
	plain, all := []string{onAPIServer, onAgent}, []string{onAPIServer, onAgent, onRaisedAgent}
	for name, c := range map[string]struct {
		run     func(*writer)
		servers []string
		config  string
	}{
		"many lists":                   {(*writer).testManyLists, plain, stripConfig},
		"list after a write":           {(*writer).testListAfterWrite, all, stripConfig},
		"watch from a write":           {(*writer).testWatchFromWrite, all, stripConfig},
		"watch another selection":      {(*writer).testWatchAnotherSelection, all, stripConfig},
		"watch a filtered selection":   {(*writer).testWatchAnotherSelection, []string{onAgent}, hidingConfig},
		"watch past hidden objects":    {(*writer).testWatchPastHiddenObjects, []string{onAgent}, hidingConfig},
		"watch after a forwarded list": {(*writer).testWatchAfterForwardedList, plain, "limits: {subscriptionsPerNode: 1}"},
		"last state":                   {(*writer).testLastState, plain, stripConfig},
		"late get":                     {(*writer).testLateGet, all, stripConfig},
		"one copy":                     {(*writer).testOneCopy, plain, stripConfig},
		"helm":                         {(*writer).testHelm, plain, stripConfig},
	} {
		for _, server := range c.servers {
			t.Run(name+"/"+server, func(t *testing.T) { c.run(newWriter(t, server, c.config)) })
		}
	}
}

// writer is a reader that may write. site and edge are nil on the API server.
type writer struct {
	reader
	site *site
	edge *edge
}

func newWriter(t *testing.T, server, config string) *writer {
	if server == onAPIServer {
		t.Parallel()
		w := &writer{reader: reader{T: t, Clients: cluster.Clients, namespace: newNamespace(t)}}
		w.remove(rootCA)
		return w
	}
	s := newSite(t, config)
	e := s.joinWriter(nil)
	w := &writer{reader{T: t, Clients: e.Clients, namespace: s.namespace}, s, e}
	if server == onRaisedAgent {
		w.raise(config)
	}
	return w
}

// raise changes the view of many objects twice.
func (w *writer) raise(config string) {
	const objects = 100
	for i := range objects {
		w.site.put(fmt.Sprint("noise-", i), "1")
	}
	w.list(metav1.ListOptions{ResourceVersion: w.site.stored(fmt.Sprint("noise-", objects-1)).ResourceVersion})
	f := w.site.followConfigMaps(w.Clients)
	for _, next := range []string{addingConfig, config} {
		w.site.reload(next)
		for range objects {
			f.next()
		}
	}
}

// occupy slows the link to 1 Mbit/s, and gives it over a second's worth of ConfigMaps to carry.
func (w *writer) occupy() {
	w.Helper()
	if w.edge != nil {
		w.edge.link.SetShape(rig.Shape{BitsPerSecond: 1_000_000, Delay: 5 * time.Millisecond})
	}
	for range 2 {
		noise := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: unique("noise-large")}, Data: map[string]string{"value": randomText(100_000)}}
		rig.Must(cluster.Client.CoreV1().ConfigMaps(w.namespace).Create(w.Context(), noise, metav1.CreateOptions{}))(w)
	}
}

func randomText(bytes int) string {
	data := make([]byte, bytes)
	_, _ = rand.Read(data) // it never fails
	return base64.StdEncoding.EncodeToString(data)
}

func (w *writer) create(name, value string) *corev1.ConfigMap {
	w.Helper()
	configMap := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"tier": "edge"}}, Data: map[string]string{"value": value}}
	return rig.Must(w.configMaps().Create(w.Context(), configMap, metav1.CreateOptions{}))(w)
}

func (w *writer) patch(name, patch string) *corev1.ConfigMap {
	w.Helper()
	return rig.Must(w.configMaps().Patch(w.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}))(w)
}

func (w *writer) set(name, value string) *corev1.ConfigMap {
	w.Helper()
	return w.patch(name, fmt.Sprintf(`{"data":{"value":%q}}`, value))
}

func (w *writer) delete(name string) {
	w.Helper()
	rig.Check(w, w.configMaps().Delete(w.Context(), name, metav1.DeleteOptions{}))
}

// contents returns a list as "name=value" words, without the noise.
func (w *writer) contents(options metav1.ListOptions) string {
	w.Helper()
	var words []string
	for _, item := range w.list(options).Items {
		if !strings.HasPrefix(item.Name, "noise-") {
			words = append(words, item.Name+"="+item.Data["value"])
		}
	}
	return strings.Join(words, " ")
}

// watchQuietly is watch without the noise.
func (w *writer) watchQuietly(options metav1.ListOptions) watch.Interface {
	return watch.Filter(w.watch(options), func(e watch.Event) (watch.Event, bool) {
		configMap, ok := e.Object.(*corev1.ConfigMap)
		return e, !ok || !strings.HasPrefix(configMap.Name, "noise-")
	})
}

// sameEvents checks that a watch's next events are the API server's, with its versions.
func (w *writer) sameEvents(got watch.Interface, options metav1.ListOptions, events int) {
	w.Helper()
	direct := *w
	direct.Clients = cluster.Clients
	want := direct.watchQuietly(options)
	for range events {
		event, _ := w.next(want)
		configMap := event.Object.(*corev1.ConfigMap)
		version := w.expectValue(got, event.Type, configMap.Name, configMap.Data["value"]).ResourceVersion
		w.equal(fmt.Sprintf("the version in %s of %s", event.Type, configMap.Name), version, configMap.ResourceVersion)
	}
}

func (w *writer) testManyLists() {
	for i := range 6 {
		w.create(fmt.Sprint("old-", i), "1")
	}
	watches := map[metav1.ListOptions]watch.Interface{}
	for i := range 10 {
		options := metav1.ListOptions{LabelSelector: fmt.Sprint("tier!=", i)}
		options.ResourceVersion = w.list(options).ResourceVersion
		watches[options] = w.watch(options)
	}
	for i := range 5 {
		w.delete(fmt.Sprint("old-", i))
	}
	created := w.create("new", "1")
	w.delete("old-5")
	for options, events := range watches {
		w.sameEvents(events, options, 7)
	}
	stored := rig.Must(cluster.Client.CoreV1().ConfigMaps(w.namespace).Get(w.Context(), "new", metav1.GetOptions{}))(w)
	got := rig.Must(w.configMaps().Get(w.Context(), "new", metav1.GetOptions{}))(w)
	listed := w.list(metav1.ListOptions{}).Items[0]
	w.equal("the versions in a create, a get and a list", []string{created.ResourceVersion, got.ResourceVersion, listed.ResourceVersion}, slices.Repeat([]string{stored.ResourceVersion}, 3))
}

// Controllers compare what they wrote with what their informer has.
func (w *writer) testOneCopy() {
	events := w.watch(metav1.ListOptions{})
	created := w.create("a", "1")
	for source, got := range map[string]*corev1.ConfigMap{
		"get":   rig.Must(w.configMaps().Get(w.Context(), "a", metav1.GetOptions{}))(w),
		"list":  &w.list(metav1.ListOptions{}).Items[0],
		"watch": w.expectValue(events, watch.Added, "a", "1"),
	} {
		w.equal("the metadata in a "+source, got.ObjectMeta, created.ObjectMeta)
	}
}

func (w *writer) testListAfterWrite() {
	latest := metav1.ListOptions{}
	w.equal("the first list", w.contents(latest), "")
	w.occupy()
	w.create("a", "1")
	w.equal("a list after a create", w.contents(latest), "a=1")

	w.occupy()
	written := w.set("a", "2").ResourceVersion
	notOlder := metav1.ListOptions{ResourceVersion: written, ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan}
	w.equal("a list not older than a patch", w.contents(notOlder), "a=2")
	if listed := w.list(notOlder).ResourceVersion; w.version(listed) < w.version(written) {
		w.Errorf("a list not older than %s has version %s", written, listed)
	}

	w.occupy()
	w.delete("a")
	w.equal("a list after a delete", w.contents(latest), "")

	// The version is that of another client's write, to another resource.
	w.occupy()
	rig.Check(w, cluster.ApplyObjects(w.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: w.namespace, Name: "b"}}))
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "other"}}
	notOlder.ResourceVersion = rig.Must(cluster.Client.CoreV1().Secrets(w.namespace).Create(w.Context(), secret, metav1.CreateOptions{}))(w).ResourceVersion
	w.equal("a list not older than a version from elsewhere", w.contents(notOlder), "b=")
	if w.edge == nil {
		return
	}

	before := w.edge.link.Down()
	w.create("c", "1")
	w.delete("b")
	w.equal("a list of 1 MB", w.contents(latest), "c=1")
	if cost := w.edge.link.Down() - before; cost > 20_000 {
		w.Errorf("two small writes and a list took %d bytes", cost)
	}
	w.create("d", "1")
	w.site.cut(w.edge)
	w.site.contains("a list without the link", w.contents(latest), "c=1")
}

func (w *writer) testWatchFromWrite() {
	w.list(metav1.ListOptions{})
	w.occupy()
	w.create("older", "1")
	w.delete("older")
	from := metav1.ListOptions{ResourceVersion: w.create("a", "1").ResourceVersion}
	early := w.watch(from)
	w.set("a", "2")
	w.create("b", "1")
	for _, events := range []watch.Interface{early, w.watch(from)} {
		w.expectValue(events, watch.Modified, "a", "2")
		w.expectValue(events, watch.Added, "b", "1")
	}
}

// Each watch here is its selection's first.
func (w *writer) testWatchAnotherSelection() {
	created := w.create("a", "1").ResourceVersion
	w.set("a", "2")
	byName := w.watch(metav1.ListOptions{FieldSelector: "metadata.name=a", ResourceVersion: created})
	w.expectValue(byName, watch.Modified, "a", "2")
	w.set("a", "3")
	w.expectValue(byName, watch.Modified, "a", "3")

	created = w.create("b", "1").ResourceVersion
	w.set("b", "done")
	w.delete("b")
	gone := w.watch(metav1.ListOptions{FieldSelector: "metadata.name=b", ResourceVersion: created})
	w.expectValue(gone, watch.Modified, "b", "done")
	w.expectValue(gone, watch.Deleted, "b", "done")

	listed := w.list(metav1.ListOptions{}).ResourceVersion
	w.patch("a", `{"metadata":{"labels":{"tier":"cloud"}}}`)
	w.create("c", "1")
	byLabel := w.watch(metav1.ListOptions{LabelSelector: "tier=edge", ResourceVersion: listed})
	w.expectValue(byLabel, watch.Deleted, "a", "3")
	w.expectValue(byLabel, watch.Added, "c", "1")
}

func (w *writer) testWatchPastHiddenObjects() {
	w.site.put("appears", "hidden")
	w.site.put("stays", "hidden")
	w.site.put("goes", "1")
	from := w.create("a", "1").ResourceVersion
	w.site.put("secret", "hidden")
	w.site.remove("stays")
	w.site.put("goes", "hidden")
	w.site.put("appears", "2")
	w.set("a", "2")
	events := w.watch(metav1.ListOptions{ResourceVersion: from})
	w.expectValue(events, watch.Deleted, "goes", "1")
	w.expectValue(events, watch.Added, "appears", "2")
	w.expectValue(events, watch.Modified, "a", "2")
}

func (w *writer) testWatchAfterForwardedList() {
	w.create("a", "1")
	w.create("b", "1")
	takesTheRoom := w.watch(metav1.ListOptions{LabelSelector: "tier=none"})
	options := metav1.ListOptions{ResourceVersion: w.list(metav1.ListOptions{}).ResourceVersion}
	w.set("a", "2")
	w.delete("b")
	takesTheRoom.Stop()
	var events watch.Interface
	rig.Eventually(w, func() (err error) {
		events, err = w.configMaps().Watch(w.Context(), options)
		return err
	})
	w.sameEvents(events, options, 2)
}

func (w *writer) testLastState() {
	for _, name := range []string{"a", "b", "c"} {
		w.create(name, "running")
	}
	options := metav1.ListOptions{ResourceVersion: w.list(metav1.ListOptions{}).ResourceVersion}
	events := w.watchQuietly(options)
	w.occupy()
	w.set("a", "done")
	w.delete("a")
	w.create("a", "again")
	w.create("brief", "done")
	w.delete("brief")
	options.ResourceVersion = w.set("b", "last").ResourceVersion
	w.expectValue(events, watch.Modified, "a", "done")
	w.expectValue(events, watch.Deleted, "a", "done")
	w.expectValue(events, watch.Added, "a", "again")
	w.expectValue(events, watch.Added, "brief", "done")
	w.expectValue(events, watch.Deleted, "brief", "done")
	w.expectValue(events, watch.Modified, "b", "last")
	if w.edge == nil {
		return
	}

	// Likewise in an outage.
	w.site.cut(w.edge)
	w.site.put("c", "done")
	w.site.remove("c")
	w.site.put("b", "later")
	w.site.remove("a")
	w.site.put("a", "a third")
	w.site.restore(w.edge)
	w.sameEvents(events, options, 5)
}

// The get's response is large, and the patch's overtakes it. Its bulk is bookkeeping,
// since the rest of a response comes as a delta against the agent's copy.
func (w *writer) testLateGet() {
	const annotate = `{"data":{"value":%q},"metadata":{"annotations":{"` + corev1.EndpointsLastChangeTriggerTime + `":%q}}}`
	w.create("a", "0")
	w.patch("a", fmt.Sprintf(annotate, "1", randomText(190_000)))
	w.list(metav1.ListOptions{})
	var before int64
	if w.edge != nil {
		w.edge.link.SetShape(rig.Shape{BitsPerSecond: 1_000_000})
		before = w.edge.link.Down()
	}
	var late *corev1.ConfigMap
	var failure error
	var get sync.WaitGroup
	get.Go(func() { late, failure = w.configMaps().Get(w.Context(), "a", metav1.GetOptions{}) })
	if w.edge == nil {
		get.Wait()
	}
	rig.Eventually(w, func() error {
		if w.edge != nil && w.edge.link.Down() < before+10_000 {
			return fmt.Errorf("the response is not on its way")
		}
		return nil
	})
	current := w.patch("a", fmt.Sprintf(annotate, "2", ""))
	get.Wait()
	rig.Check(w, failure)

	if _, err := w.configMaps().Update(w.Context(), late, metav1.UpdateOptions{}); !apierrors.IsConflict(err) {
		w.Errorf("a write from the late copy gave %v", err)
	}
	listed := &w.list(metav1.ListOptions{}).Items[0]
	rig.Must(w.configMaps().Update(w.Context(), listed, metav1.UpdateOptions{DryRun: []string{metav1.DryRunAll}}))(w)
	current.Data["value"] = "3"
	rig.Must(w.configMaps().Update(w.Context(), current, metav1.UpdateOptions{}))(w)
}

// helm keeps its releases in objects that it lists at once after writing them.
func (w *writer) testHelm() {
	chart := w.TempDir()
	rig.Check(w, os.Mkdir(filepath.Join(chart, "templates"), 0o700))
	for name, text := range map[string]string{
		"Chart.yaml":       "{apiVersion: v2, name: app, version: 1.0.0}",
		"values.yaml":      "padding: " + randomText(40_000),
		"templates/a.yaml": `{apiVersion: v1, kind: ConfigMap, metadata: {name: app}, data: {value: "{{ .Release.Revision }}"}}`,
	} {
		rig.Check(w, os.WriteFile(filepath.Join(chart, name), []byte(text), 0o600))
	}
	home := w.TempDir()
	helm := func(args ...string) {
		w.Helper()
		ctx, cancel := context.WithTimeout(w.Context(), 2*rig.Patience)
		defer cancel()
		args = append(args, "app", chart, "--kubeconfig", w.Kubeconfig, "--namespace", w.namespace, "--disable-openapi-validation", "--history-max", "2")
		command := exec.CommandContext(ctx, rig.Must(rig.Tool("helm"))(w), args...)
		command.Env = []string{"HOME=" + home, "HELM_DRIVER=configmap"}
		if output, err := command.CombinedOutput(); err != nil {
			w.Fatalf("helm %s: %v\n%s", args[0], err, output)
		}
	}
	helm("upgrade", "--install")
	w.list(metav1.ListOptions{}) // the noise needs a subscription
	for range 2 {
		w.occupy()
		w.occupy()
		helm("upgrade")
	}
	w.equal("the release", w.contents(metav1.ListOptions{FieldSelector: "metadata.name=app"}), "app=3")
}
