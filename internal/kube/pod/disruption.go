// Package pod knows which changes to a pod make kubelet stop its containers.
package pod

import (
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

// mirrorAnnotation makes kubelet take a pod for the image of a static pod, which it does not run.
const mirrorAnnotation = "kubernetes.io/config.mirror"

// Disruptions says how replacing before with after disrupts a pod. after is nil if
// the pod is hidden. Other kinds of object give nothing.
func Disruptions(before, after *unstructured.Unstructured) []string {
	if before.GetAPIVersion() != "v1" || before.GetKind() != "Pod" {
		return nil
	}
	if after == nil {
		return []string{"hides the pod, which kills it"}
	}
	var found []string
	for _, list := range []string{"initContainers", "containers", "ephemeralContainers"} {
		now := containers(after, list)
		for _, was := range containers(before, list) {
			if change := was.changeIn(now); change != "" {
				found = append(found, change)
			}
		}
	}
	phase := cow.String(after.Object, "status", "phase")
	if phase != cow.String(before.Object, "status", "phase") && (phase == "Succeeded" || phase == "Failed") {
		found = append(found, "marks the pod as "+phase+", which stops it")
	}
	_, wasMirror := before.GetAnnotations()[mirrorAnnotation]
	if _, isMirror := after.GetAnnotations()[mirrorAnnotation]; isMirror && !wasMirror {
		found = append(found, "marks the pod as a mirror pod, which hides it from kubelet")
	}
	return found
}

type container struct{ name, image string }

func (c container) changeIn(now []container) string {
	change := fmt.Sprintf("removes or renames container %s, which stops it", c.name)
	for _, other := range now {
		switch {
		case other.name != c.name:
		case other.image != c.image:
			return fmt.Sprintf("changes the image of container %s from %q to %q, which restarts it", c.name, c.image, other.image)
		default:
			change = ""
		}
	}
	return change
}

func containers(pod *unstructured.Unstructured, list string) (found []container) {
	for _, item := range cow.List(pod.Object, "spec", list) {
		found = append(found, container{cow.String(item, "name"), cow.String(item, "image")})
	}
	return found
}
