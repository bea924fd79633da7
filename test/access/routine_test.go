package access

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/test/rig"
)

func TestANodesRoutineRequestsCostTheAPIServerOneEach(t *testing.T) {
	const rounds = 5
	k := &kubelet{site: newSite(t, "accessRecheck: 1h\nfilters: [{type: strip}]", impersonation())}
	ctx, client := t.Context(), k.agent.Client
	for i := range rounds {
		k.createPod(strconv.Itoa(i), k.name)
	}
	k.await(k.agent.Clients, k.core("pods/"+strconv.Itoa(rounds-1)), http.StatusOK)
	leases, pods := client.CoordinationV1().Leases(corev1.NamespaceNodeLease), client.CoreV1().Pods(k.name)
	lease := rig.Must(leases.Create(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: k.name}}, metav1.CreateOptions{}))(t)
	// The first update is checked against a read, and each later one against the last response.
	lease = rig.Must(leases.Update(ctx, lease, metav1.UpdateOptions{}))(t)

	var pod *corev1.Pod
	steps := []struct {
		name string
		do   func(i int)
	}{
		{"a lease renewal", func(int) {
			lease.Spec.RenewTime = new(metav1.NowMicro())
			lease = rig.Must(leases.Update(ctx, lease, metav1.UpdateOptions{}))(t)
		}},
		{"a pod's get", func(i int) { pod = rig.Must(pods.Get(ctx, strconv.Itoa(i), metav1.GetOptions{}))(t) }},
		{"a status patch", func(int) {
			patch := fmt.Appendf(nil, `{"metadata":{"uid":%q},"status":{"conditions":[{"type":"Ready","status":"True"}]}}`, pod.UID)
			rig.Must(pods.Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status"))(t)
		}},
		{"a token request", func(int) {
			request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
				BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID},
			}}
			rig.Must(client.CoreV1().ServiceAccounts(k.name).CreateToken(ctx, "default", request, metav1.CreateOptions{}))(t)
		}},
	}
	// The edge label's patch and the informers go their own way.
	caused := func(r *http.Request) bool {
		return strings.Contains(r.URL.Path, "/namespaces/") || strings.HasSuffix(r.URL.Path, "reviews")
	}
	for i := range rounds {
		for _, step := range steps {
			requests, up, down := k.gateway.count(caused), k.link.Up(), k.link.Down()
			step.do(i)
			if n := k.gateway.count(caused) - requests; n != 1 {
				t.Errorf("%s in round %d took %d requests", step.name, i, n)
			}
			if i == rounds-1 {
				t.Logf("MEASURED: %s took %d bytes up and %d down", step.name, k.link.Up()-up, k.link.Down()-down)
			}
		}
	}
}
