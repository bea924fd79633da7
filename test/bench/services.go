package main

import (
	"context"
	"fmt"
	"math"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"

	"edgeproxy.io/edgeproxy/test/rig"
)

const (
	flipServices  = 50
	flipEndpoints = 100

	scopeAnnotation    = "apps.kubeedge.io/service-topology"
	fallbackAnnotation = "edgeproxy.io/topology-fallback"
)

// createService creates a Service with one slice.
func (s *site) createService(ctx context.Context, service *corev1.Service, index, endpoints int) (*discoveryv1.EndpointSlice, error) {
	if _, err := s.client.CoreV1().Services(namespace).Create(ctx, service, metav1.CreateOptions{}); err != nil {
		return nil, err
	}
	return s.createSlice(ctx, sliceName(service.Name), service.Name, index, endpoints)
}

// createSlice creates a slice. Counted over all slices, the endpoints go to one
// group after another.
func (s *site) createSlice(ctx context.Context, name, service string, index, endpoints int) (*discoveryv1.EndpointSlice, error) {
	slice := rig.EndpointSlice(namespace, name, service)
	for i := range endpoints {
		serial := index*endpoints + i
		members := s.groupOfEndpoint(serial)
		uid := uuid.NewUUID()
		endpoint := rig.Endpoint(podAddress(serial), nodeName(members[serial/s.hostGroups%len(members)]))
		endpoint.TargetRef = &corev1.ObjectReference{Kind: "Pod", Namespace: namespace, Name: service + "-" + string(uid[:5]), UID: uuid.NewUUID()}
		slice.Endpoints = append(slice.Endpoints, endpoint)
	}
	return s.client.DiscoveryV1().EndpointSlices(namespace).Create(ctx, slice, metav1.CreateOptions{})
}

func podAddress(serial int) string {
	return fmt.Sprintf("10.%d.%d.%d", 128+serial/(250*256), serial/250%256, 2+serial%250)
}

func (s *site) groupOfEndpoint(serial int) []int {
	first := serial % s.hostGroups * s.perGroup
	return span(first, min(first+s.perGroup, len(s.nodes)))
}

// newFlip creates the scoped Services. Each update flips one endpoint's ready.
func (s *site) newFlip(ctx context.Context) (*workload, error) {
	stored := make([]*discoveryv1.EndpointSlice, flipServices)
	err := s.each(ctx, "creating scoped Services", flipServices, writers, func(ctx context.Context, i int) (err error) {
		stored[i], err = s.createService(ctx, rig.ScopedService(namespace, fmt.Sprintf("scoped-%02d", i)), i, flipEndpoints)
		return err
	})
	return &workload{name: "flip", resource: endpointSlices, count: s.updates, idleApart: true, next: s.flips(stored)}, err
}

// flips returns updates that each flip an endpoint of slices with flipEndpoints.
func (s *site) flips(stored []*discoveryv1.EndpointSlice) func() update {
	turn := 0
	return func() update {
		turn++
		// The stride is prime to the number of endpoints, so the groups take turns.
		i, e := turn%len(stored), turn*37%flipEndpoints
		conditions := &stored[i].Endpoints[e].Conditions
		conditions.Ready = new(!*conditions.Ready)
		return update{s.groupOfEndpoint(i*flipEndpoints + e), func(ctx context.Context) (_ metav1.Object, err error) {
			stored[i], err = s.client.DiscoveryV1().EndpointSlices(namespace).Update(ctx, stored[i], metav1.UpdateOptions{})
			return stored[i], err
		}}
	}
}

// newBroadcast creates an unscoped Service. Each update changes an annotation.
func (s *site) newBroadcast(ctx context.Context) (*workload, error) {
	const name = "everywhere"
	_, err := s.client.CoreV1().Services(namespace).Create(ctx, rig.Service(namespace, name), metav1.CreateOptions{})
	everyone := span(0, len(s.nodes))
	return &workload{name: "broadcast", resource: services, count: s.updates, next: func() update {
		return update{everyone, func(ctx context.Context) (metav1.Object, error) { return s.touch(ctx, services, name) }}
	}}, err
}

