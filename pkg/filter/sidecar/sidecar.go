// Package sidecar lets a Job's pod finish when only its sidecars still run.
//
// An ordinary node is told that the pod has reached a terminal phase, which
// makes kubelet stop what is left and report that phase. On a virtual node the
// sidecars get an image that exits.
package sidecar

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/containers"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

const (
	sidecarEnv    = "KRUISE_TERMINATE_SIDECAR_WHEN_JOB_EXIT"
	imageEnv      = "KRUISE_TERMINATE_SIDECAR_WHEN_JOB_EXIT_WITH_IMAGE"
	ignoreExitEnv = "KRUISE_TERMINATE_SIDECAR_IGNORE_EXIT_CODE"

	nodeTypeLabel = "type"
	virtualNode   = "virtual-kubelet"

	// stopAnnotation wakes kubelet, which overlooks a change of status alone.
	stopAnnotation = "edgeproxy.io/stop-sidecars"

	pending, succeeded, failed = "Pending", "Succeeded", "Failed"

	// The exit codes of a process that SIGKILL or SIGTERM ended.
	killed, terminated = 137, 143
)

// Type returns the filter type "sidecar", which has no options.
func Type() filter.Type {
	return filter.NewType("sidecar", nil, func(struct{}) (filter.Filter, error) { return sidecar{}, nil })
}

type sidecar struct{}

func (sidecar) Spec() filter.Spec {
	return filter.Spec{Resources: []schema.GroupResource{{Resource: "pods"}}, NodeLabels: []string{nodeTypeLabel}}
}

func (sidecar) Apply(pod *unstructured.Unstructured, r *filter.Reader) (filter.Result, error) {
	if policy := cow.String(pod.Object, "spec", "restartPolicy"); policy != "Never" && policy != "OnFailure" {
		return filter.Keep(), nil
	}
	var mains, sidecars []containers.Container
	for _, c := range containers.Of(pod.Object) {
		warnOfValueFrom(c, r)
		if isSidecar(c) {
			sidecars = append(sidecars, c)
		} else {
			mains = append(mains, c)
		}
	}
	working := slices.ContainsFunc(mains, func(c containers.Container) bool { return !c.Finished() })
	if working || len(mains) == 0 || len(sidecars) == 0 {
		return filter.Keep(), nil
	}
	if nodeType, _ := r.Node().Label(nodeTypeLabel); nodeType == virtualNode {
		return swapImages(pod, sidecars), nil
	}
	return stop(pod, mains, sidecars), nil
}

func isSidecar(c containers.Container) bool { return isTrue(c, sidecarEnv) || exitImage(c) != "" }

func isTrue(c containers.Container, env string) bool {
	return strings.EqualFold(cow.String(c.Env(env), "value"), "true")
}

func exitImage(c containers.Container) string { return cow.String(c.Env(imageEnv), "value") }

func warnOfValueFrom(c containers.Container, r *filter.Reader) {
	for _, env := range []string{sidecarEnv, imageEnv, ignoreExitEnv} {
		if c.Env(env)["valueFrom"] != nil {
			r.Warn("InvalidSidecarMarker", fmt.Sprintf("%s of container %s is ignored, because it comes from valueFrom; give it a literal value", env, c.Name))
		}
	}
}

// swapImages looks at neither the phase nor the sidecars' states, because
// undoing a swap would restart the sidecar.
func swapImages(pod *unstructured.Unstructured, sidecars []containers.Container) filter.Result {
	swapped := map[int]map[string]any{}
	for _, c := range sidecars {
		if image := exitImage(c); image != "" && image != cow.String(c.Spec, "image") {
			swapped[c.Index] = cow.Set(c.Spec, image, "image")
		}
	}
	if len(swapped) == 0 {
		return filter.Keep()
	}
	return filter.Replace(cow.Object(containers.WithSpecs(pod.Object, swapped)))
}

func stop(pod *unstructured.Unstructured, mains, sidecars []containers.Container) filter.Result {
	switch cow.String(pod.Object, "status", "phase") {
	case "", pending, succeeded, failed:
		return filter.Keep()
	}
	lingering := slices.ContainsFunc(sidecars, func(c containers.Container) bool {
		_, ended := c.Ended()
		return !ended
	})
	if !lingering || cow.Get(pod.Object, "metadata", "deletionTimestamp") != nil {
		return filter.Keep()
	}
	phase := finalPhase(mains, sidecars)
	content := cow.Set(pod.Object, phase, "status", "phase")
	content = cow.Set(content, phase, "metadata", "annotations", stopAnnotation)
	// kubelet gets the pod and patches only the difference. If the get had the new
	// phase, the cluster would never learn of it.
	return filter.Replace(cow.Object(content)).WatchOnly()
}

// finalPhase must give the same answer while the sidecars stop one by one.
func finalPhase(mains, sidecars []containers.Container) string {
	var workEnded time.Time
	for _, c := range mains {
		if code, _ := c.Ended(); code != 0 {
			return failed
		}
		if at := finishedAt(c); at.After(workEnded) {
			workEnded = at
		}
	}
	for _, c := range sidecars {
		if !isTrue(c, ignoreExitEnv) && failedByItself(c, workEnded) {
			return failed
		}
	}
	return succeeded
}

func failedByItself(c containers.Container, workEnded time.Time) bool {
	code, _ := c.Ended()
	if code == 0 || !c.Finished() {
		return false
	}
	at := finishedAt(c)
	if at.IsZero() || workEnded.IsZero() {
		return code != killed && code != terminated
	}
	// Times are whole seconds, and the stop can come within the same one.
	return at.Before(workEnded)
}

// finishedAt is zero if the time is unknown.
func finishedAt(c containers.Container) time.Time {
	at, _ := time.Parse(time.RFC3339, cow.String(c.Status, "state", "terminated", "finishedAt"))
	return at
}
