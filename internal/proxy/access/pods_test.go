package access

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"edgeproxy.io/edgeproxy/pkg/cache"
)

const (
	podsOnNode   = 10
	grantsOfPods = 2 * podsOnNode
)

// podUsing returns a pod of edge1 that uses the Secret and the ConfigMap with its own name.
func podUsing(i int) *corev1.Pod {
	name := strconv.Itoa(i)
	object := corev1.LocalObjectReference{Name: name}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, UID: types.UID(name), ResourceVersion: "1"},
		Spec: corev1.PodSpec{
			NodeName: edge1.Node, ImagePullSecrets: []corev1.LocalObjectReference{object},
			Containers: []corev1.Container{{EnvFrom: []corev1.EnvFromSource{{ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: object}}}}},
		},
	}
}

func putPod(t *testing.T, pods *cache.Store, pod *corev1.Pod) {
	t.Helper()
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(pod)
	if err == nil {
		err = pods.Put(&unstructured.Unstructured{Object: content})
	}
	if err != nil {
		t.Fatal(err)
	}
}

func (f *fixture) putPods() *cache.Store {
	pods := f.checker.Cache.Acquire(podResource())
	for i := range podsOnNode {
		putPod(f.T, pods, podUsing(i))
	}
	synctest.Wait()
	return pods
}

func (f *fixture) monitorAsKubelet(ctx context.Context) {
	for i := range podsOnNode {
		for _, resource := range []string{"secrets", "configmaps"} {
			action := inNamespace("ns", i)
			action.Resource.Resource = resource
			f.mustMonitor(ctx, edge1, action)
		}
	}
}

// runVouched starts after one round in which the pods have vouched, with no review on record.
func runVouched(t *testing.T, test func(*fixture, *cache.Store)) {
	run(t, func(f *fixture) {
		pods := f.putPods()
		f.monitorAsKubelet(f.Context())
		f.after(recheck, grantsOfPods+2, 0)
		f.locked(func() { f.reviews = nil })
		test(f, pods)
	})
}

func (f *fixture) deny(object string) {
	f.locked(func() { f.exceptions = map[string]answers{object: {deny: true}} })
}

func TestOneReviewInRotationStandsForANodesSecrets(t *testing.T) {
	runVouched(t, func(f *fixture, pods *cache.Store) {
		running := podUsing(3)
		running.ResourceVersion, running.Status.Phase = "2", corev1.PodRunning
		putPod(f.T, pods, running)
		f.after(podsOnNode*recheck, grantsOfPods, 0)
		reviewed := sets.New[string]()
		for _, review := range f.reviews {
			reviewed.Insert(review.ResourceAttributes.Resource + "/" + review.ResourceAttributes.Name)
		}
		if reviewed.Len() != grantsOfPods {
			f.Errorf("the rotation reached only %v", sets.List(reviewed))
		}
	})
}

func TestADenialHasAllThatItStoodForReviewed(t *testing.T) {
	runVouched(t, func(f *fixture, _ *cache.Store) {
		f.answer(answers{deny: true})
		f.after(recheck, 2*grantsOfPods, grantsOfPods)
	})
}

func TestOnlyTheNodeAuthorisersAnswerStandsForOthers(t *testing.T) {
	for _, a := range []answers{{reason: "RBAC: allowed"}, {deny: true, evaluationError: webhookDown}} {
		runVouched(t, func(f *fixture, _ *cache.Store) {
			f.answer(a)
			f.after(2*recheck, 2*grantsOfPods, 0)
		})
	}
}

func TestAPodsEndHasItsGrantsReviewedAtOnce(t *testing.T) {
	replaced := func(change func(*corev1.Pod)) func(*fixture, *cache.Store) {
		return func(f *fixture, pods *cache.Store) {
			pod := podUsing(5)
			pod.UID, pod.ResourceVersion = "new", "2"
			change(pod)
			putPod(f.T, pods, pod)
		}
	}
	for name, end := range map[string]func(*fixture, *cache.Store){
		"deleted":            func(_ *fixture, pods *cache.Store) { pods.Delete(cache.Key{Namespace: "ns", Name: "5"}) },
		"on another node":    replaced(func(p *corev1.Pod) { p.Spec.NodeName = "edge-2" }),
		"without references": replaced(func(p *corev1.Pod) { p.Spec = corev1.PodSpec{NodeName: edge1.Node} }),
		"a mirror pod":       replaced(func(p *corev1.Pod) { p.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: ""} }),
	} {
		t.Run(name, func(t *testing.T) {
			runVouched(t, func(f *fixture, pods *cache.Store) {
				f.deny("ns/5")
				end(f, pods)
				f.after(time.Second, 4, 2)
			})
		})
	}
}

func TestAGrantThatOutlivesItsPodIsReviewedInEachInterval(t *testing.T) {
	runVouched(t, func(f *fixture, pods *cache.Store) {
		pods.Delete(cache.Key{Namespace: "ns", Name: "5"})
		f.after(time.Second, 2, 0)
		f.after(recheck, 6, 0)
		f.deny("ns/5")
		f.after(recheck, 12, 2)
	})
}

