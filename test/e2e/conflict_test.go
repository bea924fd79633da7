package e2e

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/test/rig"
)

// A controller reads only its informer's copy, and tries again after a conflict.
func TestAWriterFromAListOvercomesAChangeThatItCannotSee(t *testing.T) {
	s := newSite(t, "filters: [{type: strip, resources: [configmaps], fields: [/data/hidden]}]")
	e, ctx := s.joinWriter(nil), t.Context()
	direct, onNode := cluster.Client.CoreV1().ConfigMaps(s.namespace), e.Client.CoreV1().ConfigMaps(s.namespace)
	rig.Must(direct.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "shared"}, Data: map[string]string{"hidden": "first"}}, metav1.CreateOptions{}))(t)
	write := func(step string) error {
		list, err := onNode.List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=shared", ResourceVersion: "0"})
		if err != nil || len(list.Items) != 1 {
			return fmt.Errorf("the list is %v: %w", list, err)
		}
		list.Items[0].Data = map[string]string{"step": step}
		_, err = onNode.Update(ctx, &list.Items[0], metav1.UpdateOptions{})
		return err
	}
	awaitWrite := func(step string) {
		rig.Eventually(t, func() error { return write(step) })
		// A list without a version has the node's write.
		rig.Must(onNode.List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=shared"}))(t)
	}
	awaitWrite("start")

	for _, step := range []string{"online", "offline"} {
		if step == "offline" {
			s.cut(e)
		}
		rig.Must(direct.Patch(ctx, "shared", types.MergePatchType, fmt.Appendf(nil, `{"data":{"hidden":%q}}`, step), metav1.PatchOptions{}))(t)
		e.link.Restore()
		rig.Check(t, e.AwaitReady(ctx))
		if err := write(step); !apierrors.IsConflict(err) {
			t.Fatalf("%s: the first write gives %v, want a conflict", step, err)
		}
		awaitWrite(step)
		if got := rig.Must(direct.Get(ctx, "shared", metav1.GetOptions{}))(t).Data; got["step"] != step || got["hidden"] != step {
			t.Errorf("%s: the cluster has %v", step, got)
		}
	}
}
