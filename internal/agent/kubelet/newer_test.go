package kubelet

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

func TestAPatchFromANewerKubelet(t *testing.T) {
	const base = `{"status":{"newerMap":{"a":"1"},"newerList":[{"name":"a"}],"conditions":[{"type":"Ready","status":"True","newer":{"a":"1"}}]}}`
	const patch = `{"status":{"newerMap":{"a":"2"},"$setElementOrder/newerList":[{"name":"a"}],"newerList":[{"name":"a","b":"2"}],
		"$setElementOrder/conditions":[{"type":"Ready"}],"conditions":[{"type":"Ready","status":"False","newer":{"a":"2"}}]}}`
	pod, err := patched([]byte(base), types.StrategicMergePatchType, []byte(patch))
	if err != nil || pod.Status.Conditions[0].Status != corev1.ConditionFalse {
		t.Errorf("got %+v, %v", pod, err)
	}
}
