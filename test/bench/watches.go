package main

import (
	"cmp"
	"context"
	"slices"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/test/rig"
)

// resource is what nodes watch.
type resource string

const (
	endpointSlices resource = "endpointslices"
	services       resource = "services"
	pods           resource = "pods"
	nodes          resource = "nodes"
	configMaps     resource = "configmaps"
	secrets        resource = "secrets"
)

func (r resource) qualified() schema.GroupVersionResource {
	if r == endpointSlices {
		return discoveryv1.SchemeGroupVersion.WithResource(string(r))
	}
	return corev1.SchemeGroupVersion.WithResource(string(r))
}

// path returns where the resource is listed, in one namespace or in all.
func (r resource) path(namespace string) string {
	prefix := "/api/v1/"
	if r == endpointSlices {
		prefix = "/apis/discovery.k8s.io/v1/"
	}
	if namespace != "" {
		prefix += "namespaces/" + namespace + "/"
	}
	return prefix + string(r)
}

// caller is a program on a node. All but kubelet are named for their service account.
type caller string

const (
	kubelet   caller = ""
	kubeProxy caller = "kube-proxy"
	coreDNS   caller = "coredns"
)

// watch is one informer on a node.
type watch struct {
	caller    caller
	resource  resource
	namespace string
	// name selects one object, and node that node's pods.
	name, node string
	// labels and fields are further selectors, which every object of the workloads matches.
	labels, fields string
}

func (w watch) fieldSelector() string {
	switch {
	case w.name != "":
		return "metadata.name=" + w.name
	case w.node != "":
		return "spec.nodeName=" + w.node
	}
	return w.fields
}

// selection tells apart the watches of a resource that get different objects.
func (w watch) selection() string { return cmp.Or(w.name, w.node) }

// selections returns those that an object is in. Only a pod has a node.
func selections(name, node string) []string {
	if node == "" {
		return []string{"", name}
	}
	return []string{node}
}

// plan gives each node's watches.
type plan func(node int) []watch

// alone is the plan of one watch as the node. Of pods, each watches its own.
func (r resource) alone(node int) []watch {
	if r == pods {
		return []watch{{resource: r, node: nodeName(node)}}
	}
	return []watch{{resource: r}}
}

// The selectors that kubelet and kube-proxy use. CoreDNS has none.
const (
	hasClusterIP = "spec.clusterIP!=None"
	isProxied    = "!service.kubernetes.io/headless,!service.kubernetes.io/service-proxy-name"
)

func serviceWatches(int) []watch {
	return []watch{
		{caller: kubelet, resource: services, fields: hasClusterIP},
		{caller: kubeProxy, resource: services, labels: isProxied, fields: hasClusterIP},
		{caller: coreDNS, resource: services},
	}
}

func serviceAndSliceWatches(node int) []watch {
	return slices.Concat(serviceWatches(node), []watch{
		{caller: kubeProxy, resource: endpointSlices, labels: isProxied},
		{caller: coreDNS, resource: endpointSlices},
	})
}

// createAccounts gives kube-proxy and CoreDNS the rights that kubeadm does.
func (s *site) createAccounts(ctx context.Context) error {
	for _, c := range []caller{kubeProxy, coreDNS} {
		account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: string(c)}}
		if _, err := s.client.CoreV1().ServiceAccounts(namespace).Create(ctx, account, metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	const prefix = "system:serviceaccount:" + namespace + ":"
	if err := s.cluster.Bind(ctx, "system:node-proxier", rig.User(prefix+string(kubeProxy))); err != nil {
		return err
	}
	return s.cluster.Grant(ctx, "system:coredns", rig.User(prefix+string(coreDNS)),
		rig.ReadRule("", "endpoints", "services", "pods", "namespaces"), rig.ReadRule(discoveryv1.GroupName, "endpointslices"))
}

// issueTokens gives kube-proxy and CoreDNS a token of their own on each of the
// first n nodes. It is bound to what podOf returns, which may be nil.
func (s *site) issueTokens(ctx context.Context, n int, podOf func(node int, c caller) *authenticationv1.BoundObjectReference) error {
	return s.each(ctx, "issuing tokens", n, writers, func(ctx context.Context, i int) error {
		s.nodes[i].tokens = map[caller]string{}
		for _, c := range []caller{kubeProxy, coreDNS} {
			spec := authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(24 * 60 * 60)), BoundObjectRef: podOf(i, c)}
			issued, err := s.client.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, string(c), &authenticationv1.TokenRequest{Spec: spec}, metav1.CreateOptions{})
			if err != nil {
				return err
			}
			s.nodes[i].tokens[c] = issued.Status.Token
		}
		return nil
	})
}
