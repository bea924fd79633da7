package access

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"edgeproxy.io/edgeproxy/test/rig"
)

// mounted is how many ConfigMaps a kubelet's pods have, which is enough for them to vouch.
const mounted = 20

// kubelet is a site whose node has a pod for each ConfigMap, and watches them all.
type kubelet struct {
	*site
	watches []watch.Interface
}

func newKubelet(t *testing.T, config string) *kubelet {
	k := &kubelet{site: newSite(t, config, impersonation(), rig.ReadRule("", "configmaps", "pods"))}
	for i := range mounted {
		k.put(strconv.Itoa(i), "")
		k.createPod(strconv.Itoa(i), k.name)
	}
	pods := rig.Must(k.agent.Client.CoreV1().Pods("").Watch(t.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=" + k.name}))(t)
	t.Cleanup(pods.Stop)
	for i := range mounted {
		k.watches = append(k.watches, k.watchOne(strconv.Itoa(i)))
	}
	return k
}

func (k *kubelet) createPod(name, node string) {
	k.Helper()
	source := corev1.EnvFromSource{ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: name}}}
	rig.Must(cluster.Client.CoreV1().Pods(k.name).Create(k.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "app", Image: "app", EnvFrom: []corev1.EnvFromSource{source}}}},
	}, metav1.CreateOptions{}))(k)
}

func (k *kubelet) deletePod(i int) {
	k.Helper()
	rig.Check(k, cluster.Client.CoreV1().Pods(k.name).Delete(k.Context(), strconv.Itoa(i), *metav1.NewDeleteOptions(0)))
}

// watchOne returns a watch that has had its ConfigMap.
func (k *kubelet) watchOne(name string) (w watch.Interface) {
	k.Helper()
	rig.Eventually(k, func() (err error) {
		w, err = k.agent.Client.CoreV1().ConfigMaps(k.name).Watch(k.Context(), metav1.ListOptions{FieldSelector: "metadata.name=" + name})
		return err
	})
	k.Cleanup(w.Stop)
	if event := k.next(w); event.Type != watch.Added {
		k.Fatalf("want the ConfigMap %s, got %s %v", name, event.Type, event.Object)
	}
	return w
}

func (k *kubelet) next(w watch.Interface) watch.Event {
	k.Helper()
	ctx, cancel := context.WithTimeout(k.Context(), rig.Patience)
	defer cancel()
	select {
	case event := <-w.ResultChan():
		return event
	case <-ctx.Done():
		k.Fatal("the watch has no event, and goes on")
		return watch.Event{}
	}
}

func (k *kubelet) expectRevoked(w watch.Interface) {
	k.Helper()
	event := k.next(w)
	if status, ok := event.Object.(*metav1.Status); !ok || status.Code != http.StatusForbidden {
		k.Fatalf("want a 403, got %s %v", event.Type, event.Object)
	}
}

func (k *kubelet) reviews() int { return k.gateway.count(to(http.MethodPost, "/subjectaccessreviews")) }

func TestAPodsEndRevokesBeforeTheNextRecheck(t *testing.T) {
	k := newKubelet(t, "accessRecheck: 1h")
	k.deletePod(3)
	k.expectRevoked(k.watches[3])
	k.deletePod(4)
	k.createPod("4", unique())
	k.expectRevoked(k.watches[4])

	k.put("5", "changed")
	if event := k.next(k.watches[5]); event.Type != watch.Modified {
		t.Errorf("another pod's watch got %s %v", event.Type, event.Object)
	}
}

func TestPodsVouchOnlyForWhatTheyUseAndWhileTheyAreFollowed(t *testing.T) {
	k := newKubelet(t, "accessRecheck: 6s")
	k.put("bound", "")
	role := k.grant(k.node(), rig.ReadRule("", "configmaps"))
	bound := k.watchOne("bound")
	rig.Check(t, cluster.Unbind(t.Context(), role, rig.User(k.node())))
	k.expectRevoked(bound)

	// A grant of the webhook's marks the intervals. A busy machine may miss a proof in some.
	webhooks.set(k.node(), accepts)
	k.put("marker", "")
	k.watchOne("marker")
	rig.Eventually(t, func() error {
		before := k.reviews()
		k.awaitCount("rechecks", 1, func() int { return webhooks.timesAsked(k.node()) })
		if n := k.reviews() - before; n >= mounted/2 {
			return fmt.Errorf("%d reviews in an interval", n)
		}
		return nil
	})
	webhooks.set(k.node(), noOpinion)

	k.gateway.silenceWatches("pods")
	k.deletePod(mounted - 1)
	k.expectRevoked(k.watches[mounted-1])
}
