package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/watch"

	"edgeproxy.io/edgeproxy/test/rig"
)

func TestWarningIsRaisedOnce(t *testing.T) {
	s := newSite(t, "filters: [{type: launch-priority}]")
	edges := []*edge{s.join(nil), s.join(nil), s.join(nil)}
	for _, e := range edges {
		s.grant(e.user(), rig.ReadRule("", "pods"))
		s.get(e.Clients, s.core("pods")).is(http.StatusOK)
	}
	put := func(name string, update int) {
		s.apply(`
apiVersion: v1
kind: Pod
metadata: {namespace: NAMESPACE, name: %s, labels: {update: %[1]s-%d}}
spec:
  nodeName: %s
  containers:
    - {name: first, image: example.com/app, env: [{name: KRUISE_CONTAINER_PRIORITY, value: high}]}
    - {name: second, image: example.com/app}`, name, update, edges[0].Node)
		for _, e := range edges {
			s.lacks("the pod", s.await(e.Clients, s.core("pods"), http.StatusOK, fmt.Sprintf("%s-%d", name, update)).body, "BARRIER")
		}
	}
	for update := range 3 {
		put("odd", update)
	}
	// Events are made in order, so this one's comes after any repeat.
	put("sentinel", 0)
	s.await(cluster.Clients, s.core("events"), http.StatusOK, "sentinel")
	events := s.get(cluster.Clients, s.core("events?fieldSelector=involvedObject.name%3Dodd"))
	s.same("the Events", events.field("items.#.[type,reason]"), `[["Warning","InvalidLaunchPriority"]]`)
	s.awaitMetric(s.proxy.Admin, 2, "edgeproxy_filter_warnings_total", "filter", "launch-priority")
	s.same("lines in the log", strings.Count(s.proxy.Log(), "name=odd"), 1)
}

func TestRuleRunsOncePerLabelValue(t *testing.T) {
	s := newSite(t, `filters: [{type: cel, name: site, resources: [configmaps], patch: "[{'op': 'add', 'path': '/data/site', 'value': node.labels['site']}]"}]`)
	sites := []string{"a", "a", "a", "b", "b"}
	var feeds []*feed
	var nodes []string
	for _, name := range sites {
		e := s.joinWriter(map[string]string{"site": name, "serial": unique("serial")})
		feeds, nodes = append(feeds, s.followConfigMaps(e.Clients)), append(nodes, e.Node)
	}
	for change, kind := range []watch.EventType{watch.Added, watch.Modified, watch.Modified} {
		// A label that the rule does not read causes no run.
		rig.Check(t, cluster.LabelNode(t.Context(), nodes[change], "serial", unique("serial")))
		s.put("site", fmt.Sprint(change))
		for i, f := range feeds {
			s.same("the site", dataOf(f.expect(kind, "site"), "site"), sites[i])
		}
		s.awaitMetric(s.proxy.Admin, float64(2*(change+1)), "edgeproxy_filter_runs_total", "filter", "site")
	}
	s.awaitMetric(s.proxy.Admin, 9, "edgeproxy_filter_shared_hits_total", "filter", "site")
}

// doubling fails on a ConfigMap whose value is not a number.
const doubling = `
filters:
  - type: cel
    name: double
    onError: %s
    resources: [configmaps]
    patch: "[{'op': 'add', 'path': '/data/double', 'value': string(2 * int(object.data.value))}]"`

func TestOnErrorHold(t *testing.T) {
	s := newSite(t, fmt.Sprintf(doubling, "hold"))
	e, path := s.joinWriter(nil), s.core("configmaps/a")
	f := s.followConfigMaps(e.Clients)
	s.put("a", "1")
	f.expect(watch.Added, "a")
	s.put("a", "broken")
	s.put("never", "broken")
	s.fence(f)
	s.get(e.Clients, path).is(http.StatusOK, `"double":"2"`, `"value":"1"`)
	s.lacks("a get of an object that the node never had", s.get(e.Clients, s.core("configmaps/never")).body, "broken")
	s.awaitAbove(s.proxy.Admin, 1, "edgeproxy_filter_errors_total", "filter", "double")
	s.await(cluster.Clients, s.core("events"), http.StatusOK, "FilterFailed")

	// Neither end forgets the held copy.
	rig.Check(t, s.proxy.Restart(t.Context()))
	s.fence(f)
	rig.Check(t, e.Stop(t.Context()))
	rig.Check(t, e.Restart(t.Context()))
	f = s.followConfigMaps(e.Clients)
	s.fence(f)
	s.put("a", "4")
	s.same("the mended object", dataOf(f.expect(watch.Modified, "a"), "double"), 8)

	s.patch(cluster.Clients, path, mergePatch, `{"metadata":{"finalizers":["example.com/wait"]},"data":{"value":"broken"}}`).is(http.StatusOK)
	s.remove("a")
	ending := f.expect(watch.Modified, "a")
	s.same("the value, and whether there is a deletionTimestamp", []any{dataOf(ending, "value"), ending.GetDeletionTimestamp() != nil}, []any{4, true})
	s.patch(cluster.Clients, path, mergePatch, `{"metadata":{"finalizers":null}}`).is(http.StatusOK)
	f.expect(watch.Deleted, "a")
	s.remove("never")
	s.fence(f)
}

func TestOnErrorPass(t *testing.T) {
	s := newSite(t, fmt.Sprintf(doubling, "pass")+`
  - {type: cel, name: later, resources: [configmaps], patch: "[{'op': 'add', 'path': '/data/later', 'value': 'ran'}]"}`)
	f := s.followConfigMaps(s.joinWriter(nil).Clients)
	s.put("a", "1")
	s.same("the data", f.expect(watch.Added, "a").Object["data"], "map[double:2 later:ran value:1]")
	s.put("a", "broken")
	s.same("the data", f.expect(watch.Modified, "a").Object["data"], "map[later:ran value:broken]")
	s.awaitMetric(s.proxy.Admin, 1, "edgeproxy_filter_errors_total", "filter", "double")
	rig.Check(t, s.proxy.AwaitLog(t.Context(), "a filter failed"))
}
