// Package launchpriority starts a pod's containers in order of priority.
//
// In the node's copy, a container that must wait carries an environment variable
// that kubelet cannot resolve, so kubelet does not create it. Running containers
// are safe from this: kubelet replaces one only when its name or image changes.
package launchpriority

import (
	"errors"
	"fmt"
	"math/big"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	kubepod "edgeproxy.io/edgeproxy/internal/kube/pod"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/containers"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

const (
	orderAnnotation = "apps.kruise.io/container-launch-priority"
	ordered         = "Ordered"
	priorityEnv     = "KRUISE_CONTAINER_PRIORITY"

	// maxPriorityLength bounds the cost of parsing, which is quadratic.
	maxPriorityLength = 100
)

// Type returns the filter type "launch-priority", which has no options.
func Type() filter.Type {
	return filter.NewType("launch-priority", nil, func(struct{}) (filter.Filter, error) { return launchPriority{}, nil })
}

type launchPriority struct{}

func (launchPriority) Spec() filter.Spec {
	return filter.Spec{Resources: []schema.GroupResource{{Resource: "pods"}}}
}

func (launchPriority) Apply(pod *unstructured.Unstructured, r *filter.Reader) (filter.Result, error) {
	all := containers.Of(pod.Object)
	managedByKruise := slices.ContainsFunc(all, func(c containers.Container) bool { return c.Env(kubepod.BarrierEnv) != nil })
	if len(all) < 2 || managedByKruise {
		return filter.Keep(), nil
	}
	priorities, ok := prioritiesOf(pod, all, r)
	if !ok {
		return filter.Keep(), nil
	}

	// Whoever waits at all waits for the highest container that is not up yet.
	awaited := -1
	for i, c := range all {
		if !isUp(c) && (awaited < 0 || priorities[i].Cmp(priorities[awaited]) > 0) {
			awaited = i
		}
	}
	if awaited < 0 {
		return filter.Keep(), nil
	}
	held := map[int]map[string]any{}
	for i, c := range all {
		if priorities[i].Cmp(priorities[awaited]) < 0 && !everStarted(c.Status) {
			held[c.Index] = cow.Append(c.Spec, "env", barrier(all[awaited].Name))
		}
	}
	if len(held) == 0 {
		return filter.Keep(), nil
	}
	return filter.Replace(cow.Object(containers.WithSpecs(pod.Object, held))), nil
}

// prioritiesOf returns each container's priority, or warns and reports false.
func prioritiesOf(pod *unstructured.Unstructured, all []containers.Container, r *filter.Reader) ([]*big.Int, bool) {
	order := cow.String(pod.Object, "metadata", "annotations", orderAnnotation)
	if order != "" && order != ordered {
		r.Warn("UnknownLaunchOrder", fmt.Sprintf("the annotation %s is ignored, because its value is %q; use %s", orderAnnotation, order, ordered))
	}
	priorities, valid := make([]*big.Int, len(all)), true
	for i, c := range all {
		if order == ordered {
			priorities[i] = big.NewInt(int64(-i))
			continue
		}
		var err error
		if priorities[i], err = parsePriority(c.Env(priorityEnv)); err != nil {
			r.Warn("InvalidLaunchPriority", fmt.Sprintf("the containers start in no particular order, because %s of container %s %v", priorityEnv, c.Name, err))
			valid = false
		}
	}
	return priorities, valid
}

func parsePriority(env map[string]any) (*big.Int, error) {
	if env == nil {
		return new(big.Int), nil
	}
	if env["valueFrom"] != nil {
		return nil, errors.New(`comes from valueFrom; give it a literal integer, such as "1"`)
	}
	value := cow.String(env, "value")
	if len(value) > maxPriorityLength {
		return nil, fmt.Errorf("is longer than %d characters; use a smaller integer", maxPriorityLength)
	}
	priority, ok := new(big.Int).SetString(value, 10)
	if !ok {
		return nil, fmt.Errorf(`is %q, which is not an integer; use a string such as "1"`, value)
	}
	return priority, nil
}

// isUp reports whether a container lets those below it start: it is Ready, or has
// finished. Under the restart policy Always, kubelet moves a finished run to
// lastState while the container waits to restart, and while it runs again.
func isUp(c containers.Container) bool {
	if c.Status["ready"] == true {
		return true
	}
	if _, ended := c.Ended(); ended {
		return c.Finished()
	}
	c.Status = map[string]any{"state": c.Status["lastState"]}
	code, _ := c.Ended()
	return code == 0 && c.Finished()
}

func everStarted(status map[string]any) bool {
	restarts, _ := cow.Int(status, "restartCount")
	if restarts > 0 || status["started"] == true || status["ready"] == true || cow.String(status, "containerID") != "" {
		return true
	}
	return slices.ContainsFunc([]string{"state", "lastState"}, func(state string) bool {
		return cow.Map(status, state, "running") != nil || cow.Map(status, state, "terminated") != nil
	})
}

// barrier is a variable that kubelet fails to resolve. It quotes the field path
// in the container's status, where kubectl describe shows it.
func barrier(awaited string) map[string]any {
	return map[string]any{
		"name": kubepod.BarrierEnv,
		"valueFrom": map[string]any{
			"fieldRef": map[string]any{"apiVersion": "v1", "fieldPath": kubepod.BarrierPrefix + awaited},
		},
	}
}
