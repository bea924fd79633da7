package e2e

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/internal/kube/edgelabel"
	"edgeproxy.io/edgeproxy/test/rig"
)

// rootCA is the one ConfigMap that an agent changes by itself.
const rootCA = "kube-root-ca.crt"

const topologyConfig = "filters: [{type: topology}]"

// site is one test's namespace and proxy. The namespace starts without ConfigMaps.
type site struct {
	*testing.T
	namespace string
	proxy     *rig.Proxy
}

// newSite also makes the test parallel.
func newSite(t *testing.T, config string, flags ...string) *site {
	t.Helper()
	t.Parallel()
	s := &site{T: t, namespace: newNamespace(t), proxy: cluster.NewProxy(t, rig.ProxyOptions{Config: config, Flags: flags})}
	s.remove(rootCA)
	return s
}

// run runs a subtest on the same site.
func (s *site) run(name string, test func(*site)) {
	s.Run(name, func(t *testing.T) { test(&site{t, s.namespace, s.proxy}) })
}

// edge is a node's agent with a link of its own.
type edge struct {
	*rig.Agent
	link *rig.Link
}

// join creates a Node and starts its agent. The Node has the edge label from the
// start, so that it does not change under the test.
func (s *site) join(labels map[string]string, flags ...string) *edge {
	s.Helper()
	link, all := rig.NewLink(s, s.proxy.Addr), map[string]string{edgelabel.Key: edgelabel.Value}
	maps.Copy(all, labels)
	return &edge{s.proxy.NewAgent(s, rig.AgentOptions{Node: newNode(s.T, all), Servers: []string{link.Addr}, Flags: flags}), link}
}

// joinWriter is join for a node that may do anything to ConfigMaps.
func (s *site) joinWriter(labels map[string]string, flags ...string) *edge {
	s.Helper()
	e := s.join(labels, flags...)
	s.grant(e.user(), fullRule("", "configmaps"))
	return e
}

// joinWithoutWatch is joinWriter for a node whose lists are forwarded.
func (s *site) joinWithoutWatch() *edge {
	s.Helper()
	e, rule := s.join(nil), fullRule("", "configmaps")
	rule.Verbs = slices.DeleteFunc(rule.Verbs, func(verb string) bool { return verb == "watch" })
	s.grant(e.user(), rule)
	return e
}

func inGroup(group string) map[string]string { return map[string]string{rig.GroupLabel: group} }

func (e *edge) user() rbacv1.Subject { return rig.User("system:node:" + e.Node) }

func fullRule(group string, resources ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: resources,
		Verbs: []string{"get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"}}
}

// grant returns a function that takes the rights away again.
func (s *site) grant(subject rbacv1.Subject, rules ...rbacv1.PolicyRule) (revoke func()) {
	s.Helper()
	role := unique("role")
	rig.Check(s, cluster.Grant(s.Context(), role, subject, rules...))
	return func() { rig.Check(s, cluster.Unbind(s.Context(), role, subject)) }
}

// cut takes a node's link down, and waits until its agent knows.
func (s *site) cut(e *edge) {
	s.Helper()
	e.link.Cut()
	s.awaitMetric(e.Admin, 0, "edgeproxy_agent_connected")
}

func (s *site) restore(e *edge) {
	s.Helper()
	e.link.Restore()
	rig.Check(s, e.AwaitReady(s.Context()))
}

// reload replaces the proxy's config and waits until it has taken effect.
func (s *site) reload(config string) {
	s.Helper()
	before := s.metric(s.proxy.Admin, "edgeproxy_config_reloads_total", "result", "success")
	rig.Check(s, s.proxy.WriteConfig(config))
	rig.Check(s, s.proxy.Signal(syscall.SIGHUP))
	s.awaitAbove(s.proxy.Admin, before, "edgeproxy_config_reloads_total", "result", "success")
}

// apply applies manifests, in which NAMESPACE stands for the site's.
func (s *site) apply(format string, args ...any) {
	s.Helper()
	rig.Check(s, cluster.Apply(s.Context(), strings.ReplaceAll(fmt.Sprintf(format, args...), "NAMESPACE", s.namespace)))
}

// put creates or updates a ConfigMap in the cluster.
func (s *site) put(name, value string) {
	s.Helper()
	s.apply("apiVersion: v1\nkind: ConfigMap\nmetadata: {namespace: NAMESPACE, name: %q}\ndata: {value: %q}", name, value)
}

func (s *site) remove(name string) {
	s.Helper()
	rig.Check(s, cluster.Client.CoreV1().ConfigMaps(s.namespace).Delete(s.Context(), name, metav1.DeleteOptions{}))
}

// stored returns a ConfigMap as the cluster has it.
func (s *site) stored(name string) *corev1.ConfigMap {
	s.Helper()
	return rig.Must(cluster.Client.CoreV1().ConfigMaps(s.namespace).Get(s.Context(), name, metav1.GetOptions{}))(s)
}

