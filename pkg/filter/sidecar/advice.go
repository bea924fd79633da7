package sidecar

import (
	"cmp"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/containers"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/pkg/filter/nearmiss"
)

// Advise implements filter.Adviser.
func (sidecar) Advise(obj *unstructured.Unstructured, r *filter.Reader) []filter.Advice {
	advice := filter.Mistakes(nearmiss.Find(obj,
		nearmiss.Key{Kind: "Pod", Field: nearmiss.Variable, Name: sidecarEnv},
		nearmiss.Key{Kind: "Pod", Field: nearmiss.Variable, Name: imageEnv},
		nearmiss.Key{Kind: "Pod", Field: nearmiss.Variable, Name: ignoreExitEnv},
	)...)
	pod := nearmiss.PodOf(obj)
	if pod == nil {
		return advice
	}
	for _, c := range containers.Of(pod.Object) {
		advice = append(advice, filter.Mistakes(unreadMarkers(c)...)...)
	}
	return append(advice, whyNotStopped(pod, r)...)
}

// unreadMarkers describes the variables that have the right name and no effect.
// Apply warns of those that come from valueFrom.
func unreadMarkers(c containers.Container) (found []string) {
	literal := func(env string) bool { return c.Env(env) != nil && c.Env(env)["valueFrom"] == nil }
	for _, env := range []string{sidecarEnv, ignoreExitEnv} {
		value := c.Env(env)["value"]
		if !literal(env) || isTrue(c, env) || strings.EqualFold(cow.String(value), "false") {
			continue
		}
		if value == nil {
			value = ""
		}
		found = append(found, fmt.Sprintf(`%s of container %s is ignored, because its value is %#v; use "true", in quotes`, env, c.Name, value))
	}
	if literal(imageEnv) && exitImage(c) == "" {
		found = append(found, fmt.Sprintf("%s of container %s is ignored, because it names no image", imageEnv, c.Name))
	}
	if isTrue(c, ignoreExitEnv) && !isSidecar(c) {
		found = append(found, fmt.Sprintf("%s of container %s is ignored, because that is no sidecar; also set %s", ignoreExitEnv, c.Name, sidecarEnv))
	}
	return found
}

// whyNotStopped says what keeps the filter from stopping a pod's sidecars, if it has any.
func whyNotStopped(pod *unstructured.Unstructured, r *filter.Reader) []filter.Advice {
	all := containers.Of(pod.Object)
	var sidecars, imageless, working []string
	fromReference := false
	for _, c := range all {
		fromReference = fromReference || c.Env(sidecarEnv)["valueFrom"] != nil || c.Env(imageEnv)["valueFrom"] != nil
		switch {
		case isSidecar(c):
			sidecars = append(sidecars, c.Name)
			if exitImage(c) == "" {
				imageless = append(imageless, c.Name)
			}
		case !c.Finished():
			working = append(working, c.Name)
		}
	}
	policy := cmp.Or(cow.String(pod.Object, "spec", "restartPolicy"), "Always")
	phase := cow.String(pod.Object, "status", "phase")
	nodeType, _ := r.Node().Label(nodeTypeLabel)
	switch {
	case policy != "Never" && policy != "OnFailure" && (len(sidecars) > 0 || fromReference):
		return filter.Mistakes(fmt.Sprintf("no sidecar is ever stopped, because the pod's restartPolicy is %q; use Never or OnFailure", policy))
	case len(sidecars) == 0:
		return nil
	case len(sidecars) == len(all):
		return filter.Mistakes("no sidecar is ever stopped, because every container is marked as one; the pod needs a main container")
	case nodeType == virtualNode && len(imageless) > 0:
		return filter.Mistakes(fmt.Sprintf("on a virtual node, container %s is not stopped without %s", imageless[0], imageEnv))
	case len(working) > 0:
		return []filter.Advice{{Message: fmt.Sprintf("the sidecars (%s) are stopped once the pod's status shows that the main containers (%s) have finished",
			strings.Join(sidecars, ", "), strings.Join(working, ", "))}}
	case nodeType != virtualNode && (phase == "" || phase == pending):
		return []filter.Advice{{Message: "the sidecars are stopped only once the pod's status.phase is Running"}}
	default:
		return nil
	}
}
