package fault

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"edgeproxy.io/edgeproxy/test/fault/check"
)

// This file stands in for the endpoint controllers and the node lifecycle
// controller. The real ones take a minute to notice a node, and put no counter
// into what they write.

const (
	maxEndpointLag = 800 * time.Millisecond
	// gracePeriod is how long a node's reports may fail before the verdict.
	gracePeriod = 1500 * time.Millisecond
)

// controlEndpoints writes endpoints from the pods as they were a moment ago.
func (w *workload) controlEndpoints(ctx context.Context, random *rand.Rand) {
	for {
		pods := w.storedPods()
		if !pause(ctx, time.Duration(random.Int64N(int64(maxEndpointLag)))) {
			return
		}
		if pods != nil {
			// The history has the outcome, which must be known by the quiet point.
			_ = w.writeEndpoints(context.WithoutCancel(ctx), pods)
		}
	}
}

func (w *workload) writeEndpoints(ctx context.Context, pods []*corev1.Pod) error {
	outdated, err := w.outdatedEndpoints(ctx, pods)
	for _, key := range outdated {
		err = errors.Join(err, w.putWith(ctx, key, check.State{Exists: true, App: key.Name}, func(u *unstructured.Unstructured) {
			setBackends(u, key.Resource, podsOf(key.Name, pods))
		}))
	}
	return err
}

// outdatedEndpoints returns the objects that are not what the pods call for.
func (w *workload) outdatedEndpoints(ctx context.Context, pods []*corev1.Pod) (outdated []check.Key, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	for _, app := range apps() {
		var want []check.Backend
		for _, pod := range podsOf(app, pods) {
			want = append(want, check.Backend{Pod: pod.Name, Node: pod.Spec.NodeName, Address: pod.Status.PodIP, Ready: statusOf(pod).Ready})
		}
		for _, resource := range endpointResources() {
			u, err := clientFor(w.cluster.Clients, resource).Get(ctx, app, metav1.GetOptions{})
			if err != nil && !apierrors.IsNotFound(err) {
				return nil, err
			}
			if err != nil || !slices.Equal(backendsOf(u), want) {
				outdated = append(outdated, check.Key{Resource: resource, Name: app})
			}
		}
	}
	return outdated, nil
}

// podsOf returns a Service's pods, by name.
func podsOf(app string, pods []*corev1.Pod) []*corev1.Pod {
	pods = slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return pod.Labels[appLabel] != app })
	slices.SortFunc(pods, func(a, b *corev1.Pod) int { return cmp.Compare(a.Name, b.Name) })
	return pods
}

// controlNodes passes the verdict on the pods of each node that has gone silent:
// Ready becomes False, with no reason, and all else stays.
func (w *workload) controlNodes(ctx context.Context) {
	for pause(ctx, 250*time.Millisecond) {
		for _, pod := range w.storedPods() {
			if !statusOf(pod).Ready || w.kubeletOf(pod.Spec.NodeName).silentFor() < gracePeriod {
				continue
			}
			pod = pod.DeepCopy()
			for i, condition := range pod.Status.Conditions {
				if condition.Type == corev1.PodReady {
					pod.Status.Conditions[i].Status = corev1.ConditionFalse
				}
			}
			ctx, cancel := context.WithTimeout(ctx, requestTimeout)
			_, _ = w.cluster.Client.CoreV1().Pods(namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{}) // the next pass tries again
			cancel()
		}
	}
}

func (w *workload) kubeletOf(node string) *kubelet {
	return w.kubelets[slices.IndexFunc(w.kubelets, func(k *kubelet) bool { return k.agent.Node == node })]
}

func isVerdict(status check.Status) bool { return !status.Ready && status.ContainersReady }

// hasVerdict reports whether the cluster has overruled a node's kubelet.
func (w *workload) hasVerdict(node string) bool {
	return slices.ContainsFunc(w.storedPods(), func(pod *corev1.Pod) bool { return pod.Spec.NodeName == node && isVerdict(statusOf(pod)) })
}
