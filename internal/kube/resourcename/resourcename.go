// Package resourcename reads resource names in a config, without a cluster.
//
// A built-in resource may be spelt in any way that kubectl takes. Only a cluster
// knows the other names of a custom resource, so that needs its plural.group.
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

// CoversPods reports whether a list from ParseList includes pods.
func CoversPods(resources []schema.GroupResource) bool {
	return slices.Contains(resources, schema.GroupResource{Resource: wildcard}) || slices.Contains(resources, schema.GroupResource{Resource: "pods"})
}

// Parse reads the name of one resource.
func Parse(name string) (schema.GroupResource, error) {
	meant, builtin := guess(name)
	switch {
	case builtin:
	case strings.Contains(name, wildcard):
		return schema.GroupResource{}, fmt.Errorf("%q has a wildcard that is not supported here; %s", name, form)
	case len(validation.IsDNS1035Label(meant.Resource)) > 0,
		meant.Group != "" && len(validation.IsDNS1123Subdomain(meant.Group)) > 0:
		return schema.GroupResource{}, fmt.Errorf("%q is not the name of a resource; %s", name, form)
	case meant.Group == "" && !slices.ContainsFunc(Builtins(), func(b Builtin) bool { return b.GroupResource == meant }):
		return schema.GroupResource{}, fmt.Errorf("%q is not a built-in resource; check its spelling, or write a custom one as plural.group", name)
	case meant.String() != name:
		return schema.GroupResource{}, fmt.Errorf("%q would match nothing; write %q", name, meant.String())
	}
	return meant, nil
}

// guess finds the resource that name most likely means. builtin says that name
// is surely a spelling of that built-in resource.
func guess(name string) (meant schema.GroupResource, builtin bool) {
	resource, group, _ := strings.Cut(strings.ToLower(strings.TrimSpace(name)), ".")
	group = regexp.MustCompile(`^v\d+((alpha|beta)\d+)?(\.|$)`).ReplaceAllString(group, "")
	group = strings.TrimSuffix(group, ".")

	var elsewhere []schema.GroupResource
	for _, b := range Builtins() {
		switch {
		case resource != b.Resource && resource != strings.ToLower(b.Kind) && !slices.Contains(b.short, resource) &&
			resource+"s" != b.Resource:
		case group == "", group == b.Group, strings.HasPrefix(b.Group, group+"."):
			return b.GroupResource, true
		case !strings.Contains(group, "."), group == "k8s.io", group == b.Group+".k8s.io", group == "core.k8s.io":
			// No custom resource can have such a group.
			elsewhere = append(elsewhere, b.GroupResource)
		}
	}
	if len(elsewhere) > 0 {
		return elsewhere[0], false
	}
	return schema.GroupResource{Group: group, Resource: resource}, false
}
