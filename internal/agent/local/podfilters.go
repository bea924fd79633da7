package local

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	kubepod "edgeproxy.io/edgeproxy/internal/kube/pod"
	"edgeproxy.io/edgeproxy/internal/wire/canon"
	"edgeproxy.io/edgeproxy/internal/wire/settings"
	"edgeproxy.io/edgeproxy/internal/wire/watchonly"
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/containers"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/pkg/filter/launchpriority"
	"edgeproxy.io/edgeproxy/pkg/filter/sidecar"
)

// ServePod runs launch-priority and sidecar again, on the status that kubelet has
// reported. The result has their changes but the cluster's status: kubelet
// repairs the cluster's copy only if its own watch shows what is wrong with it.
func (l *Layer) ServePod(key types.NamespacedName, streamed []byte) []byte {
	r := l.reports[key]
	if r == nil {
		return streamed
	}
	listed, err := canon.Unmarshal(watchonly.Listed(streamed))
	if err != nil || cow.String(listed, "metadata", "uid") != string(r.UID) {
		return streamed
	}
	gotJSON, _ := watchonly.Got(streamed) // a failure shows in the next line
	got, err := canon.Unmarshal(gotJSON)
	if err != nil {
		return streamed
	}

	before := cow.List(got, "spec", "containers")
	after := cow.List(l.swapImages(l.order(got, r), r), "spec", "containers")
	stop := r.Stop
	if terminal(&l.pods[key].Status) {
		stop = nil
	}
	if stop == nil && reflect.DeepEqual(before, after) {
		return streamed
	}
	listed, got = cow.Set(listed, after, "spec", "containers"), cow.Set(got, after, "spec", "containers")
	if stop != nil {
		listed = patched(listed, stop)
	}
	served, err := watchonly.Join(encode(listed), encode(got))
	if err != nil {
		return streamed
	}
	return served
}

// order returns a pod with the barriers that its local status calls for.
func (l *Layer) order(pod map[string]any, r *report) map[string]any {
	bare, ok := l.orderedByProxy(pod)
	if !ok {
		return pod
	}
	ordered, _ := l.run(launchpriority.Type(), r.withStatus(bare))
	if maps.Equal(barriers(ordered), barriers(pod)) {
		return pod
	}
	return cow.Set(pod, cow.List(ordered, "spec", "containers"), "spec", "containers")
}

// orderedByProxy returns a pod without its barriers, if the proxy runs
// launch-priority on it and the agent can reproduce the result. It cannot if a
// later filter has changed what that one reads.
func (l *Layer) orderedByProxy(pod map[string]any) (bare map[string]any, ok bool) {
	held := barriers(pod)
	// An older proxy sends no settings, but its barriers give it away.
	if len(held) == 0 && !slices.Contains(l.settings.PodFilters, settings.LaunchPriority) {
		return nil, false
	}
	specs := map[int]map[string]any{}
	for _, c := range containers.Of(pod) {
		if held[c.Name] == "" {
			continue
		}
		specs[c.Index] = withList(c.Spec, "env", slices.DeleteFunc(slices.Clone(cow.List(c.Spec, "env")), func(env any) bool {
			return cow.String(env, "name") == kubepod.BarrierEnv
		}))
	}
	bare = containers.WithSpecs(pod, specs)
	again, _ := l.run(launchpriority.Type(), bare)
	return bare, maps.Equal(barriers(again), held)
}

// barriers maps each container that launch-priority holds to the one it waits for.
func barriers(pod map[string]any) map[string]string {
	held := map[string]string{}
	for _, c := range containers.Of(pod) {
		path := cow.String(c.Env(kubepod.BarrierEnv), "valueFrom", "fieldRef", "fieldPath")
		if awaited, ok := strings.CutPrefix(path, kubepod.BarrierPrefix); ok {
			held[c.Name] = awaited
		}
	}
	return held
}

// swapImages is the sidecar filter on a virtual node.
func (l *Layer) swapImages(pod map[string]any, r *report) map[string]any {
	swapped, _ := l.runSidecar(r.withStatus(pod))
	return cow.Set(pod, cow.List(swapped, "spec", "containers"), "spec", "containers")
}

