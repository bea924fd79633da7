// Command custom-filter is edgeproxy with one more filter, which keeps the
// Services of a tenant's namespaces from the nodes of other tenants, and removes
// their external IPs, with which a tenant could capture any address's traffic.
package main

import (
	"errors"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/cmd/edgeproxy/app"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

func main() { app.Main(tenantType()) }

var namespaces = schema.GroupVersionResource{Version: "v1", Resource: "namespaces"}

// tenant is both the filter and its options in the config.
type tenant struct {
	Label string `json:"label" doc:"The label that names the tenant of a namespace or a node."`
}

func tenantType() filter.Type {
	defaults := func() tenant { return tenant{Label: "example.com/tenant"} }
	return filter.NewType("tenant", defaults, func(t tenant) (filter.Filter, error) {
		if t.Label == "" {
			return nil, errors.New("label: it is empty; name a label")
		}
		return t, nil
	})
}

func (t tenant) Spec() filter.Spec {
	return filter.Spec{
		Resources:  []schema.GroupResource{{Resource: "services"}},
		Reads:      []schema.GroupVersionResource{namespaces},
		NodeLabels: []string{t.Label},
	}
}

func (t tenant) Apply(obj *unstructured.Unstructured, r *filter.Reader) (filter.Result, error) {
	owner, owned := r.Object(namespaces, "", obj.GetNamespace()).Label(t.Label)
	if !owned {
		return filter.Keep(), nil // The node was not read, so all nodes share this result.
	}
	if mine, _ := r.Node().Label(t.Label); mine != owner {
		return filter.Hide(), nil
	}
	if len(cow.List(obj.Object, "spec", "externalIPs")) == 0 {
		return filter.Keep(), nil
	}
	spec := cow.Delete(cow.Map(obj.Object, "spec"), "externalIPs")
	return filter.Replace(cow.Object(cow.Set(obj.Object, spec, "spec"))), nil
}
