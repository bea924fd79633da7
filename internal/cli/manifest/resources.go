package manifest

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/internal/kube/nodegroup"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

// mapping is what discovery would say of a kind.
type mapping struct {
	plural     string
	namespaced bool
}

// resolve gives each object its resource, and the namespace that it would have in a cluster.
func (r *reader) resolve() {
	known := r.mappings()
	for i := range r.objects {
		o := &r.objects[i]
		gvk := o.GroupVersionKind()
		m, ok := known[gvk.GroupKind()]
		if !ok {
			m = mapping{plural: guessPlural(gvk.Kind), namespaced: true}
		}
		o.Resource = gvk.GroupVersion().WithResource(m.plural)
		if !m.namespaced {
			o.SetNamespace("")
		} else if o.GetNamespace() == "" {
			o.SetNamespace(metav1.NamespaceDefault)
		}
	}
}

// mappings collects the kinds that the CRDs among the objects define, NodeGroup and the built-in ones.
func (r *reader) mappings() map[schema.GroupKind]mapping {
	groups := nodegroup.Resource()
	defined := map[schema.GroupKind]mapping{{Group: groups.Group, Kind: nodegroup.Kind}: {plural: groups.Resource}}
	for _, o := range r.objects {
		if o.GroupVersionKind().GroupKind() != (schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}) {
			continue
		}
		spec := cow.Map(o.Object, "spec")
		if plural := cow.String(spec, "names", "plural"); plural != "" {
			kind := schema.GroupKind{Group: cow.String(spec, "group"), Kind: cow.String(spec, "names", "kind")}
			defined[kind] = mapping{plural, cow.String(spec, "scope") != "Cluster"}
		}
	}
	for _, b := range r.builtins {
		defined[schema.GroupKind{Group: b.Group, Kind: b.Kind}] = mapping{b.Resource, b.Namespaced}
	}
	return defined
}

// guessPlural follows English spelling. The guess in apimachinery makes "gatewaies" of Gateway.
func guessPlural(kind string) string {
	name := strings.ToLower(kind)
	endsIn := func(suffixes ...string) bool {
		return slices.ContainsFunc(suffixes, func(s string) bool { return strings.HasSuffix(name, s) })
	}
	switch {
	case endsIn("ss", "us", "as", "x", "z", "ch", "sh"):
		return name + "es"
	case endsIn("s"):
		return name
	case endsIn("y") && !endsIn("ay", "ey", "oy", "uy"):
		return strings.TrimSuffix(name, "y") + "ies"
	default:
		return name + "s"
	}
}