// KubeletStarted has the containers of ordered pods wait for each other again.
// kubelet starts a pod from the first copy that it lists, before it has said
// whether the pod still runs. A barrier does no harm to a container that does.
func (l *Layer) KubeletStarted() (changed []types.NamespacedName) {
	for key, pod := range l.pods {
		content, err := canon.Unmarshal(pod.json)
		if err != nil || terminal(l.statusOf(key)) {
			continue
		}
		bare, ok := l.orderedByProxy(content)
		if !ok {
			continue
		}
		if atFirstStart, _ := l.run(launchpriority.Type(), cow.Delete(bare, "status")); len(barriers(atFirstStart)) == 0 {
			continue
		}
		l.updateReport(key, func(r *report) {
			r.NotStarted, r.settled = nil, 0
			notStarted := map[string]string{}
			for _, c := range containers.Of(r.withStatus(bare)) {
				if !finishedForGood(bare, c) {
					notStarted[c.Name] = cow.String(c.Status, "containerID")
				}
			}
			r.NotStarted = notStarted
		})
		changed = append(changed, key)
	}
	return changed
}

// finishedForGood leaves out the containers that a shutdown ended with 0.
func finishedForGood(pod map[string]any, c containers.Container) bool {
	policy := cow.String(pod, "spec", "restartPolicy")
	return c.Finished() && (policy == string(corev1.RestartPolicyNever) || policy == string(corev1.RestartPolicyOnFailure))
}

// noteProgress brings NotStarted and Stop up to date with a new status.
func (l *Layer) noteProgress(pod *clusterPod, r *report) {
	content, err := canon.Unmarshal(pod.json)
	if err != nil {
		return
	}
	content = (&report{Status: r.Status}).withStatus(content)
	for _, c := range containers.Of(content) {
		id := cow.String(c.Status, "containerID")
		ranAgain := id != "" && id != r.NotStarted[c.Name]
		if ranAgain || cow.Map(c.Status, "state", "running") != nil || finishedForGood(content, c) {
			delete(r.NotStarted, c.Name)
		}
	}
	if stopped, watchOnly := l.runSidecar(content); watchOnly && r.Stop == nil {
		r.Stop, _ = jsonpatch.CreateMergePatch(encode(content), encode(stopped)) // both are JSON objects
	}
}

// withStatus returns a pod with the status on which the filters are to run.
func (r *report) withStatus(pod map[string]any) map[string]any {
	if r.Status != nil {
		status, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(r.Status) // a PodStatus always converts
		pod = cow.Set(pod, status, "status")
	}
	statuses := slices.DeleteFunc(slices.Clone(cow.List(pod, "status", "containerStatuses")), func(status any) bool {
		_, waits := r.NotStarted[cow.String(status, "name")]
		return waits
	})
	if len(r.NotStarted) > 0 {
		statuses = withoutEarlierRuns(statuses)
	}
	return cow.Set(pod, statuses, "status", "containerStatuses")
}

func (l *Layer) runSidecar(pod map[string]any) (result map[string]any, watchOnly bool) {
	if !slices.Contains(l.settings.PodFilters, settings.Sidecar) {
		return pod, false
	}
	return l.run(sidecar.Type(), pod)
}

// run applies one filter as the proxy would. If that fails, the pod stays as it is.
func (l *Layer) run(kind filter.Type, pod map[string]any) (result map[string]any, watchOnly bool) {
	node := &unstructured.Unstructured{}
	node.SetName(l.node)
	node.SetLabels(l.settings.NodeLabels)
	// None of these can fail: the node has only strings, and the filters have no options.
	target, _ := cache.NewObject(node)
	f, _ := kind.Build(nil)
	chain, _ := filter.NewChain([]filter.Step{{Name: kind.Name(), Filter: f, OnError: filter.Pass}}, nil)
	outcome := chain.Run(filter.Request{
		Resource: corev1.SchemeGroupVersion.WithResource("pods"), Object: &unstructured.Unstructured{Object: pod},
		Target: filter.NewTarget(l.node, target), Explain: true,
	})
	return outcome.Object.Object, outcome.Trace[0].WatchOnly
}

func patched(object map[string]any, patch json.RawMessage) map[string]any {
	merged, _ := jsonpatch.MergePatch(encode(object), patch) // a failure shows in the next line
	if result, err := canon.Unmarshal(merged); err == nil {
		return result
	}
	return object
}

// encode takes what was decoded from JSON, and so cannot fail.
func encode(object map[string]any) []byte {
	encoding, _ := canon.Marshal(object)
	return encoding.JSON
}

// withList leaves an empty list out, as the API server does.
func withList(m map[string]any, key string, list []any) map[string]any {
	if len(list) == 0 {
		return cow.Delete(m, key)
	}
	return cow.Set(m, list, key)
}