// schedule puts a pod on a node. It uses the Secrets that are named.
func (s *site) schedule(name, node string, secrets ...string) *corev1.Pod {
	s.Helper()
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "main", Image: "example.com/app"}}},
	}
	for _, secret := range secrets {
		pod.Spec.ImagePullSecrets = append(pod.Spec.ImagePullSecrets, corev1.LocalObjectReference{Name: secret})
	}
	return rig.Must(cluster.Client.CoreV1().Pods(s.namespace).Create(s.Context(), pod, metav1.CreateOptions{}))(s)
}

// publish gives the scoped Service "web" one endpoint on each node: 10.0.0.1 and so on.
func (s *site) publish(nodes ...string) {
	s.Helper()
	slice := rig.EndpointSlice(s.namespace, "web", "web")
	for i, node := range nodes {
		slice.Endpoints = append(slice.Endpoints, rig.Endpoint(fmt.Sprintf("10.0.0.%d", i+1), node))
	}
	rig.Check(s, cluster.ApplyObjects(s.Context(), rig.ScopedService(s.namespace, "web"), slice))
}

func (s *site) awaitAddresses(e *edge, want ...string) {
	s.Helper()
	rig.Check(s, e.AwaitAddresses(s.Context(), s.namespace, "web", want...))
}

// defineGadgets installs a custom resource of the test's own.
func (s *site) defineGadgets(group string) schema.GroupVersionResource {
	s.Helper()
	s.apply(readGadgetDefinition, group)
	return schema.GroupVersionResource{Group: group, Version: "v1", Resource: "gadgets"}
}

func (s *site) putGadget(group, name, colour string) {
	s.Helper()
	s.apply("apiVersion: %s/v1\nkind: Gadget\nmetadata: {namespace: NAMESPACE, name: %s}\nspec: {colour: %q}", group, name, colour)
}

// awaitValues waits until a list of the ConfigMaps is as in "a=1 b=2".
func (s *site) awaitValues(c *rig.Clients, want string) {
	s.Helper()
	rig.Eventually(s, func() error {
		list, err := c.Client.CoreV1().ConfigMaps(s.namespace).List(s.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		var got []string
		for _, item := range list.Items {
			got = append(got, item.Name+"="+item.Data["value"])
		}
		return differs("the ConfigMaps", strings.Join(got, " "), want)
	})
}

func (s *site) metric(of rig.Admin, name string, labelPairs ...string) float64 {
	s.Helper()
	return rig.Must(of.Metric(s.Context(), name, labelPairs...))(s)
}

func (s *site) awaitMetric(of rig.Admin, want float64, name string, labelPairs ...string) {
	s.Helper()
	rig.Eventually(s, func() error {
		return differs(fmt.Sprint(name, labelPairs), s.metric(of, name, labelPairs...), want)
	})
}

func (s *site) awaitAbove(of rig.Admin, floor float64, name string, labelPairs ...string) {
	s.Helper()
	rig.Eventually(s, func() error {
		if got := s.metric(of, name, labelPairs...); got <= floor {
			return fmt.Errorf("%s%v is %v, want more than %v", name, labelPairs, got, floor)
		}
		return nil
	})
}

// sentObjects counts what the proxy has sent to a node.
func (s *site) sentObjects(e *edge) float64 {
	s.Helper()
	return s.metric(s.proxy.Admin, "edgeproxy_node_sent_objects_total", "node", e.Node)
}

// onDisk reports whether any file in an agent's data folder holds text.
func (s *site) onDisk(e *edge, text string) bool {
	s.Helper()
	return slices.ContainsFunc(rig.Must(os.ReadDir(e.DataDir))(s), func(entry os.DirEntry) bool {
		data, err := os.ReadFile(filepath.Join(e.DataDir, entry.Name()))
		if !os.IsNotExist(err) {
			rig.Check(s, err)
		}
		return bytes.Contains(data, []byte(text))
	})
}

func (s *site) awaitOnDisk(e *edge, text string, want bool) {
	s.Helper()
	rig.Eventually(s, func() error { return differs(fmt.Sprintf("%.40q is on disk", text), s.onDisk(e, text), want) })
}

// same fails the test, and lets it go on, unless got is want.
func (s *site) same(what string, got, want any) {
	s.Helper()
	if err := differs(what, got, want); err != nil {
		s.Error(err)
	}
}

func (s *site) contains(what, text, want string) {
	s.Helper()
	if !strings.Contains(text, want) {
		s.Errorf("%s lacks %q:\n%s", what, want, text)
	}
}

func (s *site) lacks(what, text, unwanted string) {
	s.Helper()
	if strings.Contains(text, unwanted) {
		s.Errorf("%s holds %q:\n%s", what, unwanted, text)
	}
}

// differs compares values as they print.
func differs(what string, got, want any) error {
	if fmt.Sprint(got) != fmt.Sprint(want) {
		return fmt.Errorf("%s: got %v, want %v", what, got, want)
	}
	return nil
}
