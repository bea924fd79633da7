package adminapi

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"

	wire "edgeproxy.io/edgeproxy/internal/wire/adminapi"
)

// fetch reads the object from the API server. The cache may not hold its
// resource, and cannot say whether it is itself up to date.
func fetch(ctx context.Context, cluster *rest.Config, q wire.Question) (resource schema.GroupVersionResource, _ *unstructured.Unstructured, _ error) {
	cluster = rest.CopyConfig(cluster)
	cluster.Timeout = clusterTimeout
	mapping, err := findResource(ctx, cluster, q.Resource)
	if meta.IsNoMatchError(err) {
		return resource, nil, apierrors.NewBadRequest(fmt.Sprintf("the cluster has no resource %q; kubectl api-resources lists them", q.Resource))
	} else if err != nil {
		return resource, nil, apierrors.NewServiceUnavailable(fmt.Sprintf("looking up the resource %q: %v", q.Resource, err))
	}
	resource = mapping.Resource
	namespace := ""
	if mapping.Scope.Name() == meta.RESTScopeNameNamespace {
		namespace = cmp.Or(q.Namespace, metav1.NamespaceDefault)
	}
	client, err := dynamic.NewForConfig(cluster)
	if err != nil {
		return resource, nil, err
	}
	// A list needs no right beyond those that serving the resource needs.
	list, err := client.Resource(resource).Namespace(namespace).List(ctx, metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector("metadata.name", q.Name).String(),
	})
	if apierrors.IsForbidden(err) {
		return resource, nil, apierrors.NewServiceUnavailable(fmt.Sprintf("edgeproxy itself may not list %s; add that to its ClusterRole", resource.GroupResource()))
	} else if err != nil {
		return resource, nil, apierrors.NewServiceUnavailable(fmt.Sprintf("the proxy cannot read %s: %v", resource.GroupResource(), err))
	}
	for i := range list.Items {
		if list.Items[i].GetName() == q.Name {
			return resource, &list.Items[i], nil
		}
	}
	missing := apierrors.NewNotFound(resource.GroupResource(), q.Name)
	if namespace != "" {
		missing.ErrStatus.Message += " in namespace " + namespace
	}
	return resource, nil, missing
}

// findResource takes a plural, a singular, a kind or a short name, alone, with
// a group, or with a version and a group.
func findResource(ctx context.Context, cluster *rest.Config, name string) (*meta.RESTMapping, error) {
	client, err := discovery.NewDiscoveryClientForConfig(cluster)
	if err != nil {
		return nil, err
	}
	cached := memory.NewMemCacheClientWithContext(client)
	groups, err := restmapper.GetAPIGroupResourcesWithContext(ctx, cached)
	if err != nil {
		return nil, err
	}
	mapper := restmapper.NewShortcutExpanderWithContext(restmapper.NewDiscoveryRESTMapperWithContext(groups), cached, nil)

	var kind schema.GroupVersionKind
	versioned, unversioned := schema.ParseResourceArg(strings.ToLower(name))
	if versioned != nil {
		kind, _ = mapper.KindForWithContext(ctx, *versioned) // if it fails, the middle part was no version
	}
	if kind.Empty() {
		if kind, err = mapper.KindForWithContext(ctx, unversioned.WithVersion("")); err != nil {
			return nil, err
		}
	}
	return mapper.RESTMappingWithContext(ctx, kind.GroupKind(), kind.Version)
}
