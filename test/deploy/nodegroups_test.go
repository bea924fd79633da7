package deploy

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	rbacv1 "k8s.io/api/rbac/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

const (
	nodeGroupsOn  = "config.controllers.nodeGroups.enabled=true"
	nodeGroupsCRD = "nodegroups.apps.kubeedge.io"
)

func TestNodeGroupsRolesFollowTheSwitch(t *testing.T) {
	rules := func(all objects) map[string][]rbacv1.PolicyRule {
		found := map[string][]rbacv1.PolicyRule{}
		for _, role := range ofKind[rbacv1.ClusterRole](t, all, "ClusterRole") {
			if strings.Contains(role.Name, "node-groups") {
				found[role.Name] = role.Rules
			}
		}
		return found
	}
	reader, controller := parse(t, read(t, "../../configs/rbac/node-groups-reader.yaml")), parse(t, read(t, "../../configs/rbac/node-groups.yaml"))
	for values, want := range map[string]objects{
		"replicas=2":                        reader,
		nodeGroupsOn:                        slices.Concat(reader, controller),
		nodeGroupsOn + ",rbac.create=false": nil,
	} {
		if diff := cmp.Diff(rules(want), rules(render(t, chart, "--set", values))); diff != "" {
			t.Errorf("--set %s (-configs/rbac +chart):\n%s", values, diff)
		}
	}
}

func TestEachFeatureInstallsItsOwnCRDs(t *testing.T) {
	const identityOn = "config.controllers.identitySync.enabled=true"
	type counts struct{ nodeGroups, others int }
	for values, want := range map[string]counts{
		"replicas=2":                    {},
		nodeGroupsOn:                    {1, 0},
		identityOn:                      {0, 4},
		nodeGroupsOn + "," + identityOn: {1, 4},
		nodeGroupsOn + "," + identityOn + ",crds.install=false": {},
	} {
		var got counts
		for _, object := range render(t, chart, "--set", values) {
			switch {
			case object.GetKind() != "CustomResourceDefinition":
			case object.GetName() == nodeGroupsCRD:
				got.nodeGroups++
			default:
				got.others++
			}
		}
		if got != want {
			t.Errorf("--set %s: got %+v, want %+v", values, got, want)
		}
	}
}

func TestNodeGroupsWorkWithTheChartsRights(t *testing.T) {
	ctx, s := t.Context(), newSite(t, rig.ClusterOptions{})
	on := []string{"--set", nodeGroupsOn + ",config.filters[0].type=topology,tls.hosts={127.0.0.1},rbac.nodes.proxier=true"}
	inRelease := func() bool {
		return strings.Contains(rig.Must(helm(t, "get", "manifest", name, "-n", namespace, "--kubeconfig", s.Kubeconfig))(t), "kind: CustomResourceDefinition")
	}

	// The release keeps a CRD of its own over an upgrade, and leaves it behind.
	s.install(t, on...)
	if s.install(t, on...); !inRelease() {
		t.Error("an upgrade dropped the CRD from the release")
	}
	rig.Must(helm(t, "uninstall", name, "-n", namespace, "--kubeconfig", s.Kubeconfig))(t)
	if out := rig.Must(s.Kubectl(ctx, "get", "crd", nodeGroupsCRD, "-o", "jsonpath={.metadata.deletionTimestamp}"))(t); out != "" {
		t.Fatalf("the CRD is being deleted since %s", out)
	}
	// It leaves alone one that is not its own.
	rig.Must(s.Kubectl(ctx, "annotate", "crd", nodeGroupsCRD, "meta.helm.sh/release-name-", "meta.helm.sh/release-namespace-"))(t)
	if s.install(t, on...); inRelease() {
		t.Error("the release took over the CRD")
	}

	s.await(t, true, right{account, "update", "coordination.k8s.io", "leases", name}, right{account, "patch", "", "nodes", ""})
	for _, node := range []string{"till", "peer", "far"} {
		rig.Check(t, s.CreateNode(ctx, node, nil))
	}
	rig.Check(t, s.ApplyObjects(ctx, rig.ScopedService("default", "web"),
		rig.EndpointSlice("default", "web", "web", rig.Endpoint("10.0.0.1", "peer"), rig.Endpoint("10.0.0.2", "far"))))
	ca := filepath.Join(t.TempDir(), "ca.crt")
	rig.Check(t, rig.WriteFile(ca, s.secret(t, name+"-tls")["ca.crt"]))
	agent := s.runPod(t).NewAgent(t, rig.AgentOptions{Node: "till", CAFile: ca})
	both := []string{"10.0.0.1", "10.0.0.2"}
	rig.Check(t, agent.AwaitAddresses(ctx, "default", "web", both...))

	rig.Check(t, s.Apply(ctx, "apiVersion: apps.kubeedge.io/v1alpha1\nkind: NodeGroup\nmetadata: {name: leeds}\nspec: {nodes: [till, peer]}"))
	rig.Check(t, agent.AwaitAddresses(ctx, "default", "web", "10.0.0.1"))
	expect(t, s.Clients, "get ng leeds -o jsonpath={.status.nodeStatuses[*].selectionStatus}", "Succeeded Succeeded")
	rig.Must(s.Kubectl(ctx, "delete", "ng", "leeds"))(t)
	rig.Check(t, agent.AwaitAddresses(ctx, "default", "web", both...))

	s.install(t)
	s.await(t, false, right{account, "patch", "apps.kubeedge.io", "nodegroups/status", ""})
	s.await(t, true, right{account, "watch", "apps.kubeedge.io", "nodegroups", ""})
}
