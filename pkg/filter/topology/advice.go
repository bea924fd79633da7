package topology

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/pkg/filter/nearmiss"
)

// Advise implements filter.Adviser.
func (t *topology) Advise(obj *unstructured.Unstructured, r *filter.Reader) []filter.Advice {
	switch r.Resource().GroupResource() {
	case filter.Nodes().GroupResource():
		return t.adviseOnNode(obj, r)
	case services().GroupResource():
		return append(misplacedAnnotations(obj), t.adviseOnService(obj, r)...)
	case endpointSlices().GroupResource():
		if service := cow.String(obj.Object, "metadata", "labels", serviceNameLabel); service != "" {
			return t.adviseOnEndpoints(obj, sliceKind{}, service, r)
		}
		return append(misplacedAnnotations(obj), adviseOnUnlabelledSlice(obj, r)...)
	case schema.GroupResource{Resource: "endpoints"}:
		return t.adviseOnEndpoints(obj, endpointsKind{}, obj.GetName(), r)
	default:
		return misplacedAnnotations(obj)
	}
}

func misplacedAnnotations(obj *unstructured.Unstructured) []filter.Advice {
	return filter.Mistakes(nearmiss.Find(obj,
		nearmiss.Key{Kind: "Service", Field: nearmiss.Annotation, Name: groupAnnotation},
		nearmiss.Key{Kind: "Service", Field: nearmiss.Annotation, Name: keysAnnotation},
		nearmiss.Key{Kind: "Service", Field: nearmiss.Annotation, Name: fallbackAnnotation},
	)...)
}

func (t *topology) adviseOnNode(node *unstructured.Unstructured, r *filter.Reader) []filter.Advice {
	found := nearmiss.Find(node,
		nearmiss.Key{Kind: "Node", Field: nearmiss.Label, Name: t.GroupLabel}, nearmiss.Key{Kind: "Node", Field: nearmiss.Label, Name: poolLabel})
	for _, label := range []string{t.GroupLabel, poolLabel} {
		own, _ := r.Node().Label(label)
		if value := cow.String(node.Object, "metadata", "labels", label); nearmiss.LooksSame(value, own) {
			found = append(found, fmt.Sprintf("its label %s is %q and that of %s is %q, so they are in different groups", label, value, r.Node().Name(), own))
		}
	}
	return filter.Mistakes(found...)
}

// scopeOf returns a Service's scope for the target node, and whether it has one.
func (t *topology) scopeOf(namespace, service string, r *filter.Reader) (*scope, bool) {
	s := &scope{r: r, serviceName: service, service: r.Object(services(), namespace, service)}
	return s, s.followService(t.options)
}

func (t *topology) adviseOnService(service *unstructured.Unstructured, r *filter.Reader) (advice []filter.Advice) {
	annotations := cow.Map(service.Object, "metadata", "annotations")
	_, scoped := t.scopeOf(service.GetNamespace(), service.GetName(), r)
	hasSlices := len(r.ListLabelled(endpointSlices(), service.GetNamespace(), serviceNameLabel, service.GetName())) > 0
	if !hasSlices { // otherwise Apply warns of these on the slices
		for _, a := range []struct {
			key      string
			accepted []string
		}{{groupAnnotation, []string{groupValue}}, {keysAnnotation, []string{poolValue, zoneValue, hostValue}}, {fallbackAnnotation, []string{fallbackValue}}} {
			if value, ok := annotations[a.key].(string); ok && !slices.Contains(a.accepted, value) {
				advice = append(advice, filter.Mistakes(fmt.Sprintf("the annotation %s is ignored, because its value is %q; use one of %q", a.key, value, a.accepted))...)
			}
		}
	}
	if !scoped && annotations[fallbackAnnotation] != nil {
		advice = append(advice, filter.Mistakes(fmt.Sprintf("the annotation %s is ignored, because the Service is not scoped; add %s: %s", fallbackAnnotation, groupAnnotation, groupValue))...)
	}
	if scoped && !hasSlices {
		advice = append(advice, filter.Advice{Message: fmt.Sprintf(
			"the filter scopes a Service's endpoints, not the Service, and no EndpointSlice in namespace %s has the label %s=%s",
			service.GetNamespace(), serviceNameLabel, service.GetName())})
	}

	lacks := func(label string) bool {
		_, ok := r.Node().Label(label)
		return !ok && r.Node().Exists()
	}
	keys := cow.String(annotations, keysAnnotation)
	if cow.String(annotations, groupAnnotation) == groupValue && lacks(t.GroupLabel) {
		advice = append(advice, filter.Advice{Message: fmt.Sprintf("the Service is scoped by the node label %s, which %s lacks", t.GroupLabel, r.Node().Name())})
	}
	if (keys == poolValue || keys == zoneValue) && lacks(poolLabel) {
		advice = append(advice, filter.Advice{Message: fmt.Sprintf("the Service is scoped by the node label %s, which %s lacks", poolLabel, r.Node().Name())})
	}
	return advice
}

func adviseOnUnlabelledSlice(slice *unstructured.Unstructured, r *filter.Reader) []filter.Advice {
	if found := nearmiss.Find(slice, nearmiss.Key{Kind: "EndpointSlice", Field: nearmiss.Label, Name: serviceNameLabel}); len(found) > 0 {
		return filter.Mistakes(found...)
	}
	// A slice is usually named after its Service, with or without a suffix.
	name := slice.GetName()
	for end := len(name); end > 0; end-- {
		if (end == len(name) || name[end] == '-') && r.Object(services(), slice.GetNamespace(), name[:end]).Exists() {
			return filter.Mistakes(fmt.Sprintf("the slice belongs to no Service, so it is not scoped; add the label %s=%s", serviceNameLabel, name[:end]))
		}
	}
	return nil
}

func (t *topology) adviseOnEndpoints(obj *unstructured.Unstructured, k kind, service string, r *filter.Reader) []filter.Advice {
	s, scoped := t.scopeOf(obj.GetNamespace(), service, r)
	var total int
	var nameless, strangers []string
	k.narrow(obj.Object, func(endpoints []any) []any {
		for _, endpoint := range endpoints {
			total++
			if b := backendOf(endpoint); b.node == "" {
				nameless = append(nameless, b.address)
			} else if b.node != r.Node().Name() && !r.Object(filter.Nodes(), "", b.node).Exists() {
				strangers = append(strangers, b.node)
			}
		}
		return endpoints
	})

	var advice []filter.Advice
	if !scoped {
		advice = misplacedAnnotations(obj)
	}
	if total > 0 && !s.service.Exists() {
		effect := "it is delivered without endpoints"
		if t.MissingService == missingPass {
			effect = "it is not scoped"
		}
		advice = append(advice, filter.Advice{Message: fmt.Sprintf("there is no Service %s/%s, so %s", obj.GetNamespace(), service, effect)})
	}
	if scoped && len(nameless) > 0 {
		advice = append(advice, filter.Advice{Message: fmt.Sprintf("an endpoint without a nodeName, such as %s, is in no node's scope", nameless[0])})
	}
	if scoped && !s.alone && len(strangers) > 0 {
		advice = append(advice, filter.Advice{Message: fmt.Sprintf("there is no Node named %s, so its endpoints are in no group", strangers[0])})
	}
	return advice
}
