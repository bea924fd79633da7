package proxy

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/discovery"

	"edgeproxy.io/edgeproxy/pkg/filter"
)

const discoveryTimeout = 30 * time.Second

// warnOfUnserved points out filters that name a resource which the cluster
// lacks. It may be installed later, but a misspelt rule would never hide anything.
func (p *proxy) warnOfUnserved(ctx context.Context, steps []filter.Step) {
	ctx, cancel := context.WithTimeout(ctx, discoveryTimeout)
	defer cancel()
	served, unsure, err := p.servedResources(ctx)
	if err != nil {
		p.Log.Debug("the filters' resources were not checked against the cluster's", "error", err)
		return
	}
	for _, step := range steps {
		for _, resource := range step.Filter.Spec().Resources {
			if resource.Resource != filter.AnyResource && !served.Has(resource) && !unsure.Has(resource.Group) {
				p.Log.Warn("a filter names a resource that the cluster does not serve; install it, or spell it as plural.group",
					"filter", step.Name, "resource", resource.String())
			}
		}
	}
}

// servedResources also returns the groups that did not answer.
func (p *proxy) servedResources(ctx context.Context) (served sets.Set[schema.GroupResource], unsure sets.Set[string], err error) {
	client, err := discovery.NewDiscoveryClientForConfig(p.Cluster)
	if err != nil {
		return nil, nil, err
	}
	served, unsure = sets.New[schema.GroupResource](), sets.New[string]()
	_, lists, err := client.ServerGroupsAndResourcesWithContext(ctx)
	if partial, ok := errors.AsType[*discovery.ErrGroupDiscoveryFailed](err); ok {
		for version := range partial.Groups {
			unsure.Insert(version.Group)
		}
	} else if err != nil {
		return nil, nil, err
	}
	resources, err := discovery.GroupVersionResources(lists)
	for resource := range resources {
		served.Insert(resource.GroupResource())
	}
	return served, unsure, err
}
