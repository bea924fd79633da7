package view

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/dynamic"

	"edgeproxy.io/edgeproxy/internal/kube/apirequest"
	"edgeproxy.io/edgeproxy/internal/proxy/cluster"
	"edgeproxy.io/edgeproxy/internal/proxy/selector"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

const probeTimeout = 10 * time.Second

// checkNames keeps a query from meaning one resource to the access review and
// another as a path. Its 405 makes the node forward a list, for the API server to judge.
func checkNames(q transport.Query) error {
	r := q.Resource
	validGroup := r.Group == "" || len(validation.IsDNS1123Subdomain(r.Group)) == 0
	if !validGroup || len(validation.IsDNS1123Label(r.Version)) > 0 {
		return notInstalled(r.GroupResource())
	}
	// Only an aggregated API can have a resource whose name is not a DNS label.
	if apirequest.IsMetrics(r.Group) || len(validation.IsDNS1123Label(r.Resource)) > 0 {
		return apierrors.NewMethodNotSupported(r.GroupResource(), "watch")
	}
	if strings.ContainsAny(q.Namespace, "/%") {
		refusal := apierrors.NewMethodNotSupported(r.GroupResource(), "watch")
		refusal.ErrStatus.Message = fmt.Sprintf("%q is not a namespace", q.Namespace)
		return refusal
	}
	return nil
}

func notInstalled(resource schema.GroupResource) error {
	return apierrors.NewGenericServerResponse(http.StatusNotFound, "watch", resource, "", "", 0, false)
}

// proxyReadError turns a failure of the proxy's own list or watch into the error that the node gets.
func proxyReadError(resource schema.GroupResource, err error) error {
	switch {
	case apierrors.IsForbidden(err):
		return newMissingRight(resource)
	case apierrors.IsNotFound(err), apierrors.IsBadRequest(err), apierrors.IsMethodNotSupported(err):
		return err
	case apierrors.IsTooManyRequests(err):
		seconds, _ := apierrors.SuggestsClientDelay(err)
		return apirequest.Throttled(fmt.Sprintf("the API server has too many requests to serve %s; try again later", resource), seconds)
	default:
		return apierrors.NewServiceUnavailable(fmt.Sprintf("the proxy cannot read %s: %v", resource, err))
	}
}

// prober lets the API server say whether a resource exists, can be watched, has
// namespaces and has the fields that a query selects. That way a subscription
// fails as a watch would, for any resource, and starts no informer if it does.
type prober struct {
	cluster  dynamic.Interface
	inFlight singleflight.Group
	passed   *lru.Cache[probeKey, bool]
}

type probeKey struct {
	resource          schema.GroupVersionResource
	namespace, fields string
}

func newProber(client dynamic.Interface) *prober {
	passed, _ := lru.New[probeKey, bool](1024) // fails only for a size below one
	return &prober{cluster: client, passed: passed}
}

// forget drops the probes that a resource has passed, and reports whether there were any.
func (p *prober) forget(resource schema.GroupVersionResource) (known bool) {
	for _, key := range p.passed.Keys() {
		if key.resource == resource {
			known = p.passed.Remove(key) || known
		}
	}
	return known
}

func (p *prober) probe(ctx context.Context, q transport.Query, sel *selector.Selector) error {
	namespace := ""
	if q.Namespace != "" {
		namespace = metav1.NamespaceDefault
	}
	// No object has this name, so the watch carries nothing.
	terms := []string{"metadata.name=edgeproxy.probe."}
	for _, name := range sel.FieldNames() {
		terms = append(terms, name+"!=")
	}
	fields := strings.Join(terms, ",")
	key := probeKey{q.Resource, namespace, fields}
	if _, ok := p.passed.Get(key); ok {
		return nil
	}
	_, err, _ := p.inFlight.Do(fmt.Sprint(key), func() (any, error) {
		// Other subscriptions wait for this probe too, so it must outlive the first one's context.
		ctx, cancel := context.WithTimeout(cluster.ReportThrottling(context.WithoutCancel(ctx)), probeTimeout)
		defer cancel()
		w, err := p.cluster.Resource(q.Resource).Namespace(namespace).Watch(ctx, metav1.ListOptions{FieldSelector: fields, ResourceVersion: "0"})
		if err != nil {
			return nil, proxyReadError(q.Resource.GroupResource(), err)
		}
		w.Stop()
		p.passed.Add(key, true)
		return true, nil
	})
	return err
}
