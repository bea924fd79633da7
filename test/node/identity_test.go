//go:build node

package node

import (
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/test/noderig"
	"edgeproxy.io/edgeproxy/test/rig"
)

const identities = `
apiVersion: aadpodidentity.k8s.io/v1
kind: AzurePodIdentityException
metadata: {name: excepted}
spec: {podLabels: {excepted: "yes"}}
---
apiVersion: aadpodidentity.k8s.io/v1
kind: AzureIdentity
metadata: {name: reader}
spec: {type: 0, clientID: the-client, tenantID: the-tenant}
---
apiVersion: aadpodidentity.k8s.io/v1
kind: AzureIdentityBinding
metadata: {name: reader}
spec: {azureIdentity: reader, selector: reports}
`

func (f filtered) identity(t *testing.T) {
	ctx := t.Context()
	rig.Check(t, f.Apply(ctx, identities))
	assignments := schema.GroupVersionResource{Group: "aadpodidentity.k8s.io", Version: "v1", Resource: "azureassignedidentities"}
	awaitAssigned := func(who string, clients *rig.Clients, want ...string) {
		t.Helper()
		await(t, "the list of "+who, "["+strings.Join(want, " ")+"]", func() (names []string, err error) {
			list, err := clients.Dynamic.Resource(assignments).List(ctx, metav1.ListOptions{})
			if err != nil {
				return nil, err
			}
			for _, item := range list.Items {
				names = append(names, item.GetName())
			}
			return names, nil
		}, func(got []string) bool { return slices.Equal(got, want) })
	}
	otherWatch := rig.Must(f.virtual.agent.Dynamic.Resource(assignments).Watch(ctx, metav1.ListOptions{}))(t)
	defer otherWatch.Stop()

	// The first assignment shows that the proxy knows the binding.
	first := f.edge.Pod(namespace, "first", noderig.Container("main", ""))
	first.Labels = map[string]string{"aadpodidbinding": "reports"}
	f.create(t, first)
	awaitAssigned("the cluster", f.Clients, "first-default-reader")

	bound, excepted := first.DeepCopy(), first.DeepCopy()
	bound.Name, excepted.Name, excepted.Labels["excepted"] = "bound", "excepted", "YES"
	excepted, bound = f.create(t, excepted), f.create(t, bound)

	container := f.edge.running(t, "bound", "main")
	if got := rig.Must(f.edge.Exec(container, "echo -n $AZURE_CLIENT_ID $AZURE_TENANT_ID"))(t); got != "the-client the-tenant" {
		t.Errorf("the bound pod has the client and tenant %q", got)
	}
	token := rig.Must(f.edge.Exec(container, `cat "$AZURE_FEDERATED_TOKEN_FILE"`))(t)
	f.requireToken(t, token, bound, "api://AzureADTokenExchange")
	if f.review(t, token).Authenticated {
		t.Error("the federated token is also good for the API server")
	}

	const findIdentity = "env | grep AZURE_; ls /var/run/secrets"
	if got := rig.Must(f.edge.Exec(f.edge.running(t, "excepted", "main"), findIdentity))(t); got != "kubernetes.io\n" {
		t.Errorf("the excepted pod has more than its service account:\n%s", got)
	}
	awaitAssigned("the pods' node", f.edge.agent.Clients, "bound-default-reader", "first-default-reader")
	f.requireSpecsKept(t, bound, excepted)

	// The other node's own assignment is the newest, and must be the first that it hears of.
	other := f.virtual.Pod(namespace, "other", noderig.Container("main", ""))
	other.Labels = first.Labels
	f.create(t, other)
	awaitAssigned("the other node", f.virtual.agent.Clients, "other-default-reader")
	event := <-otherWatch.ResultChan()
	if object, ok := event.Object.(*unstructured.Unstructured); !ok || object.GetName() != "other-default-reader" {
		t.Errorf("the other node first received %+v", event)
	}
}
