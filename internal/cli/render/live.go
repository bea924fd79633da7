package render

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"edgeproxy.io/edgeproxy/internal/cli/manifest"
	"edgeproxy.io/edgeproxy/pkg/filter"
)

const pageSize = 500

func pods() schema.GroupResource { return schema.GroupResource{Resource: "pods"} }

// DefaultResources lists what is worth rendering from a cluster: what every node
// watches, and what the steps name or read. A wildcard adds nothing, or the
// sample config would print every Secret.
func DefaultResources(steps []filter.Step) []schema.GroupResource {
	resources := []schema.GroupResource{
		filter.Nodes().GroupResource(), pods(), {Resource: "services"}, {Group: "discovery.k8s.io", Resource: "endpointslices"},
	}
	add := func(r schema.GroupResource) {
		if r.Resource != filter.AnyResource && !slices.Contains(resources, r) {
			resources = append(resources, r)
		}
	}
	for _, step := range steps {
		spec := step.Filter.Spec()
		for _, r := range spec.Resources {
			add(r)
		}
		for _, r := range spec.Reads {
			add(r.GroupResource())
		}
	}
	return resources
}

// Fetch lists from a cluster the objects of resources, all that the chains read,
// and the NodeGroups. Of pods and Nodes, only the node's own are rendered.
func Fetch(ctx context.Context, config *rest.Config, chains []*filter.Chain, node string,
	resources []schema.GroupResource, warn func(message string),
) (Input, error) {
	c, err := connect(ctx, config)
	if err != nil {
		return Input{}, fmt.Errorf("reaching the cluster at %s: %w", config.Host, err)
	}
	in := Input{groups: c.listGroups(ctx)}
	read := map[schema.GroupResource][]manifest.Object{}
	var reads []schema.GroupVersionResource
	for _, chain := range chains {
		reads = append(reads, chain.Reads()...)
	}
	for i, resource := range reads {
		if slices.Contains(reads[:i], resource) {
			continue
		}
		objects, err := c.list(ctx, resource, "")
		switch {
		case apierrors.IsNotFound(err):
			continue
		// The topology filter reads pods, but needs none to scope endpoints.
		case apierrors.IsForbidden(err) && resource.GroupResource() == pods():
			warn(fmt.Sprintf("filters cannot read the cluster's pods, so the view may differ from the proxy's: %v", err))
			continue
		case err != nil:
			return Input{}, err
		}
		read[resource.GroupResource()] = objects
		in.Background = append(in.Background, objects...)
	}

	for _, resource := range resources {
		objects, installed := read[resource]
		switch resource {
		case filter.Nodes().GroupResource():
			objects = slices.DeleteFunc(slices.Clone(objects), func(o manifest.Object) bool { return o.GetName() != node })
		case pods():
			objects, installed, err = c.listPreferred(ctx, resource, fields.OneTermEqualSelector("spec.nodeName", node).String())
		default:
			if !installed {
				objects, installed, err = c.listPreferred(ctx, resource, "")
			}
		}
		if err != nil {
			return Input{}, err
		}
		if !installed {
			warn(fmt.Sprintf("the cluster has no resource %s", resource))
		}
		in.Objects = append(in.Objects, objects...)
	}
	return in, nil
}

type cluster struct {
	client   dynamic.Interface
	versions map[string][]string // of each group, the preferred first
}

func connect(ctx context.Context, config *rest.Config) (*cluster, error) {
	client, dynamicErr := dynamic.NewForConfig(config)
	finder, discoveryErr := discovery.NewDiscoveryClientForConfig(config)
	if err := cmp.Or(dynamicErr, discoveryErr); err != nil {
		return nil, err
	}
	groups, err := finder.ServerGroupsWithContext(ctx)
	if err != nil {
		return nil, err
	}
	c := &cluster{client: client, versions: map[string][]string{}}
	for _, group := range groups.Groups {
		for _, v := range group.Versions {
			c.versions[group.Name] = append(c.versions[group.Name], v.Version)
		}
	}
	return c, nil
}

// listPreferred lists a resource in the best version that has it.
func (c *cluster) listPreferred(ctx context.Context, resource schema.GroupResource, selector string) (objects []manifest.Object, installed bool, err error) {
	for _, version := range c.versions[resource.Group] {
		if objects, err := c.list(ctx, resource.WithVersion(version), selector); !apierrors.IsNotFound(err) {
			return objects, true, err
		}
	}
	return nil, false, nil
}

func (c *cluster) list(ctx context.Context, resource schema.GroupVersionResource, selector string) ([]manifest.Object, error) {
	var objects []manifest.Object
	options := metav1.ListOptions{Limit: pageSize, FieldSelector: selector}
	for {
		page, err := c.client.Resource(resource).List(ctx, options)
		if err != nil {
			return nil, fmt.Errorf("listing %s: %w", resource.GroupResource(), err)
		}
		for i := range page.Items {
			objects = append(objects, manifest.Object{Unstructured: &page.Items[i], Resource: resource})
		}
		if options.Continue = page.GetContinue(); options.Continue == "" {
			return objects, nil
		}
	}
}
