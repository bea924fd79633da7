package deploy

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/test/rig"
)

func (s site) runPod(t *testing.T) *rig.Proxy {
	t.Helper()
	return s.NewChartProxy(t, namespace, name, "")
}

// expect waits until the output of a kubectl command holds some text.
func expect(t *testing.T, c *rig.Clients, command, want string) {
	t.Helper()
	rig.Eventually(t, func() error {
		out, err := c.Kubectl(t.Context(), strings.Fields(command)...)
		if err == nil && !strings.Contains(out, want) {
			return fmt.Errorf("kubectl %s: no %q in\n%s", command, want, out)
		}
		return err
	})
}

func TestEveryFeatureWorksWithTheChartsRights(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	policy, audit, ca := filepath.Join(dir, "policy.yaml"), filepath.Join(dir, "audit.log"), filepath.Join(dir, "ca.crt")
	rig.Check(t, rig.WriteFile(policy, fmt.Appendf(nil, "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, users: [%q]}]", account)))
	s := newSite(t, rig.ClusterOptions{
		APIServerFlags:         []string{"--audit-policy-file=" + policy, "--audit-log-path=" + audit},
		ControllerManager:      true,
		ControllerManagerFlags: []string{"--controllers=csrapproving,csrsigning", "--cluster-signing-duration=20s"},
	})
	s.install(t, "-f", everything)
	s.await(t, true, right{account, "update", "coordination.k8s.io", "leases", name}, right{account, "impersonate", "", "users", ""})
	rig.Must(s.Kubectl(ctx, "wait", "--for=condition=Established", "--timeout=2m", "crd", "--all"))(t)
	rig.Check(t, rig.WriteFile(ca, s.secret(t, name+"-tls")["ca.crt"]))

	rig.Check(t, s.CreateNode(ctx, "edge-1", map[string]string{rig.GroupLabel: "north"}))
	rig.Check(t, s.CreateNode(ctx, "edge-2", map[string]string{rig.GroupLabel: "south"}))
	rig.Check(t, s.Apply(ctx, read(t, "testdata/workload.yaml")))
	rig.Check(t, s.ApplyObjects(ctx, rig.ScopedService("default", "web"),
		rig.EndpointSlice("default", "web", "web", rig.Endpoint("10.0.0.1", "edge-1"), rig.Endpoint("10.0.0.2", "edge-2")),
		&corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "bootstrap-token-abcdef"},
			Type:       corev1.SecretTypeBootstrapToken,
			StringData: map[string]string{
				"token-id": "abcdef", "token-secret": "0123456789abcdef",
				"usage-bootstrap-authentication": "true", "auth-extra-groups": "system:bootstrappers:edge",
			},
		}))

	proxy := s.runPod(t)
	agent := proxy.NewAgent(t, rig.AgentOptions{Node: "edge-1", CAFile: ca})
	// Started now, so that its certificate ages while the rest runs.
	enrolled := proxy.NewAgent(t, rig.AgentOptions{Node: "edge-2", CAFile: ca, BootstrapToken: "abcdef.0123456789abcdef"})

	// as returns the clients of a pod on the node, whose account has a ClusterRole.
	as := func(t *testing.T, serviceAccount, role string) *rig.Clients {
		rig.Check(t, s.Bind(ctx, role, rig.User("system:serviceaccount:default:"+serviceAccount)))
		return rig.Must(agent.WithToken(rig.Must(s.ServiceAccountToken(ctx, "default", serviceAccount))(t)))(t)
	}
	subscribe := func(t *testing.T, c *rig.Clients, namespace string, selectors map[string]string) {
		for resource, fields := range selectors {
			gvr, _ := schema.ParseResourceArg(resource)
			rig.Eventually(t, func() error {
				// A list would be forwarded, and succeed, without any right of the proxy's.
				watch, err := c.Dynamic.Resource(*gvr).Namespace(namespace).Watch(ctx, metav1.ListOptions{FieldSelector: fields})
				if err == nil {
					watch.Stop()
				}
				return err
			})
		}
	}

	t.Run("subscriptions", func(t *testing.T) {
		subscribe(t, agent.Clients, "", map[string]string{
			"nodes.v1.": "metadata.name=edge-1", "pods.v1.": "spec.nodeName=edge-1", "services.v1.": "spec.clusterIP!=None",
			"runtimeclasses.v1.node.k8s.io": "", "csidrivers.v1.storage.k8s.io": "",
			"resourceslices.v1.resource.k8s.io": "spec.nodeName=edge-1", "certificatesigningrequests.v1.certificates.k8s.io": "",
		})
		subscribe(t, agent.Clients, "default", map[string]string{"secrets.v1.": "metadata.name=used", "configmaps.v1.": "metadata.name=kube-root-ca.crt"})
		subscribe(t, as(t, "kube-proxy", "system:node-proxier"), "", map[string]string{
			"nodes.v1.": "", "endpointslices.v1.discovery.k8s.io": "", "servicecidrs.v1.networking.k8s.io": "",
		})
		subscribe(t, as(t, "viewer", "system:aggregate-to-view"), "", map[string]string{
			"namespaces.v1.": "", "endpoints.v1.": "", "pods.v1.": "", "ingresses.v1.networking.k8s.io": "",
		})
	})

	t.Run("filters", func(t *testing.T) {
		const pods = "get pods --field-selector spec.nodeName=edge-1 -o "
		rig.Check(t, agent.AwaitAddresses(ctx, "default", "web", "10.0.0.1"))
		rig.Check(t, agent.AwaitAddresses(ctx, "default", "kubernetes", "169.254.20.1"))
		expect(t, agent.Clients, pods+"yaml", "KRUISE_CONTAINER_BARRIER")
		expect(t, agent.Clients, pods+"yaml", "value: reader-id")
		expect(t, agent.Clients, pods+"jsonpath=<{.items[?(@.metadata.name=='job')].metadata.managedFields}> --show-managed-fields", "<>")
		expect(t, as(t, "viewer", "system:aggregate-to-view"), "get limitranges -o jsonpath=<{.items[*].metadata.name}>", "<public>")
		expect(t, s.Clients, "get events --field-selector involvedObject.name=muddled", "Warning")

		rig.Must(agent.Client.CoreV1().Pods("default").Patch(ctx, "job", types.MergePatchType, []byte(`{"status": {"phase": "Running", "containerStatuses": [
			{"name": "main", "state": {"terminated": {"exitCode": 0}}}, {"name": "sidecar", "state": {"running": {}}}]}}`), metav1.PatchOptions{}, "status"))(t)
		expect(t, agent.Clients, pods+"yaml", "phase: Succeeded")
	})

	t.Run("writes", func(t *testing.T) {
		expect(t, s.Clients, "get node edge-1 --show-labels", "edgeproxy.io/edge=true")
		rig.Must(agent.Kubectl(ctx, "label", "node", "edge-1", "example.com/rack=7"))(t)
		if _, err := agent.Kubectl(ctx, "label", "--overwrite", "node", "edge-1", rig.GroupLabel+"=south"); !strings.Contains(fmt.Sprint(err), "only an administrator") {
			t.Errorf("a node that changes its group got %v", err)
		}
		// A node may not read an Event, so the proxy must do that to check the update.
		event := rig.Must(s.Client.CoreV1().Events("default").Get(ctx, "started", metav1.GetOptions{}))(t)
		event.Count, event.ManagedFields = 2, nil
		rig.Must(agent.Client.CoreV1().Events("default").Update(ctx, event, metav1.UpdateOptions{}))(t)

		pod := rig.Must(s.Client.CoreV1().Pods("default").Get(ctx, "report", metav1.GetOptions{}))(t)
		rig.Must(agent.Client.CoreV1().ServiceAccounts("default").CreateToken(ctx, "default", &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
			Audiences:      []string{"api://AzureADTokenExchange"},
			BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID},
		}}, metav1.CreateOptions{}))(t)
	})

	t.Run("controllers", func(t *testing.T) {
		expect(t, s.Clients, "get secrets -o jsonpath=<{.items[*].metadata.name}>", "<used>")
		// The column comes from the CRD.
		expect(t, agent.Clients, "get azureassignedidentities", "edge-1")
		rig.Must(s.Kubectl(ctx, "patch", "azureidentity", "reader", "--type=merge", "-p", `{"spec": {"clientID": "new-id"}}`))(t)
		expect(t, agent.Clients, "get azureassignedidentities -o yaml", "new-id")
		rig.Must(s.Kubectl(ctx, "delete", "azureidentitybinding", "reader"))(t)
		expect(t, s.Clients, "get azureassignedidentities -o jsonpath=<{.items[*].metadata.name}>", "<>")
	})

	t.Run("enrolment and renewal", func(t *testing.T) {
		rig.Check(t, enrolled.AwaitAddresses(ctx, "default", "web", "10.0.0.2"))
		expect(t, s.Clients, "get csr -o jsonpath={.items[?(@.status.certificate)].spec.username}", "system:node:edge-2")
	})

	t.Run("tunnel", s.checkTunnel)

	rig.Check(t, proxy.Stop(ctx))
	own := 0
	for line := range strings.Lines(read(t, audit)) {
		var event struct {
			Verb, RequestURI string
			ImpersonatedUser *struct{}
			Annotations      map[string]string
		}
		if !strings.HasSuffix(line, "\n") {
			continue // it is still being written
		}
		if rig.Check(t, json.Unmarshal([]byte(line), &event)); event.ImpersonatedUser != nil {
			continue
		}
		if own++; event.Annotations["authorization.k8s.io/decision"] == "forbid" {
			t.Errorf("the proxy was refused: %s %s", event.Verb, event.RequestURI)
		}
	}
	if own == 0 {
		t.Error("the audit log has no request of the chart's account")
	}

	t.Run("uninstall", func(t *testing.T) {
		rig.Check(t, proxy.Restart(ctx))
		expect(t, s.Clients, "get node edge-1 -o jsonpath={.status.addresses[0].address}", "127.0.0.1")
		proxy.Kill()
		s.checkUninstall(t, proxy.Path)
	})
}
