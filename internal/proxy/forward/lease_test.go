package forward

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"edgeproxy.io/edgeproxy/internal/proxy/metrics"
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/strip"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

const (
	leasePath   = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/edge-1"
	storedLease = `{"kind":"Lease","apiVersion":"coordination.k8s.io/v1","metadata":{"name":"edge-1","namespace":"kube-node-lease",` +
		`"uid":"0c5e3f0a-6d0b-4c58-9a53-7d1b6f1f6a10","resourceVersion":"%d","creationTimestamp":"2026-01-01T00:00:00Z",` +
		`"ownerReferences":[{"apiVersion":"v1","kind":"Node","name":"edge-1","uid":"5b1d0c8e-2f3a-4e7b-8c11-0a9d8e7f6c5b"}],` +
		`"managedFields":[{"manager":"kubelet","operation":"Update","apiVersion":"coordination.k8s.io/v1","time":"2026-01-01T00:00:00Z",` +
		`"fieldsType":"FieldsV1","fieldsV1":{"f:metadata":{"f:ownerReferences":{".":{},"k:{\"uid\":\"5b1d0c8e-2f3a-4e7b-8c11-0a9d8e7f6c5b\"}":{}}},` +
		`"f:spec":{"f:holderIdentity":{},"f:leaseDurationSeconds":{},"f:renewTime":{}}}}]},` +
		`"spec":{"holderIdentity":"edge-1","leaseDurationSeconds":40,"renewTime":"2026-01-01T00:00:00.000000Z"}}`
)

// leaseRig is a Forwarder with its filters, and an API server that has one lease.
type leaseRig struct {
	testing.TB
	forwarder *Forwarder
	cache     *cache.Cache
	chain     *filter.Chain

	version, reads int
	written        []byte // the body of the last write
}

func newLeaseRig(tb testing.TB) *leaseRig {
	r := &leaseRig{TB: tb, cache: cache.New(nil, cache.Options{}), version: 1}
	r.strip(`{}`)
	var err error
	r.forwarder, err = New(&rest.Config{Transport: r}, r, nil, metrics.New(prometheus.NewRegistry()), true)
	r.check(err)
	return r
}

func (r *leaseRig) check(err error) {
	if err != nil {
		r.Fatal(err)
	}
}

func (r *leaseRig) strip(options string) {
	f, err := strip.Type().Build(func(into any) error { return json.Unmarshal([]byte(options), into) })
	r.check(err)
	r.chain, err = filter.NewChain([]filter.Step{{Name: "strip", Filter: f}}, nil)
	r.check(err)
}

func (r *leaseRig) Chain() *filter.Chain                    { return r.chain }
func (r *leaseRig) InputRefusal(schema.GroupResource) error { return nil }

func (r *leaseRig) Filter(node string, req filter.Request) filter.Outcome {
	req.Cache, req.Target = r.cache, filter.NewTarget(node, nil)
	return r.chain.Run(req)
}

func (r *leaseRig) RoundTrip(request *http.Request) (_ *http.Response, err error) {
	if request.Method == http.MethodGet {
		r.reads++
	} else {
		r.version++
		r.written, err = io.ReadAll(request.Body)
	}
	body := io.NopCloser(bytes.NewReader(fmt.Appendf(nil, storedLease, r.version)))
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {runtime.ContentTypeJSON}}, Body: body}, err
}

// renew writes the lease as kubelet does, but without its duration.
func (r *leaseRig) renew() {
	var body bytes.Buffer
	r.check(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme).Encode(&coordinationv1.Lease{
		TypeMeta: metav1.TypeMeta{APIVersion: "coordination.k8s.io/v1", Kind: "Lease"},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "kube-node-lease", Name: "edge-1", ResourceVersion: strconv.Itoa(r.version),
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: "edge-1", UID: "5b1d0c8e-2f3a-4e7b-8c11-0a9d8e7f6c5b"}},
		},
		Spec: coordinationv1.LeaseSpec{HolderIdentity: new("edge-1"), RenewTime: new(metav1.NowMicro())},
	}, &body))
	response := r.forwarder.Forward(r.Context(), "edge-1", transport.Request{
		Method: http.MethodPut, URI: leasePath + "?timeout=10s", Header: http.Header{"Content-Type": {runtime.ContentTypeProtobuf}}, Body: body.Bytes(),
	})
	if response.Code != http.StatusOK || bytes.Contains(response.Body, []byte("managedFields")) {
		r.Fatalf("got %d: %s", response.Code, response.Body)
	}
}

func (r *leaseRig) wantReads(want int) {
	r.Helper()
	if r.reads != want {
		r.Errorf("%d reads, want %d", r.reads, want)
	}
}

func TestALeaseThatIsRenewedIsReadOnce(t *testing.T) {
	r := newLeaseRig(t)
	for range 3 {
		r.renew()
		r.forwarder.Purge()
	}
	r.wantReads(1)

	r.forwarder.Purge()
	r.renew()
	r.wantReads(2)

	r.version++ // by another writer
	r.renew()
	r.wantReads(3)
}

func TestARenewalIsCheckedAgainstTheRunningFilters(t *testing.T) {
	r := newLeaseRig(t)
	r.renew()
	r.strip(`{"fields":["/spec/leaseDurationSeconds"]}`)
	r.renew()
	if !bytes.Contains(r.written, []byte(`"leaseDurationSeconds":40`)) {
		t.Errorf("the stripped field was not restored in %q", r.written)
	}
}

func BenchmarkLeaseRenewal(b *testing.B) {
	r := newLeaseRig(b)
	b.ReportAllocs()
	for b.Loop() {
		r.renew()
	}
}
