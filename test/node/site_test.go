//go:build node

package node

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/noderig"
	"edgeproxy.io/edgeproxy/test/rig"
)

// namespace holds the tests' workloads.
const namespace = "default"

// cloud is a cluster with its proxy.
type cloud struct {
	*rig.Cluster
	proxy *rig.Proxy
}

func newCloud(t testing.TB, options rig.ClusterOptions, config string) *cloud {
	t.Helper()
	cluster := rig.NewCluster(t, options)
	return &cloud{Cluster: cluster, proxy: cluster.NewProxy(t, rig.ProxyOptions{Config: config})}
}

// edge is a node whose only way to the cluster is its agent's link.
type edge struct {
	*noderig.Node
	agent *rig.Agent
	link  *rig.Link
}

// join starts a node and waits until it is Ready.
func (c *cloud) join(t testing.TB, agent rig.AgentOptions, kubelet noderig.KubeletOptions) *edge {
	t.Helper()
	e := &edge{link: rig.NewLink(t, c.proxy.Addr)}
	agent.Servers = []string{e.link.Addr}
	e.agent = c.proxy.NewAgent(t, agent)
	kubelet.Kubeconfig = e.agent.Kubeconfig
	e.Node = c.startNode(t, agent.Node, kubelet)
	return e
}

// joinDirectly starts a node without an agent, and returns its link to the API server.
func (c *cloud) joinDirectly(t testing.TB, name string, kubelet noderig.KubeletOptions) *rig.Link {
	t.Helper()
	link := rig.NewLink(t, c.Addr)
	kubelet.Kubeconfig = rig.Must(rig.Must(c.AsNode(name))(t).Through(link.Addr))(t).Kubeconfig
	c.startNode(t, name, kubelet)
	return link
}

func (c *cloud) startNode(t testing.TB, name string, kubelet noderig.KubeletOptions) *noderig.Node {
	t.Helper()
	node := noderig.New(t, name)
	kubelet.Ready = true
	rig.Check(t, node.StartKubelet(kubelet))
	c.awaitNode(t, name, "Ready", nodeReady)
	return node
}

// reload replaces the proxy's config and waits until that is in force.
func (c *cloud) reload(t testing.TB, config string) {
	t.Helper()
	reloads := func() (float64, error) {
		return c.proxy.Metric(t.Context(), "edgeproxy_config_reloads_total", "result", "success")
	}
	before := rig.Must(reloads())(t)
	rig.Check(t, c.proxy.WriteConfig(config))
	await(t, "the proxy", "reloaded", reloads, func(now float64) bool { return now > before })
}

// await reads until holds accepts the result, and returns that.
func await[T any](t testing.TB, subject, state string, read func() (T, error), holds func(T) bool) (got T) {
	t.Helper()
	rig.Eventually(t, func() (err error) {
		if got, err = read(); err == nil && !holds(got) {
			return fmt.Errorf("%s is not %s: %+v", subject, state, got)
		}
		return err
	})
	return got
}

func awaitText(t testing.TB, want string, read func() (string, error)) {
	t.Helper()
	await(t, "the text", fmt.Sprintf("holding %q", want), read, func(got string) bool { return strings.Contains(got, want) })
}

func (c *cloud) awaitNode(t testing.TB, name, state string, holds func(*corev1.Node) bool) *corev1.Node {
	t.Helper()
	return await(t, "node "+name, state, func() (*corev1.Node, error) {
		return c.Client.CoreV1().Nodes().Get(t.Context(), name, metav1.GetOptions{})
	}, holds)
}

func nodeReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// awaitHeartbeat waits until a node renews its lease once more.
func (c *cloud) awaitHeartbeat(t testing.TB, node string) {
	t.Helper()
	since := metav1.NowMicro()
	await(t, "the lease of "+node, "renewed", func() (*metav1.MicroTime, error) {
		lease, err := c.Client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Get(t.Context(), node, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		return lease.Spec.RenewTime, nil
	}, since.Before)
}

func (c *cloud) create(t testing.TB, pod *corev1.Pod) *corev1.Pod {
	t.Helper()
	return rig.Must(c.Client.CoreV1().Pods(pod.Namespace).Create(t.Context(), pod, metav1.CreateOptions{}))(t)
}

func (c *cloud) awaitPod(t testing.TB, name, state string, holds func(*corev1.Pod) bool) *corev1.Pod {
	t.Helper()
	return await(t, "pod "+name, state, func() (*corev1.Pod, error) {
		return c.Client.CoreV1().Pods(namespace).Get(t.Context(), name, metav1.GetOptions{})
	}, holds)
}

func (c *cloud) deletePod(t testing.TB, name string) {
	t.Helper()
	rig.Check(t, c.Client.CoreV1().Pods(namespace).Delete(t.Context(), name, metav1.DeleteOptions{}))
}

// awaitGone waits for the last step of a graceful deletion, which is kubelet's.
func (c *cloud) awaitGone(t testing.TB, name string) {
	t.Helper()
	rig.Eventually(t, func() error {
		_, err := c.Client.CoreV1().Pods(namespace).Get(t.Context(), name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil
		}
		return errors.Join(err, fmt.Errorf("pod %s is not gone", name))
	})
}

func podReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// statusOf is empty for a container that kubelet has not reported.
func statusOf(pod *corev1.Pod, container string) corev1.ContainerStatus {
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name == container {
			return status
		}
	}
	return corev1.ContainerStatus{}
}

func withEnv(container corev1.Container, name, value string) corev1.Container {
	container.Env = append(container.Env, corev1.EnvVar{Name: name, Value: value})
	return container
}

func (e *edge) running(t testing.TB, pod, container string) noderig.ContainerState {
	t.Helper()
	return rig.Must(e.AwaitRunning(t.Context(), namespace, pod, container))(t)
}

func (e *edge) latest(t testing.TB, pod, container string) noderig.ContainerState {
	t.Helper()
	return rig.Must(e.Latest(namespace, pod, container))(t)
}

// containersOf asks the runtime, which needs no link.
func (e *edge) containersOf(t testing.TB, pod string) []noderig.ContainerState {
	t.Helper()
	return slices.DeleteFunc(rig.Must(e.Containers())(t), func(c noderig.ContainerState) bool { return c.Pod != pod })
}

// requireUndisturbed fails unless each container is still in the same run.
func (e *edge) requireUndisturbed(t testing.TB, containers ...noderig.ContainerState) {
	t.Helper()
	for _, before := range containers {
		if now := rig.Must(e.Latest(before.Namespace, before.Pod, before.Name))(t); now.ID != before.ID || !now.Running() {
			t.Fatalf("container %s of pod %s was disturbed: it was %+v and is %+v", before.Name, before.Pod, before, now)
		}
	}
}

func (c *cloud) review(t testing.TB, token string, audiences ...string) authenticationv1.TokenReviewStatus {
	t.Helper()
	review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token, Audiences: audiences}}
	return rig.Must(c.Client.AuthenticationV1().TokenReviews().Create(t.Context(), review, metav1.CreateOptions{}))(t).Status
}

// requireToken fails unless the API server takes token for that of pod.
func (c *cloud) requireToken(t testing.TB, token string, pod *corev1.Pod, audiences ...string) {
	t.Helper()
	status := c.review(t, token, audiences...)
	if !status.Authenticated || status.User.Username != "system:serviceaccount:"+pod.Namespace+":"+pod.Spec.ServiceAccountName ||
		!slices.Contains(status.User.Extra["authentication.kubernetes.io/pod-uid"], string(pod.UID)) {
		t.Errorf("the review of the token of pod %s for %v: %+v", pod.Name, audiences, status)
	}
}

// readFile takes a path from the top of the checkout.
func readFile(t testing.TB, path string) string {
	t.Helper()
	return string(rig.Must(os.ReadFile(filepath.Join(rig.Must(rig.Root())(t), path)))(t))
}
