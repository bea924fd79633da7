package render

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

const config = `apiVersion: edgeproxy.io/v1alpha1
kind: ProxyConfig
filters:
  - type: strip
  - type: topology
  - {type: cel, name: widgets, resources: [widgets.example.com, absentees.example.com], drop: true, match: "object.metadata.name == 'hidden'"}
`

const objects = `
{apiVersion: v1, kind: Pod, metadata: {name: mine}, spec: {nodeName: a, containers: [{name: c, image: i}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: theirs}, spec: {nodeName: b, containers: [{name: c, image: i}]}}
---
{apiVersion: v1, kind: Secret, metadata: {name: password}, stringData: {key: value}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions: [{name: v1beta1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
{apiVersion: example.com/v1beta1, kind: Widget, metadata: {name: shown}}
---
{apiVersion: example.com/v1beta1, kind: Widget, metadata: {name: hidden}}
`

// item has the fields of a slice, and the type and name of any object.
type item = discoveryv1.EndpointSlice

func TestRenderFromACluster(t *testing.T) {
	ctx, cluster := t.Context(), rig.NewCluster(t, rig.ClusterOptions{})
	for node, group := range map[string]string{"a": "one", "a2": "one", "b": "two"} {
		rig.Check(t, cluster.CreateNode(ctx, node, map[string]string{rig.GroupLabel: group}))
	}
	rig.Check(t, cluster.ApplyObjects(ctx, rig.ScopedService("default", "web"),
		rig.EndpointSlice("default", "web-1", "web", rig.Endpoint("10.1.0.1", "a2"), rig.Endpoint("10.1.0.2", "b"))))
	rig.Check(t, cluster.Apply(ctx, objects))
	configFile := filepath.Join(t.TempDir(), "config.yaml")
	rig.Check(t, rig.WriteFile(configFile, []byte(config)))

	run := func(t *testing.T, kubeconfig string, flags ...string) (stdout, stderr string, err error) {
		cmd := exec.CommandContext(ctx, rig.Must(rig.Edgeproxy())(t), append([]string{"render", "--config", configFile, "--kubeconfig", kubeconfig}, flags...)...)
		var out, errs strings.Builder
		cmd.Stdout, cmd.Stderr = &out, &errs
		err = cmd.Run()
		return out.String(), errs.String(), err
	}
	list := func(t *testing.T, flags ...string) (items map[string]item, stderr string) {
		stdout, stderr, err := run(t, cluster.Kubeconfig, append(flags, "-o", "json")...)
		if err != nil {
			t.Fatalf("%v: %s", err, stderr)
		}
		var decoded struct{ Items []item }
		rig.Check(t, json.Unmarshal([]byte(stdout), &decoded))
		items = map[string]item{}
		for _, i := range decoded.Items {
			items[i.Kind+" "+i.Name] = i
		}
		return items, stderr
	}

	t.Run("the node's view", func(t *testing.T) {
		items, stderr := list(t, "--node", "a")
		for name, want := range map[string]bool{
			"Node a": true, "Pod mine": true, "Service web": true, "Widget shown": true,
			"Node b": false, "Pod theirs": false, "Secret password": false, "Widget hidden": false,
		} {
			if _, got := items[name]; got != want {
				t.Errorf("%s is in the list: %t", name, got)
			}
		}
		slice := items["EndpointSlice web-1"]
		if got := rig.Addresses(slice); !slices.Equal(got, []string{"10.1.0.1"}) || slice.ManagedFields != nil {
			t.Errorf("got addresses %v and managedFields %v", got, slice.ManagedFields)
		}
		if want := "warning: the cluster has no resource absentees.example.com\n"; stderr != want {
			t.Errorf("got %q on standard error, want %q", stderr, want)
		}
	})

	t.Run("chosen resources, in several pages", func(t *testing.T) {
		const count = 510
		for i := range count {
			secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("s", i)}}
			rig.Must(cluster.Client.CoreV1().Secrets("default").Create(ctx, secret, metav1.CreateOptions{}))(t)
		}
		if items, _ := list(t, "--node", "a", "--resource", "secrets"); len(items) != count+1 {
			t.Errorf("got %d objects, want %d", len(items), count+1)
		}
	})

	t.Run("diff for an unknown node", func(t *testing.T) {
		stdout, stderr, err := run(t, cluster.Kubeconfig, "--node", "unregistered", "--diff")
		if err != nil || !strings.Contains(stdout, "Widget default/hidden: hidden by widgets") || !strings.Contains(stderr, "no Node named unregistered") {
			t.Errorf("got %v\n%s\n%s", err, stdout, stderr)
		}
	})

	t.Run("against an old config", func(t *testing.T) {
		// Only the old config names Secrets, and only the new one reads Services.
		old := filepath.Join(t.TempDir(), "old.yaml")
		rig.Check(t, rig.WriteFile(old, []byte(`{apiVersion: edgeproxy.io/v1alpha1, kind: ProxyConfig, filters: [{type: strip},
			{type: cel, name: secrets, resources: [secrets], drop: true, match: "object.metadata.name == 'password'"}]}`)))
		stdout, stderr, err := run(t, cluster.Kubeconfig, "--node", "a", "--diff", "--against", old)
		for _, want := range []string{
			"EndpointSlice default/web-1: changed by topology\n", "-  - 10.1.0.2\n", "Widget default/hidden: now hidden by widgets\n",
			"Secret default/password: now shown, was hidden by secrets\n", "1 changed, 1 hidden, 1 shown, 0 held",
		} {
			if err != nil || !strings.Contains(stdout, want) || strings.Contains(stdout, "managedFields") {
				t.Errorf("want %q and no managedFields, got %v\n%s\n%s", want, err, stdout, stderr)
			}
		}
	})

	t.Run("slices without the right to list pods", func(t *testing.T) {
		rig.Check(t, cluster.Grant(ctx, "renderer", rig.User("system:node:a2"),
			rig.ReadRule("", "nodes", "services"), rig.ReadRule("discovery.k8s.io", "endpointslices")))
		kubeconfig := rig.Must(cluster.AsNode("a2"))(t).Kubeconfig
		rig.Eventually(t, func() error {
			stdout, stderr, err := run(t, kubeconfig, "--node", "a", "--resource", "endpointslices.discovery.k8s.io")
			scoped := strings.Contains(stdout, "10.1.0.1") && !strings.Contains(stdout, "10.1.0.2")
			if err != nil || !scoped || !strings.Contains(stderr, "filters cannot read the cluster's pods") {
				return fmt.Errorf("got %w\n%s\n%s", err, stdout, stderr)
			}
			return nil
		})
	})

	t.Run("NodeGroups", func(t *testing.T) {
		rig.Check(t, cluster.CreateNode(ctx, "new", nil))
		slice := []string{"--node", "new", "--resource", "endpointslices.discovery.k8s.io", "--resource", "nodes"}
		enabledFile := filepath.Join(t.TempDir(), "config.yaml")
		rig.Check(t, rig.WriteFile(enabledFile, []byte(config+"controllers: {nodeGroups: {enabled: true}}")))
		enabled := slices.Concat(slice, []string{"--config", enabledFile})
		check := func(flags []string, group string, addresses []string, said string) {
			t.Helper()
			items, stderr := list(t, flags...)
			gotGroup, got := items["Node new"].Labels[rig.GroupLabel], rig.Addresses(items["EndpointSlice web-1"])
			if gotGroup != group || !slices.Equal(got, addresses) || !strings.Contains(stderr, said) {
				t.Errorf("got the group %q, addresses %v and\n%s", gotGroup, got, stderr)
			}
		}
		check(enabled, "", nil, "the cluster has no resource nodegroups.apps.kubeedge.io")

		rig.Check(t, cluster.Apply(ctx, string(rig.Must(os.ReadFile("../../configs/crds/nodegroups.yaml"))(t))))
		rig.Check(t, cluster.Apply(ctx, "apiVersion: apps.kubeedge.io/v1alpha1\nkind: NodeGroup\nmetadata: {name: two}\nspec: {nodes: [new, b]}"))
		check(enabled, "two", []string{"10.1.0.2"}, "changes 1 of the Nodes")
		check(slice, "", nil, "NodeGroup two does not label the Node new")

		// This account may not list NodeGroups.
		reader := rig.Must(cluster.AsNode("reader"))(t).Kubeconfig
		rig.Check(t, cluster.Grant(ctx, "reader", rig.User("system:node:reader"),
			rig.ReadRule("", "nodes", "services", "pods"), rig.ReadRule("discovery.k8s.io", "endpointslices")))
		if _, stderr, err := run(t, reader, slice...); err != nil || stderr != "" {
			t.Errorf("with the controller off: got %v\n%s", err, stderr)
		}
		if _, stderr, err := run(t, reader, enabled...); err != nil || !strings.Contains(stderr, "Nodes keep the labels that they have") {
			t.Errorf("with the controller on: got %v\n%s", err, stderr)
		}
	})

	t.Run("too few rights", func(t *testing.T) {
		stdout, stderr, err := run(t, rig.Must(cluster.AsNode("a"))(t).Kubeconfig, "--node", "a")
		if err == nil || stdout != "" || !strings.Contains(stderr, "forbidden") {
			t.Errorf("got %v\n%s\n%s", err, stdout, stderr)
		}
	})
}
