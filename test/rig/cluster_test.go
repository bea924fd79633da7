package rig_test

import (
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

func TestCluster(t *testing.T) {
	cluster := rig.NewCluster(t, rig.ClusterOptions{ControllerManager: true, ControllerManagerFlags: []string{"--controllers=serviceaccount"}})
	ctx := t.Context()
	rig.Check(t, cluster.CreateNamespace(ctx, "shop"))
	rig.Check(t, cluster.CreateNode(ctx, "edge-1", nil))
	rig.Check(t, cluster.ApplyObjects(ctx, rig.ScopedService("shop", "web"), rig.EndpointSlice("shop", "web-1", "web", rig.Endpoint("10.0.0.1", "edge-1"))))

	t.Run("a node reads slices only once it is bound", func(t *testing.T) {
		node := rig.Must(cluster.AsNode("edge-1"))(t)
		if _, err := node.ServiceAddresses(ctx, "shop", "web"); !apierrors.IsForbidden(err) {
			t.Fatalf("got %v, want Forbidden", err)
		}
		rig.Check(t, cluster.BindNodeProxier(ctx))
		rig.Must(node.ServiceAddresses(ctx, "shop", "web"))(t)
	})

	t.Run("a wrong CA and an expired certificate are refused", func(t *testing.T) {
		expired := rig.NodeSpec("edge-1")
		expired.Lifetime = -time.Hour
		wrongCA := rig.Must(rig.NewCA(t.TempDir()))(t)
		for _, cert := range []*rig.Certificate{rig.Must(wrongCA.Issue(rig.NodeSpec("edge-1")))(t), rig.Must(cluster.CA.Issue(expired))(t)} {
			_, err := rig.Must(cluster.WithCertificate(cert))(t).ServiceAddresses(ctx, "shop", "web")
			if !apierrors.IsUnauthorized(err) {
				t.Errorf("got %v, want Unauthorized", err)
			}
		}
	})

	t.Run("tokens authenticate", func(t *testing.T) {
		for user, token := range map[string]string{
			"system:serviceaccount:shop:app": rig.Must(cluster.ServiceAccountToken(ctx, "shop", "app"))(t),
			"system:bootstrap:":              rig.Must(cluster.BootstrapToken(ctx))(t),
		} {
			if out := rig.Must(rig.Must(cluster.WithToken(token))(t).Kubectl(ctx, "auth", "whoami"))(t); !strings.Contains(out, user) {
				t.Errorf("no %s in %s", user, out)
			}
		}
	})

	t.Run("kubectl follows a custom resource", func(t *testing.T) {
		rig.Check(t, cluster.Apply(ctx, `
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
{apiVersion: example.com/v1, kind: Widget, metadata: {name: first}}
`))
		kubectl := rig.NewProcess(t, rig.Must(cluster.KubectlProcess("get", "widgets", "-w"))(t))
		rig.Check(t, kubectl.AwaitLog(ctx, "first"))
		rig.Check(t, cluster.Apply(ctx, "apiVersion: example.com/v1\nkind: Widget\nmetadata: {name: second}"))
		rig.Check(t, kubectl.AwaitLog(ctx, "second"))
	})

	t.Run("the controller manager works", func(t *testing.T) {
		rig.Check(t, cluster.ControllerManager.Await(ctx, func() error {
			_, err := cluster.Client.CoreV1().ServiceAccounts("kube-public").Get(ctx, "default", metav1.GetOptions{})
			return err
		}))
	})

	t.Run("a restore goes back in time", func(t *testing.T) {
		snapshot := rig.Must(cluster.Snapshot(ctx))(t)
		rig.Check(t, cluster.ApplyObjects(ctx, rig.EndpointSlice("shop", "web-1", "web", rig.Endpoint("10.0.0.2", "edge-1"))))
		rig.Check(t, cluster.AwaitAddresses(ctx, "shop", "web", "10.0.0.2"))
		rig.Check(t, cluster.Compact(ctx))
		rig.Check(t, cluster.Compact(ctx))
		rig.Check(t, cluster.Restore(ctx, snapshot))
		rig.Check(t, cluster.AwaitAddresses(ctx, "shop", "web", "10.0.0.1"))
	})
}
