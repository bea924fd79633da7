package fleet

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/internal/wire/adminapi"
	"edgeproxy.io/edgeproxy/test/rig"
)

const filters = `
filters:
  - type: topology
  - {type: cel, name: cloud-only, resources: [services], nodeSelector: tier=edge, match: "object.metadata.name == 'billing'", drop: true}
  - {type: cel, name: labs, resources: [services], nodeSelector: tier=lab, drop: true}
  - {type: cel, name: fragile, resources: [services], match: "object.metadata.name == 'broken' && object.spec.missing == 1", drop: true}
  - type: cel
    name: copies
    resources: [secrets]
    patch: "[{'op': 'add', 'path': '/data/' + object.data.password, 'value': node.labels[?object.data.password].orValue(object.data.password)}]"
  - {type: strip, resources: [secrets]}
  - {type: strip, name: slim, resources: [widgets.example.com]}
  - {type: cel, name: quotes, resources: [secrets], match: "node.labels[object.data.password] == ''", drop: true}
`

const password = "hunter2hunter"

const manifests = `
apiVersion: v1
kind: Secret
metadata:
  name: login
  namespace: shop
  annotations: {kubectl.kubernetes.io/last-applied-configuration: '{"stringData":{"password":"` + password + `12"}}'}
stringData: {password: ` + password + `12}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Cluster
  names: {plural: widgets, kind: Widget, shortNames: [wg]}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
{apiVersion: example.com/v1, kind: Widget, metadata: {name: w, annotations: {apps.kubeedge.io/service-topology: range-nodegroup}}}
`

