package launchpriority

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	kubepod "edgeproxy.io/edgeproxy/internal/kube/pod"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/containers"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/pkg/filter/nearmiss"
)

// Advise implements filter.Adviser.
func (launchPriority) Advise(obj *unstructured.Unstructured, _ *filter.Reader) []filter.Advice {
	advice := filter.Mistakes(nearmiss.Find(obj,
		nearmiss.Key{Kind: "Pod", Field: nearmiss.Annotation, Name: orderAnnotation},
		nearmiss.Key{Kind: "Pod", Field: nearmiss.Variable, Name: priorityEnv},
		nearmiss.Key{Kind: "Pod", Field: nearmiss.Variable, Name: kubepod.BarrierEnv},
	)...)
	if pod := kubepod.Of(obj); pod != nil {
		if why := whyUnordered(pod); why != "" {
			advice = append(advice, filter.Mistakes(why)...)
		}
	}
	return advice
}

// whyUnordered says why a pod that asks for an order does not get it, or returns
// "". Apply warns of values that are not valid.
func whyUnordered(pod *unstructured.Unstructured) string {
	all := containers.Of(pod.Object)
	anyHas := func(env string) bool {
		return slices.ContainsFunc(all, func(c containers.Container) bool { return c.Env(env) != nil })
	}
	annotation := cow.Get(pod.Object, "metadata", "annotations", orderAnnotation)
	order := cow.String(annotation)
	switch {
	case annotation == nil && !anyHas(priorityEnv):
		return ""
	case kubepod.IsMirror(pod):
		return "kubelet runs a static pod from its file, so its containers start in no particular order"
	case len(all) < 2:
		return "there is nothing to order, as the pod has only one regular container; kubelet starts init containers in order itself"
	case anyHas(kubepod.BarrierEnv):
		return fmt.Sprintf("the pod is left to OpenKruise, as a container has the variable %s", kubepod.BarrierEnv)
	case annotation != nil && order == "":
		return fmt.Sprintf("the annotation %s is ignored, because it has no text; use %s", orderAnnotation, ordered)
	case order == ordered && anyHas(priorityEnv):
		return fmt.Sprintf("%s is ignored, because the annotation %s starts the containers in the order of the list", priorityEnv, orderAnnotation)
	case annotation == nil && allEqual(all):
		return fmt.Sprintf("the containers start together, because %s is the same for all; without it a container has 0", priorityEnv)
	default:
		return ""
	}
}

// allEqual reports whether all priorities are valid and the same.
func allEqual(all []containers.Container) bool {
	first, err := parsePriority(all[0].Env(priorityEnv))
	return err == nil && !slices.ContainsFunc(all, func(c containers.Container) bool {
		priority, err := parsePriority(c.Env(priorityEnv))
		return err != nil || priority.Cmp(first) != 0
	})
}
