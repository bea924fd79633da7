package autonomy

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/yaml"

	"edgeproxy.io/edgeproxy/pkg/cache"
)

func TestPodsInAnOutageAreQueuedFirst(t *testing.T) {
	objects := cache.New(nil, cache.Options{})
	s := &syncer{
		Controller: &Controller{NodeSelector: labels.Everything()},
		pods:       objects.Acquire(corev1.SchemeGroupVersion.WithResource("pods")),
		nodes:      objects.Acquire(corev1.SchemeGroupVersion.WithResource("nodes")),
		queue:      workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[task]()),
	}
	defer s.queue.ShutDown()
	put := func(store *cache.Store, name, spec string) {
		var u unstructured.Unstructured
		if err := yaml.Unmarshal(fmt.Appendf(nil, "{metadata: {name: %s}, spec: {%s}}", name, spec), &u.Object); err != nil {
			t.Fatal(err)
		}
		if err := store.Put(&u); err != nil {
			t.Fatal(err)
		}
	}
	for name, taint := range map[string]string{
		"a": "key: other, effect: NoExecute",
		"b": "key: node.kubernetes.io/not-ready, effect: NoSchedule",
		"c": "key: node.kubernetes.io/unreachable, effect: NoExecute",
	} {
		put(s.nodes, name, "taints: [{"+taint+"}]")
		put(s.pods, name, "nodeName: "+name)
	}
	s.queueEverything()
	var order []string
	for s.queue.Len() > 0 {
		next, _ := s.queue.Get()
		order = append(order, next.key.Name)
	}
	if want := []string{"c", "a", "b"}; !slices.Equal(order, want) {
		t.Errorf("the order is %v, want %v", order, want)
	}
}
