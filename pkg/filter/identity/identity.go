// Package identity gives pods the cloud identities that are bound to them, by
// workload identity federation, and shows each node only its own assignments.
package identity

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/internal/kube/podidentity"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

// Type returns the filter type "identity".
func Type() filter.Type {
	return filter.NewType("identity", defaults, func(o options) (filter.Filter, error) {
		if err := o.check(); err != nil {
			return nil, err
		}
		return &identity{o}, nil
	})
}

type identity struct{ options }

func (*identity) Spec() filter.Spec {
	return filter.Spec{
		Resources: []schema.GroupResource{
			{Resource: "pods"}, podidentity.Assignments().GroupResource(), podidentity.Identities().GroupResource(),
		},
		Reads: []schema.GroupVersionResource{podidentity.Bindings(), podidentity.Identities(), podidentity.Exceptions()},
	}
}

func (f *identity) Apply(obj *unstructured.Unstructured, r *filter.Reader) (filter.Result, error) {
	switch r.Resource().Resource {
	case "pods":
		return f.pod(obj, r), nil
	case podidentity.Assignments().Resource:
		owner := cow.String(obj.Object, "spec", "nodename")
		if name, ok := r.Node().Among(owner); !ok || name != owner {
			return filter.Hide(), nil
		}
	}
	if content, changed := withoutPasswords(obj.Object); changed {
		return filter.Replace(cow.Object(cow.Map(content))), nil
	}
	return filter.Keep(), nil
}

// source reads the cluster through the filter's Reader, so that a pod is filtered
// again when its bindings change.
type source struct{ r *filter.Reader }

func (s source) Bindings(namespace, _ string) []*unstructured.Unstructured {
	return s.r.List(podidentity.Bindings(), namespace)
}

func (s source) Exceptions(namespace string) []*unstructured.Unstructured {
	return s.r.List(podidentity.Exceptions(), namespace)
}

func (s source) Identity(namespace, name string) *unstructured.Unstructured {
	return s.r.Object(podidentity.Identities(), namespace, name).Get()
}
