package cluster_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"

	"edgeproxy.io/edgeproxy/internal/proxy/cluster"
	"edgeproxy.io/edgeproxy/test/rig"
)

func TestAgreesWithTheStockClient(t *testing.T) {
	server, ctx := rig.NewCluster(t, rig.ClusterOptions{}), t.Context()
	service := rig.Service("default", "web")
	service.Annotations = map[string]string{"awkward": `"object":{"type":"é<"}` + strings.Repeat("\n", 70_000)}
	rig.Check(t, server.ApplyObjects(ctx, service))
	named := metav1.ListOptions{FieldSelector: "metadata.name=web"}

	read := func(client dynamic.Interface) []any {
		services := client.Resource(corev1.SchemeGroupVersion.WithResource("services"))
		first := func(opts metav1.ListOptions) watch.Event {
			w := rig.Must(services.Watch(ctx, opts))(t)
			defer w.Stop()
			return <-w.ResultChan()
		}
		list := rig.Must(services.List(ctx, named))(t)
		_, refused := services.List(ctx, metav1.ListOptions{FieldSelector: "no=such"})
		failed := first(metav1.ListOptions{ResourceVersion: "999999", ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan, SendInitialEvents: new(true)})
		if len(list.Items) != 1 || refused == nil || failed.Type != watch.Error {
			t.Fatalf("got %v, %v and %v", list, refused, failed)
		}
		// The message ends with the server's latest version, which moves between the two reads.
		status := failed.Object.(*metav1.Status)
		status.Message, _, _ = strings.Cut(status.Message, ", current: ")
		return []any{list.GetKind(), list.Items, refused, first(named), failed}
	}
	if diff := cmp.Diff(read(server.Dynamic), read(rig.Must(cluster.NewClient(server.Config))(t))); diff != "" {
		t.Error(diff)
	}
}
