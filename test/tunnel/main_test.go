// Package tunnel tests the proxy's end of the tunnel against a real API server: who
// may use a port, and where each Node leads. test/site has the real kubelets.
package tunnel

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/test/rig"
)

const (
	annotation  = "edgeproxy.io/tunnel"
	replicaIP   = "127.0.0.1"
	kubeletPort = 10250
	// reached is the agent's answer to a stream, since no kubelet runs here.
	reached = "cannot reach kubelet"
)

// A replica takes over any Node whose port is closed, so the tests run in turn, and each deletes its Nodes.
func TestTunnel(t *testing.T) {
	cluster := rig.NewCluster(t, rig.ClusterOptions{})
	for _, test := range []struct {
		name string
		run  func(env)
	}{
		{"callers", env.callers},
		{"offline", env.offline},
		{"views", env.views},
		{"selector", env.selector},
		{"move", env.move},
		{"orphans", env.orphans},
		{"forged-record", env.forgedRecord},
		{"no-port-left", env.noPortLeft},
		{"off", env.off},
		{"reset", env.reset},
		{"certificate", env.certificate},
		{"streams-of-pods", env.streamsOfPods},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(env{T: t, Cluster: cluster}) })
	}
}

type env struct {
	*testing.T
	*rig.Cluster
}

// newReplica takes keys of the section tunnel. The ports lie below the rig's.
func (e env) newReplica(keys string) *rig.Proxy {
	e.Helper()
	return e.NewProxy(e, rig.ProxyOptions{Config: config(keys), Env: []string{"POD_IP=" + replicaIP}})
}

func config(keys string) string {
	if !strings.Contains(keys, "ports:") {
		keys = "ports: 12000-12999, " + keys
	}
	return "tunnel: {enabled: true, " + keys + "}"
}

func realAddresses(node string) []corev1.NodeAddress {
	return []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "192.168.1.11"}, {Type: corev1.NodeHostName, Address: node}}
}

// newNode makes a Node as kubelet would, with a pod of the same name.
func (e env) newNode(name string) {
	e.Helper()
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: corev1.NodeStatus{Addresses: realAddresses(name)}}
	node.Status.DaemonEndpoints.KubeletEndpoint.Port = kubeletPort
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	rig.Must(e.Client.CoreV1().Nodes().Create(e.Context(), node, metav1.CreateOptions{}))(e)
	e.Cleanup(func() { _ = e.Client.CoreV1().Nodes().Delete(context.Background(), name, metav1.DeleteOptions{}) }) // it may be gone
	rig.Must(e.Client.CoreV1().Pods("default").Create(e.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.PodSpec{NodeName: name, Containers: []corev1.Container{{Name: "main", Image: "none"}}},
	}, metav1.CreateOptions{}))(e)
}

// connect makes a Node and starts its agent, whose kubelet is a closed port.
func (e env) connect(name string, replica *rig.Proxy, servers ...string) *rig.Agent {
	e.Helper()
	e.newNode(name)
	return replica.NewAgent(e, rig.AgentOptions{Node: name, Servers: servers, Flags: []string{"--kubelet", "https://" + rig.Must(rig.FreeAddr())(e)}})
}

func (e env) node(from *rig.Clients, name string) *corev1.Node {
	e.Helper()
	return rig.Must(from.Client.CoreV1().Nodes().Get(e.Context(), name, metav1.GetOptions{}))(e)
}

func (e env) patchStatus(as *rig.Clients, node, patch string) {
	e.Helper()
	rig.Must(as.Client.CoreV1().Nodes().Patch(e.Context(), node, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, "status"))(e)
}

// silence gives a Node the cluster's verdict on one that does not report.
func (e env) silence(node string) {
	e.Helper()
	e.patchStatus(e.Clients, node, `{"status":{"conditions":[{"type":"Ready","status":"Unknown"}]}}`)
}

func portOf(node *corev1.Node) int32 { return node.Status.DaemonEndpoints.KubeletEndpoint.Port }

// awaitRoute waits until a Node leads to a port from first on, in a range of a thousand, and returns it.
func (e env) awaitRoute(name string, first int32) (port int32) {
	e.Helper()
	rig.Eventually(e, func() error {
		node := e.node(e.Clients, name)
		if port = portOf(node); port < first || port >= first+1000 || node.Status.Addresses[0].Address != replicaIP {
			return fmt.Errorf("%s leads to %v, port %d", name, node.Status.Addresses, port)
		}
		return nil
	})
	return port
}

func isReal(node *corev1.Node) error {
	if _, marked := node.Annotations[annotation]; marked || portOf(node) != kubeletPort || !slices.Equal(node.Status.Addresses, realAddresses(node.Name)) {
		return fmt.Errorf("%s has %v, port %d and the annotations %v", node.Name, node.Status.Addresses, portOf(node), node.Annotations)
	}
	return nil
}

func (e env) awaitReal(name string) {
	e.Helper()
	rig.Eventually(e, func() error { return isReal(e.node(e.Clients, name)) })
}

// awaitKubectl waits until both logs and exec of a node's pod fail with a text.
func (e env) awaitKubectl(node, text string) {
	e.Helper()
	for _, args := range [][]string{{"logs", node}, {"exec", node, "--", "true"}} {
		rig.Eventually(e, func() error {
			if _, err := e.Kubectl(e.Context(), args...); !strings.Contains(fmt.Sprint(err), text) {
				return fmt.Errorf("got %w, want %q", err, text)
			}
			return nil
		})
	}
}

func (e env) metric(replica *rig.Proxy, name string, labelPairs ...string) float64 {
	e.Helper()
	return rig.Must(replica.Metric(e.Context(), name, labelPairs...))(e)
}

func (e env) awaitMetric(replica *rig.Proxy, name string, want float64) {
	e.Helper()
	rig.Eventually(e, func() error {
		if got := e.metric(replica, name); got != want {
			return fmt.Errorf("%s is %v, want %v", name, got, want)
		}
		return nil
	})
}

// credential is what a caller of a port shows.
type credential struct {
	cert  *rig.Certificate
	token string
}

func (e env) call(port int32, as credential, method, path string) (code int, body string) {
	e.Helper()
	config := &tls.Config{InsecureSkipVerify: true} // as the API server does by default
	if as.cert != nil {
		config.Certificates = []tls.Certificate{as.cert.TLS}
	}
	request := rig.Must(http.NewRequestWithContext(e.Context(), cmp.Or(method, http.MethodGet), "https://"+hostPort(port)+path, nil))(e)
	if as.token != "" {
		request.Header.Set("Authorization", "Bearer "+as.token)
	}
	response, err := (&http.Transport{TLSClientConfig: config, DisableKeepAlives: true}).RoundTrip(request)
	rig.Check(e, err)
	defer func() { _ = response.Body.Close() }()
	return response.StatusCode, string(rig.Must(io.ReadAll(response.Body))(e))
}

func hostPort(port int32) string { return net.JoinHostPort(replicaIP, strconv.Itoa(int(port))) }
