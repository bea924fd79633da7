// Package property compares what real agents serve with a naive recomputation,
// after random changes to a real cluster. A failure prints the -rapid.seed that
// repeats it.
package property

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
	"pgregory.net/rapid"

	"edgeproxy.io/edgeproxy/test/rig"
)

const (
	namespace = "property"
	poolLabel = "apps.openyurt.io/nodepool"
)

var (
	connected = []string{"n0", "n1", "n2"}
	// n3 has no agent, and n4 no Node object.
	registered = append(slices.Clone(connected), "n3")
	anyNode    = append(slices.Clone(registered), "n4", "")

	scopes = map[string]map[string]string{
		"cluster": nil,
		"group":   {"apps.kubeedge.io/service-topology": "range-nodegroup"},
		"pool":    {"openyurt.io/topologyKeys": "openyurt.io/nodepool"},
		"host":    {"openyurt.io/topologyKeys": "kubernetes.io/hostname"},
	}
)

// model is what the test has put into the cluster.
type model struct {
	labels   map[string]map[string]string // by node
	services map[string]string            // to their scope
	slices   map[string]slice
}

type slice struct {
	service string
	nodes   []string // endpoint i has the address 10.0.0.i+1
}

func address(i int) string { return fmt.Sprint("10.0.0.", i+1) }

func (m *model) reaches(node, other, scope string) bool {
	theirs, known := m.labels[other]
	switch scope {
	case "cluster":
		return true
	case "group":
		return known && theirs[rig.GroupLabel] == m.labels[node][rig.GroupLabel]
	case "pool":
		return node == other || theirs[poolLabel] != "" && theirs[poolLabel] == m.labels[node][poolLabel]
	case "host":
		return node == other
	default: // the Service does not exist
		return false
	}
}

func (m *model) view(node string) map[string][]string {
	view := map[string][]string{}
	for name, s := range m.slices {
		view[name] = nil
		for i, other := range s.nodes {
			if m.reaches(node, other, m.services[s.service]) {
				view[name] = append(view[name], address(i))
			}
		}
	}
	return view
}

type world struct {
	model
	ctx     context.Context
	cluster *rig.Cluster
	links   map[string]*rig.Link
	seen    map[string]cache.Store // by a stock informer on each node
}

func must(t *rapid.T, err error) {
	if err != nil {
		t.Fatal(err)
	}
}

func (w *world) label(t *rapid.T) {
	node, key := rapid.SampledFrom(registered).Draw(t, "node"), rapid.SampledFrom([]string{rig.GroupLabel, poolLabel}).Draw(t, "label")
	w.labels[node][key] = rapid.SampledFrom([]string{"", "a", "b"}).Draw(t, "value")
	must(t, w.cluster.LabelNode(w.ctx, node, key, w.labels[node][key]))
}

func (w *world) service(t *rapid.T) {
	name := rapid.SampledFrom([]string{"s0", "s1"}).Draw(t, "service")
	scope := rapid.SampledFrom(append(slices.Sorted(maps.Keys(scopes)), "")).Draw(t, "scope")
	if scope != "" {
		service := rig.Service(namespace, name)
		service.Annotations = scopes[scope]
		must(t, w.cluster.ApplyObjects(w.ctx, service))
	} else if w.services[name] != "" {
		must(t, w.cluster.Client.CoreV1().Services(namespace).Delete(w.ctx, name, metav1.DeleteOptions{}))
	}
	w.services[name] = scope
}