// touch changes an annotation of an object.
func (s *site) touch(ctx context.Context, r resource, name string) (metav1.Object, error) {
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"example.com/revision":"%d"}}}`, s.revision.Add(1))
	touched, err := s.client.CoreV1().RESTClient().Patch(types.MergePatchType).AbsPath(r.path(namespace), name).Body(patch).Do(ctx).Get()
	if err != nil {
		return nil, err
	}
	return touched.(object), nil
}

// serviceFigures are what one fleet made of Flip and Broadcast.
type serviceFigures struct {
	firstSync       float64 // bytes per node, with the handshakes
	idleRSS         float64 // the server's, before the nodes came
	rss             float64 // after Flip
	flip, broadcast cost
}

func (s *site) measureServices(ctx context.Context) error {
	if !s.runs("flip", "storm", "broadcast") {
		return nil
	}
	flip, err := s.newFlip(ctx)
	if err != nil {
		return err
	}
	broadcast, err := s.newBroadcast(ctx)
	if err != nil {
		return err
	}
	for _, w := range []*workload{flip, broadcast} {
		if s.runs(w.name) {
			if err := s.calibrate(ctx, w); err != nil {
				return err
			}
		}
	}

	direct := serviceFigures{math.NaN(), math.NaN(), math.NaN(), unmeasured(), unmeasured()}
	if s.measuresDirect() && s.runs("flip", "broadcast") {
		f := s.newDirectFleet(ctx, len(s.nodes))
		direct, err = s.playServices(ctx, f, flip, broadcast, func() error { return nil })
		f.close()
		if err != nil {
			return err
		}
	}

	var edge serviceFigures
	if err := s.throughProxy(ctx, len(s.nodes), proxySetup{}, func(f *edgeFleet) (err error) {
		edge, err = s.playServices(ctx, f, flip, broadcast, func() error { return s.measureStorms(ctx, f) })
		return err
	}); err != nil {
		return err
	}

	n := float64(len(s.nodes))
	s.compare("First sync: bytes per node, with the handshakes", asBytes, edge.firstSync, direct.firstSync, shareOfDirect(15, 1000))
	if s.runs("flip") {
		s.reportCost("Flip", flip, edge.flip, direct.flip, costTargets{atMost(3000, "3 kB", 1000), shareOfDirect(50, 1000)})
		s.state("Flip: latency p99, over that of an unwatched write", asFactor, edge.flip.p99/flip.unwatched.p99, atMost(1.4, "1.4×", 1000))
		s.growthWithNodes("Flip: CPU per update, idle work apart", edge.flip.netCPU, atMost(2, "2×", 10000))
		s.compare("Flip: the server's RSS", asMemory, edge.rss, direct.rss, atMost(1<<30, "1 GiB", 10000))
		s.compare("Flip: growth of RSS per node", asMemory, (edge.rss-edge.idleRSS)/n, (direct.rss-direct.idleRSS)/n, target{})
	}
	if s.runs("broadcast") {
		s.reportCost("Broadcast", broadcast, edge.broadcast, direct.broadcast, costTargets{cpu: shareOfDirect(2, 1000)})
	}
	return nil
}

// playServices runs Flip, then between, then Broadcast, on the same connections.
func (s *site) playServices(ctx context.Context, f fleet, flip, broadcast *workload, between func() error) (figures serviceFigures, err error) {
	before, err := readMemory(f.server())
	if err != nil {
		return figures, err
	}
	if err := f.phase(ctx, "first-sync", func() error { return f.watch(ctx, endpointSlices.alone) }); err != nil {
		return figures, err
	}
	bytes, err := f.traffic().settled(ctx)
	if err != nil {
		return figures, err
	}
	if s.runs("flip") {
		if figures.flip, err = s.play(ctx, f, flip); err != nil {
			return figures, err
		}
	}
	after, err := readMemory(f.server())
	if err != nil {
		return figures, err
	}
	figures.firstSync, figures.idleRSS, figures.rss = float64(bytes)/float64(len(s.nodes)), before.rss, after.rss
	if err := between(); err != nil {
		return figures, err
	}
	if s.runs("broadcast") {
		if err := f.watch(ctx, services.alone); err != nil {
			return figures, err
		}
		if figures.broadcast, err = s.play(ctx, f, broadcast); err != nil {
			return figures, err
		}
	}
	return figures, f.verify(ctx, endpointSlices)
}
