package gc

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func builtInReferrers() []schema.GroupResource {
	return []schema.GroupResource{
		// Owners come before what they make, so a reference that is handed down
		// during a sweep is seen in one place or the other.
		{Group: "resources.gardener.cloud", Resource: "managedresources"},
		{Group: "monitoring.coreos.com", Resource: "prometheuses"},
		{Group: "apps", Resource: "deployments"},
		{Group: "apps", Resource: "replicasets"},
		{Group: "apps", Resource: "statefulsets"},
		{Group: "apps", Resource: "daemonsets"},
		{Group: "batch", Resource: "cronjobs"},
		{Group: "batch", Resource: "jobs"},
		{Resource: "pods"},
	}
}

// installedReferrers asks the cluster afresh which referrers it serves.
func (s *Surveyor) installedReferrers(ctx context.Context) ([]schema.GroupVersionResource, error) {
	var installed []schema.GroupVersionResource
	for _, referrer := range slices.Concat(s.extra, builtInReferrers()) {
		resource, err := s.resolve(ctx, referrer)
		switch {
		case err != nil:
			return nil, fmt.Errorf("looking up the referrer %s: %w", referrer, err)
		case !resource.Empty():
			if !slices.Contains(installed, resource) {
				installed = append(installed, resource)
			}
		case referrer.Group == "":
			// Nobody can install a core resource later, so this is a mistake.
			return nil, fmt.Errorf("the referrer %s is not a core resource: write it as plural.group", referrer)
		case slices.Contains(s.extra, referrer):
			s.log.Warn("skipping a referrer that is not installed; check its spelling", "referrer", referrer.String())
		}
	}
	return installed, nil
}

// resolve returns the zero value only if the cluster says that it does not serve
// the resource. It asks about that one group, so that a broken group which holds
// no referrer does no harm, and a broken one that does is never taken for absent.
func (s *Surveyor) resolve(ctx context.Context, want schema.GroupResource) (none schema.GroupVersionResource, _ error) {
	root, versions := "/api", []metav1.GroupVersionForDiscovery{{Version: "v1"}}
	if want.Group != "" {
		root = "/apis/" + want.Group
		var group metav1.APIGroup
		if err := s.discovery.Get().AbsPath(root).Do(ctx).Into(&group); apierrors.IsNotFound(err) {
			return none, nil
		} else if err != nil {
			return none, err
		}
		versions = group.Versions // the preferred one first
	}
	var failure error
	for _, version := range versions {
		var list metav1.APIResourceList
		if err := s.discovery.Get().AbsPath(root, version.Version).Do(ctx).Into(&list); err != nil {
			failure = fmt.Errorf("version %s: %w", version.Version, err)
			continue
		}
		for _, resource := range list.APIResources {
			if !isCalled(resource, want.Resource) {
				continue
			}
			if !resource.Namespaced {
				return none, fmt.Errorf("%s has no namespace, and so can refer to nothing: take it out of referrers", resource.Kind)
			}
			return schema.GroupVersionResource{Group: want.Group, Version: version.Version, Resource: resource.Name}, nil
		}
	}
	return none, failure
}

// isCalled is generous, because a referrer that is skipped costs data.
func isCalled(resource metav1.APIResource, name string) bool {
	return !strings.Contains(resource.Name, "/") && (strings.EqualFold(resource.Name, name) ||
		strings.EqualFold(resource.Kind, name) || slices.Contains(resource.ShortNames, name))
}
