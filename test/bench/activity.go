package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/kubernetes/scheme"

	"edgeproxy.io/edgeproxy/pkg/transport"
)

const (
	leasePeriod  = 10 * time.Second
	statusPeriod = time.Minute
	// tokenPeriod is for each pod: kubelet renews an hour's token after four fifths of it.
	tokenPeriod = 48 * time.Minute
	// serviceEvery says how many of the cluster's changes there are for each that is to a Service.
	serviceEvery = 6
)

// activity is what goes on in Fleet: the kubelets' requests, and changes to Services and slices.
type activity struct {
	*site
	leases []lease
	// requests counts those of the nodes.
	requests atomic.Int64
}

type lease struct {
	mu     sync.Mutex
	stored *coordinationv1.Lease
}

// newActivity creates the nodes' Leases.
func (s *site) newActivity(ctx context.Context) (*activity, error) {
	a := &activity{site: s, leases: make([]lease, len(s.nodes))}
	return a, s.each(ctx, "creating Leases", len(s.nodes), writers, func(ctx context.Context, i int) (err error) {
		owner := metav1.OwnerReference{APIVersion: "v1", Kind: "Node", Name: nodeName(i), UID: s.nodes[i].uid}
		a.leases[i].stored, err = s.client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Create(ctx, &coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Name: owner.Name, OwnerReferences: []metav1.OwnerReference{owner}},
			Spec:       coordinationv1.LeaseSpec{HolderIdentity: &owner.Name, LeaseDurationSeconds: new(int32(40)), RenewTime: new(metav1.NowMicro())},
		}, metav1.CreateOptions{FieldManager: "kubelet"})
		return err
	})
}

// during keeps the activity up while run runs. The nodes take turns evenly, so
// the rates are the same in a window of any length.
func (a *activity) during(ctx context.Context, f fleet, run func() error) error {
	pacing, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	// A slow answer delays no later turn, and a turn that has begun is finished.
	repeat := func(interval time.Duration, do func(turn int) error) {
		running.Go(func() {
			began := time.Now()
			for turn := 0; pause(pacing, time.Until(began.Add(time.Duration(turn)*interval))) == nil; turn++ {
				running.Go(func() {
					if err := do(turn); err != nil {
						a.fail(err)
					}
				})
			}
		})
	}
	n := len(a.nodes)
	podOf := func(turn int) placement { return a.fleetPod(turn%n, turn/n%a.podsPerNode) }
	repeat(leasePeriod/time.Duration(n), func(turn int) error { return a.renewLease(ctx, f, turn%n) })
	repeat(statusPeriod/time.Duration(n), func(turn int) error { return a.reportStatus(ctx, f, podOf(turn)) })
	repeat(tokenPeriod/time.Duration(n*a.podsPerNode), func(turn int) error { return a.requestToken(ctx, f, podOf(turn)) })
	if a.churn > 0 {
		repeat(time.Minute/time.Duration(a.churn), func(turn int) error { return a.change(ctx, turn) })
	}
	return run()
}

// call sends a request as kubelet, and decodes the answer into result.
func (a *activity) call(ctx context.Context, f fleet, node int, request transport.Request, result runtime.Object) error {
	a.requests.Add(1)
	request.Header.Set("User-Agent", "kubelet/"+a.kubernetes+" (linux/arm64) kubernetes/0000000")
	response, err := f.do(ctx, node, request)
	if err == nil && response.Code >= http.StatusMultipleChoices {
		err = fmt.Errorf("status %d: %q", response.Code, response.Body)
	}
	if err == nil {
		err = runtime.DecodeInto(scheme.Codecs.UniversalDeserializer(), response.Body, result)
	}
	if err != nil {
		return fmt.Errorf("%s: %s %s: %w", nodeName(node), request.Method, request.URI, err)
	}
	return nil
}

// write is call for a request that carries an object.
func (a *activity) write(ctx context.Context, f fleet, node int, method, uri string, o, result runtime.Object) error {
	body, err := toProtobuf(o)
	if err != nil {
		return err
	}
	header := http.Header{"Content-Type": {runtime.ContentTypeProtobuf}}
	return a.call(ctx, f, node, transport.Request{Method: method, URI: uri, Header: header, Body: body}, result)
}

func (a *activity) renewLease(ctx context.Context, f fleet, node int) error {
	l := &a.leases[node]
	l.mu.Lock()
	defer l.mu.Unlock()
	renewed := l.stored
	renewed.Spec.RenewTime = new(metav1.NowMicro())
	uri := "/apis/coordination.k8s.io/v1/namespaces/" + corev1.NamespaceNodeLease + "/leases/" + nodeName(node) + "?timeout=10s"
	l.stored = &coordinationv1.Lease{}
	return a.write(ctx, f, node, http.MethodPut, uri, renewed, l.stored)
}

// reportStatus gets a pod and patches its readiness, as kubelet's status manager does.
func (a *activity) reportStatus(ctx context.Context, f fleet, p placement) error {
	uri, pod := pods.path(namespace)+"/"+p.name(), &corev1.Pod{}
	if err := a.call(ctx, f, p.node, transport.Request{Method: http.MethodGet, URI: uri, Header: http.Header{}}, pod); err != nil {
		return err
	}
	before, err := json.Marshal(corev1.Pod{Status: pod.Status})
	if err != nil {
		return err
	}
	flipReadiness(pod)
	after, err := json.Marshal(corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: pod.UID}, Status: pod.Status})
	if err != nil {
		return err
	}
	patch, err := strategicpatch.CreateTwoWayMergePatch(before, after, pod)
	if err != nil {
		return err
	}
	header := http.Header{"Content-Type": {string(types.StrategicMergePatchType)}}
	return a.call(ctx, f, p.node, transport.Request{Method: http.MethodPatch, URI: uri + "/status", Header: header, Body: patch}, &corev1.Pod{})
}

func (p placement) reference() *authenticationv1.BoundObjectReference {
	return &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: p.name(), UID: p.uid()}
}

func (a *activity) requestToken(ctx context.Context, f fleet, p placement) error {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(3607)), BoundObjectRef: p.reference()}}
	uri := "/api/v1/namespaces/" + namespace + "/serviceaccounts/" + p.account + "/token"
	return a.write(ctx, f, p.node, http.MethodPost, uri, request, &authenticationv1.TokenRequest{})
}

// change alters a Service's annotation, or the readiness of one of its endpoints.
func (a *activity) change(ctx context.Context, turn int) error {
	name := serviceName(turn % a.services[0])
	if turn%serviceEvery == serviceEvery-1 {
		_, err := a.touch(ctx, services, name)
		return err
	}
	client := a.client.DiscoveryV1().EndpointSlices(namespace)
	slice, err := client.Get(ctx, sliceName(name), metav1.GetOptions{})
	if err != nil {
		return err
	}
	conditions := &slice.Endpoints[0].Conditions
	conditions.Ready = new(!*conditions.Ready)
	_, err = client.Update(ctx, slice, metav1.UpdateOptions{})
	return err
}
