// Package pod knows where workloads have their pod templates, and which changes to
// a pod make kubelet stop its containers.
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
	if !Is(before) {
		return nil
	}
	if after == nil {
		return []string{"hides the pod, which kills it"}
	}
	var found []string
	for _, list := range []string{"initContainers", "containers", "ephemeralContainers"} {
		for _, was := range cow.List(before.Object, "spec", list) {
			if change := changeOf(cow.String(was, "name"), cow.String(was, "image"), cow.List(after.Object, "spec", list)); change != "" {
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

// changeOf says what a new list of containers does to the one with a name and an image.
func changeOf(name, image string, now []any) string {
	change := fmt.Sprintf("removes or renames container %s, which stops it", name)
	for _, other := range now {
		switch otherImage := cow.String(other, "image"); {
		case cow.String(other, "name") != name:
		case otherImage != image:
			return fmt.Sprintf("changes the image of container %s from %q to %q, which restarts it", name, image, otherImage)
		default:
			change = ""
		}
	}
	return change
}
