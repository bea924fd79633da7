package controllers

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/kube/nodegroup"
	"edgeproxy.io/edgeproxy/internal/proxy/config"
	"edgeproxy.io/edgeproxy/test/rig"
)

const (
	groupSyncs   = "edgeproxy_nodegroup_syncs_total"
	groupWrites  = "edgeproxy_nodegroup_writes_total"
	groupsNoCRD  = "edgeproxy_nodegroup_missing_crd"
	groupsPath   = "/apis/apps.kubeedge.io/v1alpha1/nodegroups"
	groupsCRD    = "../../configs/crds/nodegroups.yaml"
	groupsTester = "groups-test" // the key of a label on the Nodes of these tests
)

// groups is one test's NodeGroups and Nodes, which go when it ends.
type groups struct {
	t *testing.T
	// account has the rights of node-groups.yaml and leader-election.yaml, and no others.
	account *rig.Clients
	patches atomic.Int64 // that replicas have sent, whatever the answer
}

func newGroups(t *testing.T) *groups {
	t.Helper()
	const user = "system:serviceaccount:kube-system:node-groups"
	token := rig.Must(cluster.ServiceAccountToken(t.Context(), "kube-system", "node-groups"))(t)
	rig.Check(t, cluster.Apply(t.Context(), `
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {namespace: kube-system, name: node-groups}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: edgeproxy-leader-election}
subjects: [{kind: User, name: "`+user+`"}]`))
	rig.Check(t, cluster.Bind(t.Context(), "edgeproxy-node-groups", rig.User(user)))
	g := &groups{t: t, account: rig.Must(cluster.WithToken(token))(t)}
	t.Cleanup(func() {
		ctx := context.Background()
		g.installCRD()
		rig.Check(t, cluster.Dynamic.Resource(nodegroup.Resource()).DeleteCollection(ctx, atOnce(), metav1.ListOptions{}))
		rig.Check(t, cluster.Client.CoreV1().Nodes().DeleteCollection(ctx, atOnce(), metav1.ListOptions{LabelSelector: groupsTester}))
		rig.Check(t, cluster.Client.CoreV1().Events("default").DeleteCollection(ctx, atOnce(), groupEvents()))
	})
	return g
}

func groupEvents() metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: "type=Warning,source=edgeproxy,involvedObject.kind=" + nodegroup.Kind}
}

func grouping() config.Controllers {
	c := settings()
	c.NodeGroups.Enabled = true
	return c
}

func (g *groups) start(intercept interceptor) *replica {
	return startWith(g.t, g.account.Config, grouping(), func(req *http.Request) int {
		if req.Method == http.MethodPatch {
			g.patches.Add(1)
		}
		if intercept == nil {
			return 0
		}
		return intercept(req)
	})
}

func (g *groups) installCRD() {
	g.t.Helper()
	rig.Check(g.t, cluster.Apply(context.Background(), string(rig.Must(os.ReadFile(groupsCRD))(g.t))))
}

func (g *groups) deleteCRD() {
	g.t.Helper()
	rig.Must(cluster.Kubectl(g.t.Context(), "delete", "--timeout=1m", "-f", groupsCRD))(g.t)
}

// apply takes a name, which more of the metadata may follow, and the inside of the spec.
func (g *groups) apply(name, spec string) {
	g.t.Helper()
	rig.Check(g.t, cluster.Apply(g.t.Context(),
		fmt.Sprintf("apiVersion: apps.kubeedge.io/v1alpha1\nkind: NodeGroup\nmetadata: {name: %s}\nspec: {%s}", name, spec)))
}

func (g *groups) delete(name string) {
	g.t.Helper()
	rig.Check(g.t, cluster.Dynamic.Resource(nodegroup.Resource()).Delete(g.t.Context(), name, atOnce()))
}

func (g *groups) node(name string, labelPairs ...string) {
	g.t.Helper()
	labels := map[string]string{groupsTester: ""}
	for i := 0; i < len(labelPairs); i += 2 {
		labels[labelPairs[i]] = labelPairs[i+1]
	}
	rig.Check(g.t, cluster.CreateNode(g.t.Context(), name, labels))
}

func (g *groups) label(node, key, value string) {
	g.t.Helper()
	rig.Check(g.t, cluster.LabelNode(g.t.Context(), node, key, value))
}

func (g *groups) deleteNode(name string) {
	g.t.Helper()
	rig.Check(g.t, cluster.Client.CoreV1().Nodes().Delete(g.t.Context(), name, atOnce()))
}

// heartbeat reports a node's Ready condition. Each beat has its own time.
func (g *groups) heartbeat(node string, ready corev1.ConditionStatus, beat int) {
	g.t.Helper()
	patch := fmt.Appendf(nil, `{"status":{"conditions":[{"type":"Ready","status":%q,"lastHeartbeatTime":"%d-01-01T00:00:00Z"}]}}`, ready, 2000+beat)
	rig.Must(cluster.Client.CoreV1().Nodes().Patch(g.t.Context(), node, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status"))(g.t)
}

// labelled waits until exactly these nodes have a group, as NODE=GROUP. A ! follows a label that has no record.
func (g *groups) labelled(want ...string) {
	g.t.Helper()
	rig.Eventually(g.t, func() error {
		var got []string
		for _, node := range rig.Must(cluster.Client.CoreV1().Nodes().List(g.t.Context(), metav1.ListOptions{LabelSelector: groupsTester}))(g.t).Items {
			switch label, record := node.Labels[nodegroup.Label], node.Labels[nodegroup.RecordLabel]; {
			case label == "" && record == "":
			case label == record:
				got = append(got, node.Name+"="+label)
			default:
				got = append(got, node.Name+"="+label+"!"+record)
			}
		}
		return same(got, want)
	})
}

// status waits for a group's entries, each given as the start of NODE:READY:SELECTION:REASON.
func (g *groups) status(name string, want ...string) {
	g.t.Helper()
	rig.Eventually(g.t, func() error {
		object := rig.Must(cluster.Dynamic.Resource(nodegroup.Resource()).Get(g.t.Context(), name, metav1.GetOptions{}))(g.t)
		got := rig.Must(nodegroup.Parse(rig.Must(object.MarshalJSON())(g.t)))(g.t).Statuses
		matches := len(got) == len(want)
		for i, s := range got {
			matches = matches && strings.HasPrefix(fmt.Sprintf("%s:%s:%s:%s", s.NodeName, s.Readiness, s.Selection, s.Reason), want[i])
		}
		if !matches {
			return fmt.Errorf("the status of %s is %v, want %v", name, got, want)
		}
		return nil
	})
}

// warned waits for exactly these Events, as GROUP:REASON.
func (g *groups) warned(want ...string) {
	g.t.Helper()
	rig.Eventually(g.t, func() error {
		var got []string
		for _, e := range rig.Must(cluster.Client.CoreV1().Events("default").List(g.t.Context(), groupEvents()))(g.t).Items {
			got = append(got, e.InvolvedObject.Name+":"+e.Reason)
		}
		return same(got, want)
	})
}