func TestExplain(t *testing.T) {
	ctx, p := t.Context(), newPair(t, filters)
	rig.Check(t, p.CreateNamespace(ctx, "shop"))
	rig.Check(t, p.CreateNode(ctx, "edge-1", map[string]string{rig.GroupLabel: "north", "tier": "edge"}))
	rig.Check(t, p.CreateNode(ctx, "edge-2", map[string]string{rig.GroupLabel: "south"}))
	rig.Check(t, p.Apply(ctx, manifests))
	rig.Check(t, p.ApplyObjects(ctx, rig.ScopedService("shop", "web"), rig.Service("shop", "billing"), rig.Service("shop", "broken"),
		rig.EndpointSlice("shop", "web-1", "web", rig.Endpoint("10.0.0.1", "edge-1"), rig.Endpoint("10.0.0.2", "edge-2")),
		rig.EndpointSlice("shop", "billing-1", "billing")))

	// The node is on b, and every question goes to a.
	link := rig.NewLink(t, p.b.Addr)
	agent := p.b.NewAgent(t, rig.AgentOptions{Node: "edge-1", Servers: []string{link.Addr}})
	const command = "explain --node edge-1 -n shop "
	text := func(object string) string { return run(t, p.a, command+object).stdout }
	await := func(object string, state adminapi.State, words string) (e adminapi.Explanation) {
		t.Helper()
		rig.Eventually(t, func() error {
			e = decode[adminapi.Explanation](t, run(t, p.a, command+object+" -o json"))
			if e.Delivery.State != state || !strings.Contains(e.Delivery.Message, words) {
				return fmt.Errorf("%s: want %s and %q, got %+v", object, state, words, e)
			}
			return nil
		})
		return e
	}

	t.Log("spellings, and resources that nothing has cached")
	for spelling, want := range map[string]string{
		"svc/web": "services", "Service web": "services", "services/web": "services", "no/edge-2": "nodes", "cm kube-root-ca.crt": "configmaps",
		"endpointslices.v1.discovery.k8s.io/web-1": "endpointslices.discovery.k8s.io", "endpointslice.discovery/web-1": "endpointslices.discovery.k8s.io",
		"wg/w": "widgets.example.com", "widgets.example.com w": "widgets.example.com", "clusterrole/system:node": "clusterroles.rbac.authorization.k8s.io",
	} {
		if e := decode[adminapi.Explanation](t, run(t, p.a, command+spelling+" -o json")); e.Resource != want {
			t.Errorf("%s is taken for %s", spelling, e.Resource)
		}
	}
	await("wg/w", adminapi.StateUnsubscribed, "no subscription")

	t.Log("what strip removed takes a line, and a misplaced annotation is pointed out")
	shown := text("wg/w")
	contains(t, shown, "slim: changed\n     removed /metadata/managedFields\nNote:      topology: the annotation", "of the Widget is not read")
	contains(t, text("wg/w -o json"), `"summary": "removed /metadata/managedFields"`, `"diff": "--- before slim`, "fieldsV1")

	t.Log("a Secret's data stays out, and explaining leaves no trace")
	counters := func() (values []float64) {
		metrics := rig.Must(p.b.Metrics(ctx))(t)
		for _, filter := range []string{"copies", "quotes"} {
			values = append(values, metrics.Sum("edgeproxy_filter_runs_total", "filter", filter), metrics.Sum("edgeproxy_filter_errors_total", "filter", filter))
		}
		return values
	}
	before := counters()
	for _, shown := range []string{text("secret/login"), text("secret/login -o json")} {
		contains(t, shown, "copies", "strip", "quotes", "redacted key", "withheld", "held")
		for _, form := range []string{password, base64.StdEncoding.EncodeToString([]byte(password + "12"))} {
			if strings.Contains(shown, form) {
				t.Errorf("%q shows in:\n%s", form, shown)
			}
		}
	}
	if diff := cmp.Diff(before, counters()); diff != "" {
		t.Errorf("explaining moved the filters' counters:\n%s", diff)
	}

	t.Log("what the node has")
	rig.Check(t, agent.AwaitAddresses(ctx, "shop", "web", "10.0.0.1"))
	rig.Must(agent.Client.CoreV1().Services("shop").List(ctx, metav1.ListOptions{}))(t)
	if e := await("endpointslices/web-1", adminapi.StateCurrent, "latest version"); e.Result != adminapi.ResultChanged {
		t.Errorf("got %+v", e)
	}
	contains(t, text("endpointslices/web-1"), "1. topology: changed", `label `+rig.GroupLabel+` is "north"`, "-  - 10.0.0.2", "Delivery:  current")
	await("endpointslices/billing-1", adminapi.StateUnselected, "selectors")
	await("svc/web", adminapi.StateCurrent, "")
	contains(t, text("svc/web"), "cloud-only: kept", "labs: skipped", "this node matches tier=lab: false", "Result:    unchanged")
	await("svc/billing", adminapi.StateHidden, "no copy")
	await("svc/broken", adminapi.StateHeld, "no copy")
	contains(t, text("svc/broken"), "fragile: failed, and holds the object", "no such key: missing")

	// The subscription's Event about the Service was queued after any about the Secret would have been.
	rig.Eventually(t, func() error {
		events := rig.Must(p.Client.CoreV1().Events("shop").List(ctx, metav1.ListOptions{FieldSelector: "reason=FilterFailed"}))(t).Items
		if len(events) != 1 || events[0].InvolvedObject.Name != "broken" {
			return fmt.Errorf("the Events are %+v", events)
		}
		return nil
	})

	t.Log("a stalled link, and none")
	link.Stall()
	rig.Check(t, p.ApplyObjects(ctx, rig.EndpointSlice("shop", "web-1", "web", rig.Endpoint("10.0.0.3", "edge-1"))))
	await("endpointslices/web-1", adminapi.StateBehind, "")
	link.Restore()
	await("endpointslices/web-1", adminapi.StateCurrent, "")
	if diff := cmp.Diff([]string{"10.0.0.3"}, rig.Must(agent.ServiceAddresses(ctx, "shop", "web"))(t)); diff != "" {
		t.Errorf("the node was said to be current:\n%s", diff)
	}
	agent.Kill()
	if e := await("svc/billing", adminapi.StateOffline, "last saw it"); e.Result != adminapi.ResultHidden {
		t.Errorf("got %+v", e)
	}
	contains(t, run(t, p.a, "explain --node unregistered svc/kubernetes").stdout, "no such Node", "no replica remembers it")
}