func (w *world) slice(t *rapid.T) {
	// Enough of them that a node's move takes the fan-out's path for many objects.
	name := fmt.Sprint("slice-", rapid.IntRange(0, 15).Draw(t, "slice"))
	if _, exists := w.slices[name]; exists && rapid.IntRange(0, 5).Draw(t, "delete") == 5 {
		delete(w.slices, name)
		must(t, w.cluster.Client.DiscoveryV1().EndpointSlices(namespace).Delete(w.ctx, name, metav1.DeleteOptions{}))
		return
	}
	s := slice{rapid.SampledFrom([]string{"s0", "s1"}).Draw(t, "service"), rapid.SliceOfN(rapid.SampledFrom(anyNode), 0, 8).Draw(t, "nodes")}
	var endpoints []discoveryv1.Endpoint
	for i, node := range s.nodes {
		endpoints = append(endpoints, rig.Endpoint(address(i), node))
	}
	w.slices[name] = s
	must(t, w.cluster.ApplyObjects(w.ctx, rig.EndpointSlice(namespace, name, s.service, endpoints...)))
}

func (w *world) disconnect(t *rapid.T) { w.links[rapid.SampledFrom(connected).Draw(t, "node")].Cut() }

func (w *world) converge(t *rapid.T) {
	for _, link := range w.links {
		link.Restore()
	}
	for _, node := range connected {
		must(t, rig.Poll(w.ctx, func() error {
			got := map[string][]string{}
			for _, object := range w.seen[node].List() {
				s := object.(*discoveryv1.EndpointSlice)
				got[s.Name] = nil
				for _, e := range s.Endpoints {
					got[s.Name] = append(got[s.Name], e.Addresses...)
				}
			}
			if diff := cmp.Diff(w.view(node), got); diff != "" {
				return fmt.Errorf("the view of %s (-want +got):\n%s", node, diff)
			}
			return nil
		}))
	}
}

func TestViewsEqualANaiveRecomputation(t *testing.T) {
	w := &world{
		model: model{map[string]map[string]string{}, map[string]string{}, map[string]slice{}},
		ctx:   t.Context(), cluster: rig.NewCluster(t, rig.ClusterOptions{}), links: map[string]*rig.Link{}, seen: map[string]cache.Store{},
	}
	rig.Check(t, w.cluster.BindNodeProxier(w.ctx))
	rig.Check(t, w.cluster.CreateNamespace(w.ctx, namespace))
	for _, node := range registered {
		w.labels[node] = map[string]string{}
		rig.Check(t, w.cluster.CreateNode(w.ctx, node, nil))
	}
	proxy := w.cluster.NewProxy(t, rig.ProxyOptions{Config: "{gracePeriod: 1s, filters: [{type: strip}, {type: topology}]}"})
	for _, node := range connected {
		w.links[node] = rig.NewLink(t, proxy.Addr)
		agent := proxy.NewAgent(t, rig.AgentOptions{Node: node, Servers: []string{w.links[node].Addr}})
		factory := informers.NewSharedInformerFactoryWithOptions(agent.Client, 0, informers.WithNamespace(namespace))
		w.seen[node] = factory.Discovery().V1().EndpointSlices().Informer().GetStore()
		factory.Start(w.ctx.Done())
		t.Cleanup(factory.Shutdown)
	}

	// Each case goes on from where the last one left the cluster, so only the
	// whole run can be repeated, and shrinking a case would prove nothing.
	seed := flag.Lookup("rapid.seed").Value
	if seed.String() == "0" {
		rig.Check(t, seed.Set(fmt.Sprint(rand.Uint32())))
	}
	t.Logf("repeat this run with -rapid.seed=%s", seed)
	rig.Check(t, flag.Set("rapid.shrinktime", "0"))
	rig.Check(t, flag.Set("rapid.nofailfile", "true"))
	steps := []func(*rapid.T){w.label, w.slice, w.service, w.slice, w.label}
	cases := 0
	rapid.Check(t, func(t *rapid.T) {
		// A reconnect takes a second or more, so few cases can afford one.
		if cases++; cases%10 == 0 {
			w.disconnect(t)
		}
		for range rapid.IntRange(3, 8).Draw(t, "steps") {
			steps[rapid.IntRange(0, len(steps)-1).Draw(t, "step")](t)
		}
		w.converge(t)
	})
}
