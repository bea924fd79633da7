// Package containers reads the regular containers of an unstructured pod together
// with their statuses. Whatever is malformed reads as absent.
package containers

import (
	"cmp"
	"slices"

	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

// Container is an entry of spec.containers.
type Container struct {
	Name string
	// Index is its place in spec.containers.
	Index int
	// Spec and Status are shared with the pod, so edit them with package cow.
	// Status is nil until kubelet has reported one.
	Spec, Status map[string]any

	restartPolicy string // the container's own, or else the pod's
}

// Of returns a pod's regular containers, in order.
func Of(pod map[string]any) []Container {
	specs, statuses := cow.List(pod, "spec", "containers"), cow.List(pod, "status", "containerStatuses")
	containers := make([]Container, 0, len(specs))
	for i, spec := range specs {
		c := Container{Name: cow.String(spec, "name"), Index: i, Spec: cow.Map(spec)}
		if c.Name == "" {
			continue
		}
		c.restartPolicy = cmp.Or(cow.String(spec, "restartPolicy"), cow.String(pod, "spec", "restartPolicy"))
		// kubelet sorts statuses by name, not as the spec has them.
		c.Status = lastNamed(statuses, c.Name)
		containers = append(containers, c)
	}
	return containers
}

// lastNamed returns the last item of a list that has a name, or nil.
func lastNamed(list []any, name string) map[string]any {
	for _, item := range slices.Backward(list) {
		if cow.String(item, "name") == name {
			return cow.Map(item)
		}
	}
	return nil
}

// Env returns the entry that decides an environment variable, or nil.
func (c Container) Env(name string) map[string]any { return lastNamed(cow.List(c.Spec, "env"), name) }

// Ended returns the container's exit code, if its present state is terminated.
func (c Container) Ended() (exitCode int64, ended bool) {
	terminated := cow.Map(c.Status, "state", "terminated")
	exitCode, _ = cow.Int(terminated, "exitCode")
	return exitCode, terminated != nil
}

// Finished reports whether the container has done its work: it has ended with 0,
// or has failed and will not be tried again.
func (c Container) Finished() bool {
	code, ended := c.Ended()
	return ended && !c.restartedByRule(code) && (code == 0 || c.restartPolicy == "Never")
}

// restartedByRule applies restartPolicyRules, every action of which restarts.
func (c Container) restartedByRule(exitCode int64) bool {
	return slices.ContainsFunc(cow.List(c.Spec, "restartPolicyRules"), func(rule any) bool {
		listed := slices.ContainsFunc(cow.List(rule, "exitCodes", "values"), func(value any) bool {
			code, ok := cow.Int(value)
			return ok && code == exitCode
		})
		operator := cow.String(rule, "exitCodes", "operator")
		return operator == "In" && listed || operator == "NotIn" && !listed
	})
}

// WithSpecs returns a pod in which some regular containers, given by their
// Index, have new specs.
func WithSpecs(pod map[string]any, specs map[int]map[string]any) map[string]any {
	containers := slices.Clone(cow.List(pod, "spec", "containers"))
	for i, spec := range specs {
		containers[i] = spec
	}
	return cow.Set(pod, containers, "spec", "containers")
}
