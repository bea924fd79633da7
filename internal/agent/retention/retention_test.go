package retention

import (
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/pkg/transport"
)

func object(namespace, name, json string) transport.Item {
	return transport.Item{Key: types.NamespacedName{Namespace: namespace, Name: name}, JSON: []byte(json)}
}

func TestTheNodeNeedsWhatItsPodsAndTheirVolumesMention(t *testing.T) {
	needs := NeedsOf(Node{
		PodsKnown: true,
		Pods:      []transport.Item{object("ns", "app", `{"metadata":{"uid":"u"},"spec":{"runtimeClassName":"kata","volumes":[{"claimName":"data"},{"secretName":"own"}]}}`)},
		Objects: func(resource string) []transport.Item {
			if resource == "persistentvolumeclaims" {
				return []transport.Item{
					object("ns", "data", `{"volumeName":"pv-1"}`),
					object("ns", "app-scratch", `{"metadata":{"ownerReferences":[{"kind":"Pod","uid":"u"}]},"volumeName":"pv-2"}`),
					object("ns", "left", `{"volumeName":"pv-3"}`),
				}
			}
			return []transport.Item{
				object("", "pv-1", `{"driver":"csi.example.com","nodeStageSecretRef":{"name":"stage","namespace":"storage"}}`),
				object("", "pv-2", `{"endpoints":"gluster","endpointsNamespace":"storage"}`),
				object("", "pv-3", `{"nodeStageSecretRef":{"name":"old","namespace":"storage"}}`),
			}
		},
	})
	for _, c := range []struct {
		resource, namespace, name string
		absent, want              bool
	}{
		{"secrets", "ns", "own", false, true},
		{"secrets", "ns", "own", true, true},
		{"secrets", "other", "own", false, false},
		{"runtimeclasses", "", "kata", false, true},
		{"secrets", "storage", "stage", false, true},
		{"secrets", "other", "stage", false, false},
		{"csidrivers", "", "csi.example.com", true, true},
		{"endpoints", "storage", "gluster", false, true},
		{"secrets", "storage", "old", false, false},
		{"persistentvolumeclaims", "ns", "left", false, true},
		{"persistentvolumeclaims", "ns", "left", true, false},
	} {
		key := types.NamespacedName{Namespace: c.namespace, Name: c.name}
		if got := needs.Object(schema.GroupVersionResource{Resource: c.resource}, key, c.absent); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