func TestAnotherPodKeepsVouching(t *testing.T) {
	runVouched(t, func(f *fixture, pods *cache.Store) {
		twin := podUsing(5)
		twin.Name = "twin"
		putPod(f.T, pods, twin)
		pods.Delete(cache.Key{Namespace: "ns", Name: "5"})
		f.after(recheck, 2, 0)
	})
}

func TestAPodThatGoesDuringAnothersReviewIsNotMissed(t *testing.T) {
	runVouched(t, func(f *fixture, pods *cache.Store) {
		f.locked(func() { f.exceptions = map[string]answers{"ns/1": {delay: 5 * time.Second}, "ns/5": {deny: true}} })
		f.after(recheck, 2, 0)
		pods.Delete(cache.Key{Namespace: "ns", Name: "5"})
		f.after(6*time.Second, 6, 2)
	})
}

func TestACacheThatMayBeBehindDelaysNoRevocation(t *testing.T) {
	for phase := time.Duration(0); phase < recheck; phase += 4 * time.Second {
		runVouched(t, func(f *fixture, _ *cache.Store) {
			time.Sleep(phase)
			f.answer(answers{podsUnlisted: true})
			f.deny("ns/5") // its pod has gone, unseen
			time.Sleep(recheck)
			synctest.Wait()
			f.locked(func() {
				if len(f.revoked) != 2 {
					f.Errorf("%s into an interval: %d revocations, want 2", phase, len(f.revoked))
				}
			})
		})
	}
}

func TestWithoutAPodInformerEachGrantIsReviewed(t *testing.T) {
	run(t, func(f *fixture) {
		f.monitorAsKubelet(f.Context())
		f.after(2*recheck, 3*grantsOfPods, 0)
		if len(f.checker.Cache.Stores()) > 0 {
			f.Error("an informer was started")
		}
	})
}

func TestAReconnectNeedsNoReviewAndALeaverIsForgotten(t *testing.T) {
	run(t, func(f *fixture) {
		f.putPods()
		link, cut := context.WithCancel(f.Context())
		f.monitorAsKubelet(link)
		f.after(3*recheck, grantsOfPods+6, 0)
		cut()
		time.Sleep(recheck - time.Second)
		link, cut = context.WithCancel(f.Context())
		f.monitorAsKubelet(link)
		f.after(time.Second, grantsOfPods+8, 0)

		cut()
		f.after(recheck, grantsOfPods+8, 0)
		c := f.checker
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.grants != 0 || c.podGrants != 0 || len(c.grantees) != 0 || len(c.schedule) != 0 {
			f.Errorf("%d grants (%d of pods) of %d callers remain, and %d are scheduled", c.grants, c.podGrants, len(c.grantees), len(c.schedule))
		}
	})
}

func TestReferencesOfAPod(t *testing.T) {
	want := sets.New[reference]()
	named := func(kind referenceKind) corev1.LocalObjectReference {
		name := strconv.Itoa(want.Len())
		want.Insert(reference{kind, "ns", name})
		return corev1.LocalObjectReference{Name: name}
	}
	container := func() corev1.Container {
		return corev1.Container{
			EnvFrom: []corev1.EnvFromSource{
				{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: named(secret)}},
				{ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: named(configMap)}},
			},
			Env: []corev1.EnvVar{
				{Name: "plain", Value: "value"},
				{ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{LocalObjectReference: named(secret)}}},
				{ValueFrom: &corev1.EnvVarSource{ConfigMapKeyRef: &corev1.ConfigMapKeySelector{LocalObjectReference: named(configMap)}}},
			},
		}
	}
	pod := podUsing(0)
	pod.Spec = corev1.PodSpec{
		ImagePullSecrets: []corev1.LocalObjectReference{named(secret)},
		InitContainers:   []corev1.Container{container()}, Containers: []corev1.Container{container()},
		EphemeralContainers: []corev1.EphemeralContainer{{EphemeralContainerCommon: corev1.EphemeralContainerCommon(container())}},
		Volumes: []corev1.Volume{
			{VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: named(secret).Name}}},
			{VolumeSource: corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: named(configMap)}}},
			{VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{
				{Secret: &corev1.SecretProjection{LocalObjectReference: named(secret)}},
				{ConfigMap: &corev1.ConfigMapProjection{LocalObjectReference: named(configMap)}},
			}}}},
		},
	}
	pods := cache.New(nil, cache.Options{}).Acquire(podResource())
	putPod(t, pods, pod)
	if got := referencesOf(pods.List(cache.Query{})); !got.Equal(want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// BenchmarkMonitor gives the memory for a node's grants, each with one user, apart from the reviews.
func BenchmarkMonitor(b *testing.B) {
	var actions []Action
	for i := range 67 {
		actions = append(actions, inNamespace("ns", i))
	}
	c := &Checker{grantees: map[Caller]*grantee{}}
	b.ReportAllocs()
	for node := 0; b.Loop(); node++ {
		caller := Caller{Node: fmt.Sprint(node)}
		for _, action := range actions {
			c.add(caller, &grant{action: action})
			if err := c.Monitor(context.Background(), caller, action, func(error) {}); err != nil {
				b.Fatal(err)
			}
		}
	}
}
