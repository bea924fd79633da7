package main

import (
	"context"
	"fmt"
	"math"
	"runtime/debug"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

// longestRecheck is the longest that the proxy leaves a grant without a review. The
// reviews come in bursts, so only a window of that length is sure to have them all.
const longestRecheck = 5 * time.Minute

// The first pods of each node are kube-proxy's and CoreDNS's.
const kubeProxySlot, coreDNSSlot = 0, 1

// fleetPod places a node's pod. Each application has one on every node of a group.
func (s *site) fleetPod(node, slot int) placement {
	p := placement{serial: node*s.podsPerNode + slot, app: node/s.perGroup*s.podsPerNode + slot, node: node, account: "default"}
	switch slot {
	case kubeProxySlot:
		p.account = string(kubeProxy)
	case coreDNSSlot:
		p.account = string(coreDNS)
	}
	return p
}

func (s *site) fleetWatches(node int) []watch {
	watches := append(serviceAndSliceWatches(node), watch{resource: pods, node: nodeName(node)}, watch{resource: nodes, name: nodeName(node)})
	for slot := range s.podsPerNode {
		name := appName(s.fleetPod(node, slot).app)
		watches = append(watches, watch{resource: configMaps, namespace: namespace, name: name}, watch{resource: secrets, namespace: namespace, name: name})
	}
	return watches
}

func fleetResources() []resource {
	return []resource{pods, nodes, services, endpointSlices, configMaps, secrets}
}

func (s *site) createFleet(ctx context.Context) (*activity, error) {
	if err := s.createServices(ctx, 0, s.services[0]); err != nil {
		return nil, err
	}
	if err := s.createApps(ctx, s.hostGroups*s.podsPerNode); err != nil {
		return nil, err
	}
	err := s.createPods(ctx, len(s.nodes)*s.podsPerNode, func(i int) placement { return s.fleetPod(i/s.podsPerNode, i%s.podsPerNode) })
	if err != nil {
		return nil, err
	}
	err = s.issueTokens(ctx, len(s.nodes), func(node int, c caller) *authenticationv1.BoundObjectReference {
		if c == kubeProxy {
			return s.fleetPod(node, kubeProxySlot).reference()
		}
		return s.fleetPod(node, coreDNSSlot).reference()
	})
	if err != nil {
		return nil, err
	}
	return s.newActivity(ctx)
}

// load is what a running fleet takes in a second.
type load struct {
	requests
	nodeRequests, bytes float64
	cpu, apiCPU         float64 // cpu is that of the process which serves the nodes
	// apiCollections counts the API server's garbage collections in the whole window.
	apiCollections float64
	// apiRSS is from the end of the window.
	apiRSS float64
}

// measureLoad runs the activity for a window, after a rest in which it runs too.
func (a *activity) measureLoad(ctx context.Context, f fleet, name string, window time.Duration) (l load, err error) {
	a.logf("%s: measuring for %s", name, window)
	const collections = "go_gc_duration_seconds_count"
	err = a.during(ctx, f, func() error {
		// In a lease's period every node makes its connection and a first request.
		if err := pause(ctx, min(2*a.rest, leasePeriod)); err != nil {
			return err
		}
		if err := a.collectAPIServer(ctx); err != nil {
			return err
		}
		return f.phase(ctx, name, func() error {
			before, err := a.apiServerMetrics(ctx)
			if err != nil {
				return err
			}
			began, bytes, nodeRequests := time.Now(), f.traffic().bytes.Load(), a.requests.Load()
			apiCPU, err := cpuDuring(a.cluster.APIServer, func() (err error) {
				l.cpu, err = cpuDuring(f.server(), func() error { return pause(ctx, window) })
				return err
			})
			if err != nil {
				return err
			}
			seconds := time.Since(began).Seconds()
			l.bytes, l.nodeRequests = float64(f.traffic().bytes.Load()-bytes)/seconds, float64(a.requests.Load()-nodeRequests)/seconds
			l.cpu, l.apiCPU = l.cpu/seconds, apiCPU/seconds
			used, err := readMemory(a.cluster.APIServer)
			if err != nil {
				return err
			}
			l.apiRSS = used.rss
			after, err := a.apiServerMetrics(ctx)
			r := requestsIn(after).since(requestsIn(before))
			l.requests = requests{r.all / seconds, r.lists / seconds, r.reviews / seconds, r.tokenReviews / seconds}
			l.apiCollections = after.Sum(collections) - before.Sum(collections)
			return err
		})
	})
	return l, err
}

// measureFleet runs the same activity with no watches, through the proxy, and with
// direct watches. Those come last, as they leave the API server much larger.
func (s *site) measureFleet(ctx context.Context) error {
	a, err := s.createFleet(ctx)
	if err != nil {
		return err
	}
	f := s.newDirectFleet(ctx, len(s.nodes))
	unwatched, err := a.measureLoad(ctx, f, "fleet-unwatched", s.directWindow)
	f.close()
	if err != nil {
		return err
	}
	edge, err := a.fleetThroughProxy(ctx)
	if err != nil {
		return err
	}
	n := float64(len(s.nodes))
	s.state("Fleet: the proxy's CPU per node", asLoad, edge.cpu/n, target{})
	s.compare("Fleet: API server's CPU per node with the nodes' own requests alone", asLoad, math.NaN(), unwatched.apiCPU/n, target{})
	s.state("Fleet: API server's CPU, over that with the nodes' own requests alone", asFactor, edge.apiCPU/unwatched.apiCPU, atMost(1.2, "1.2×", 1000))
	s.state("Fleet: access reviews a second", asCount, edge.reviews, target{})
	s.state("Fleet: token reviews a second", asCount, edge.tokenReviews, target{})

	none := math.NaN()
	direct := load{requests{all: none}, none, none, none, none, none, none}
	if s.measuresDirect() {
		debug.FreeOSMemory()
		if direct, err = a.fleetDirect(ctx); err != nil {
			return err
		}
	}
	s.compare("Fleet: API server's CPU per node", asLoad, edge.apiCPU/n, direct.apiCPU/n, target{})
	s.compare("Fleet: API server's RSS", asMemory, edge.apiRSS, direct.apiRSS, target{})
	s.compare("Fleet: bytes per node, both ways", asByteRate, edge.bytes/n, direct.bytes/n, shareOfDirect(20, 1000))
	s.compare("Fleet: the nodes' own requests a second", asCount, edge.nodeRequests, direct.nodeRequests, target{})
	s.compare("Fleet: API server's requests a second", asCount, edge.all, direct.all, target{})
	s.compare("Fleet: API server's garbage collections in the window", asCount, edge.apiCollections, direct.apiCollections, target{})
	s.compare("Fleet: API server's garbage collections with the nodes' own requests alone", asCount, none, unwatched.apiCollections, target{})
	return nil
}

func (a *activity) fleetDirect(ctx context.Context) (load, error) {
	f := a.newDirectFleet(ctx, len(a.nodes))
	defer f.close()
	if err := f.resume(ctx, a.fleetWatches); err != nil {
		return load{}, err
	}
	l, err := a.measureLoad(ctx, f, "fleet-direct", a.directWindow)
	if err != nil {
		return l, err
	}
	return l, awaitVerified(ctx, f, fleetResources()...)
}

// proxyAccount returns the kubeconfig of a service account with every right. Unlike
// an administrator's, its requests are authorised and queued, as an installed proxy's are.
func (s *site) proxyAccount(ctx context.Context) (string, error) {
	token, err := s.cluster.ServiceAccountToken(ctx, "kube-system", "edgeproxy")
	if err != nil {
		return "", err
	}
	clients, err := s.cluster.WithToken(token)
	if err != nil {
		return "", err
	}
	return clients.Kubeconfig, s.cluster.Bind(ctx, "cluster-admin", rig.User("system:serviceaccount:kube-system:edgeproxy"))
}

func (a *activity) fleetThroughProxy(ctx context.Context) (l load, err error) {
	kubeconfig, err := a.proxyAccount(ctx)
	if err != nil {
		return l, err
	}
	var empty, full footprint
	var firstSync float64
	err = a.throughProxy(ctx, len(a.nodes), proxySetup{kubeconfig: kubeconfig}, func(f *edgeFleet) (err error) {
		if empty, err = readFootprint(ctx, f.proxy); err != nil {
			return err
		}
		if err := f.phase(ctx, "fleet-sync", func() error { return f.watch(ctx, a.fleetWatches) }); err != nil {
			return err
		}
		firstSync = float64(f.bytes.Load())
		if l, err = a.measureLoad(ctx, f, "fleet", a.window); err != nil {
			return err
		}
		if full, err = readFootprint(ctx, f.proxy); err != nil {
			return err
		}
		return awaitVerified(ctx, f, fleetResources()...)
	})
	if err != nil {
		return l, err
	}
	a.state("Fleet: the proxy's RSS", asMemory, full.rss, target{})
	a.state("Fleet: the proxy's peak RSS", asMemory, full.peakRSS, target{})
	a.state("Fleet: the proxy's live heap", asMemory, full.heap, target{})
	a.state("Fleet: the proxy's live heap before any node", asMemory, empty.heap, target{})
	a.state("Fleet: subscriptions", asCount, float64(len(a.nodes)*len(a.fleetWatches(0))), target{})
	a.state("Fleet: bytes of a node's first sync", asBytes, firstSync/float64(len(a.nodes)), target{})
	for _, r := range fleetResources() {
		size, err := a.jsonSize(ctx, r)
		if err != nil {
			return l, err
		}
		a.state(fmt.Sprintf("Fleet: JSON of all %s", r), asMemory, size, target{})
	}
	return l, nil
}
