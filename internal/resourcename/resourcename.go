// Package resourcename reads resource names in a config, without a cluster.
//
// Only plural[.group] is accepted. kubectl also takes kinds, singulars and short
// names, but it can ask the cluster what they mean; here a rule with such a name
// would silently apply to nothing, so it is refused with the right spelling.
package resourcename

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	// wildcard equals filter.AnyResource.
	wildcard = "*"
	form     = "write plural[.group], such as services or endpointslices.discovery.k8s.io"
)

// ParseList reads a filter's `resources`, in which "*" stands for every resource.
func ParseList(names []string) ([]schema.GroupResource, error) {
	if len(names) == 0 {
		return nil, errors.New("resources: name at least one; " + form)
	}
	var resources []schema.GroupResource
	for i, name := range names {
		resource := schema.GroupResource{Resource: wildcard}
		if name != wildcard {
			var err error
			if resource, err = Parse(name); err != nil {
				return nil, fmt.Errorf("resources[%d]: %w", i, err)
			}
		}
		if !slices.Contains(resources, resource) {
			resources = append(resources, resource)
		}
	}
	return resources, nil
}

// Parse reads the name of one resource.
func Parse(name string) (schema.GroupResource, error) {
	meant := guess(name)
	switch {
	case strings.Contains(name, wildcard):
		return schema.GroupResource{}, fmt.Errorf("%q has a wildcard that is not supported here; %s", name, form)
	case len(validation.IsDNS1035Label(meant.Resource)) > 0,
		meant.Group != "" && len(validation.IsDNS1123Subdomain(meant.Group)) > 0:
		return schema.GroupResource{}, fmt.Errorf("%q is not the name of a resource; %s", name, form)
	case meant.Group == "" && !slices.ContainsFunc(Builtins(), func(b Builtin) bool { return b.GroupResource == meant }):
		return schema.GroupResource{}, fmt.Errorf("%q is not a resource of the core group; %s", name, form)
	case meant.String() != name:
		return schema.GroupResource{}, fmt.Errorf("%q would match nothing; write %q", name, meant.String())
	}
	return meant, nil
}

// guess finds the resource that name most likely means.
func guess(name string) schema.GroupResource {
	resource, group, _ := strings.Cut(strings.ToLower(strings.TrimSpace(name)), ".")
	group = regexp.MustCompile(`^v\d+((alpha|beta)\d+)?(\.|$)`).ReplaceAllString(group, "")
	group = strings.TrimSuffix(group, ".")

	var elsewhere []schema.GroupResource
	for _, b := range Builtins() {
		switch {
		case resource != b.Resource && resource != strings.ToLower(b.Kind) && !slices.Contains(b.short, resource) &&
			resource+"s" != b.Resource:
		case group == b.Group, strings.HasPrefix(b.Group, group+"."):
			return b.GroupResource
		case !strings.Contains(group, "."), group == "k8s.io", group == b.Group+".k8s.io", group == "core.k8s.io":
			// No custom resource can have such a group.
			elsewhere = append(elsewhere, b.GroupResource)
		}
	}
	if len(elsewhere) > 0 {
		return elsewhere[0]
	}
	return schema.GroupResource{Group: group, Resource: resource}
}
