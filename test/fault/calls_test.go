package fault

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tidwall/gjson"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"edgeproxy.io/edgeproxy/test/fault/check"
	"edgeproxy.io/edgeproxy/test/rig"
)

const (
	// leasePeriod is the pause between renewals. kubelet's is 10 s.
	leasePeriod = 500 * time.Millisecond
	// callTimeout keeps a call on a dead link from prolonging a spell.
	callTimeout = requestTimeout / 2
)

// kindKey is the context key of a request's kind. Calls that have one are recorded.
type kindKey struct{}

// callRecorder sits below client-go, which would retry a 429 in silence. It
// records every 429, and every call that has a kind.
type callRecorder struct {
	next         http.RoundTripper
	recorder     *recorder
	node, caller string
}

func (c callRecorder) RoundTrip(request *http.Request) (*http.Response, error) {
	from := c.recorder.now()
	response, err := c.next.RoundTrip(request)
	kind, named := request.Context().Value(kindKey{}).(string)
	if !named {
		if err != nil || response.StatusCode != http.StatusTooManyRequests {
			return response, err
		}
		kind = request.Method + " " + request.URL.RequestURI()
	}
	var body []byte
	if err == nil {
		body, err = io.ReadAll(response.Body)
		err = errors.Join(err, response.Body.Close())
	}
	call := check.Call{Span: check.Span{From: from, To: c.recorder.now()}, Request: check.Request{Node: c.node, Caller: c.caller, Kind: kind}}
	if err != nil {
		call.Error = err.Error()
		c.recorder.called(call)
		return nil, err
	}
	if call.Code = response.StatusCode; call.Code >= http.StatusBadRequest {
		call.Error = gjson.GetBytes(body, "message").String()
	}
	c.recorder.called(call)
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, nil
}

// recordCalls makes a caller's clients record their calls.
func (r *recorder) recordCalls(t *testing.T, clients *rig.Clients, node, caller string) {
	t.Helper()
	clients.Config.ContentType = "application/json" // so that a refusal's message can be read
	clients.Config.Wrap(func(next http.RoundTripper) http.RoundTripper { return callRecorder{next, r, node, caller} })
	clients.Client = rig.Must(kubernetes.NewForConfig(clients.Config))(t)
	clients.Dynamic = rig.Must(dynamic.NewForConfig(clients.Config))(t)
}

// call makes a request once. The history has the outcome.
func call(ctx context.Context, kind string, request *rest.Request) rest.Result {
	ctx, cancel := context.WithTimeout(context.WithValue(ctx, kindKey{}, kind), callTimeout)
	defer cancel()
	return request.MaxRetries(0).Do(ctx)
}

// repeat calls work with a pause between, until ctx ends.
func repeat(ctx context.Context, workers *sync.WaitGroup, period time.Duration, work func()) {
	workers.Go(func() {
		for work(); pause(ctx, period); {
			work()
		}
	})
}

func (f *fleet) createLease(ctx context.Context, node string) error {
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: node}}
	_, err := f.cluster.Client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Create(ctx, lease, metav1.CreateOptions{})
	return err
}

// leaseRenewer returns a function that renews as kubelet does: with the last
// answer, or after a failure with the lease as it then is.
func (e *edge) leaseRenewer(ctx context.Context) (renew func()) {
	client := e.Client.CoordinationV1().RESTClient()
	ofLease := func(request *rest.Request) *rest.Request {
		return request.Namespace(corev1.NamespaceNodeLease).Resource("leases").Name(e.Node)
	}
	lease, current := &coordinationv1.Lease{}, false
	return func() {
		if current || call(ctx, "get of its lease", ofLease(client.Get())).Into(lease) == nil {
			lease.Spec.RenewTime = new(metav1.NowMicro())
			current = call(ctx, check.Renewal, ofLease(client.Put()).Body(lease)).Into(lease) == nil
		}
	}
}

func (e *edge) request(kind string) check.Request {
	return check.Request{Node: e.Node, Caller: check.NodeItself, Kind: kind}
}

// listStored lists the ConfigMaps that the node's observers watch.
func (e *edge) listStored(ctx context.Context) {
	call(ctx, check.StoredList, configMapsIn(namespace, e.Clients))
}

// awaitServed returns the spell from now until each request has been served, or ctx ends.
func (in *injection) awaitServed(ctx context.Context, owed ...check.Request) (spell check.Spell, served bool) {
	spell = check.Spell{Span: check.Span{From: in.now()}, Fault: in.name, Owed: slices.Clone(owed)}
	err := rig.Poll(ctx, func() (err error) {
		spell.To = in.now()
		in.with(func(h *check.History) {
			if len(h.Unserved(spell)) > 0 {
				err = errors.New("some are unserved")
			}
		})
		return err
	})
	return spell, err == nil
}

// demand keeps a fault going until each request has been served. If one is not,
// that is for the checker to say.
func (in *injection) demand(ctx context.Context, owed ...check.Request) {
	spell, _ := in.awaitServed(ctx, owed...)
	in.with(func(h *check.History) { h.Spells = append(h.Spells, spell) })
}
