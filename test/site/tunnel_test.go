//go:build node

package site

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/noderig"
	"edgeproxy.io/edgeproxy/test/rig"
)

// strictKubelet is as kubeadm sets it up, on the port that the agent expects.
const strictKubelet = `
port: 10250
authentication: {anonymous: {enabled: false}, webhook: {enabled: true}}
authorization: {mode: Webhook}`

// shellScript serves, prints and echoes its node's name.
const shellScript = `mkdir /tmp/www; echo $NODE >/tmp/www/index.html; httpd -p 8080 -h /tmp/www
echo "log of $NODE"; while read line; do echo "$NODE heard $line"; done`

// tunnelWorld has two sites with the same addresses, each on a replica of its own.
// Only the second replica carries scrapes.
type tunnelWorld struct {
	scenario
	sites    [2]*noderig.Site
	nodes    [2]*noderig.SiteNode
	replicas [2]*rig.Proxy
}

// TestTunnel has a world of its own, since it restarts the API server and kills a replica.
func TestTunnel(t *testing.T) {
	w := newTunnelWorld(t)
	step := func(name string, run func(tunnelWorld)) {
		t.Run(name, func(t *testing.T) {
			w := w
			w.T = t
			run(w)
		})
	}
	step("default-address-order", tunnelWorld.commands)
	step("copy", tunnelWorld.largeCopy)
	step("scrapes", tunnelWorld.scrapes)
	step("from-a-pod", tunnelWorld.fromAPod)
	step("idle", tunnelWorld.idle)
	step("slow-link", tunnelWorld.slowLink)
	step("kubeadm-order-and-ca", func(w tunnelWorld) {
		w.world.APIServer.Args = append(w.world.APIServer.Args,
			"--kubelet-preferred-address-types=InternalIP,ExternalIP,Hostname", "--kubelet-certificate-authority="+w.world.CA.CertFile)
		for _, replica := range w.replicas {
			rig.Check(w, replica.AwaitLog(w.Context(), "the tunnel has its certificate"))
		}
		rig.Check(w, w.world.RestartAPIServer(w.Context()))
		for _, replica := range w.replicas {
			rig.Check(w, replica.AwaitReady(w.Context()))
		}
		w.commands()
	})
	step("killed-replica", tunnelWorld.killedReplica)
	step("off", tunnelWorld.off)
}

func tunnelConfig(ports string, scrapes bool) string {
	return fmt.Sprintf("tunnel: {enabled: true, address: %s, ports: %s, scrapes: %t}\n", noderig.IP, ports, scrapes)
}

func newTunnelWorld(t *testing.T) (w tunnelWorld) {
	world := noderig.NewWorld(t, noderig.WorldOptions{Proxy: rig.ProxyOptions{Config: tunnelConfig("11000-11099", false)}})
	w.scenario = scenario{T: t, world: world, namespace: "tunnel"}
	rig.Check(t, world.CreateNamespace(t.Context(), w.namespace))
	second := net.JoinHostPort(noderig.IP, rig.Port(rig.Must(rig.FreeAddr())(t)))
	w.replicas = [2]*rig.Proxy{world.Proxy, world.NewProxy(t, rig.ProxyOptions{
		Config:    fmt.Sprintf("listen: %s\nfilters: %s\n%s", second, noderig.DefaultFilters, tunnelConfig("11100-11199", true)),
		Addresses: []string{noderig.IP},
	})}
	for i, servers := range [][]string{{world.ProxyAddr, second}, {second, world.ProxyAddr}} {
		w.sites[i] = world.NewSite(t, noderig.SiteOptions{
			Name: []string{"leeds", "york"}[i], Agent: rig.AgentOptions{Servers: servers}, Kubelet: noderig.KubeletOptions{Config: strictKubelet},
		})
		w.nodes[i] = w.sites[i].Nodes[0]
		w.create(w.shellPod(w.nodes[i], w.nodes[i].Name))
	}
	if w.nodes[0].IP != w.nodes[1].IP {
		t.Fatalf("the nodes have the addresses %s and %s, and should share one", w.nodes[0].IP, w.nodes[1].IP)
	}
	for _, node := range w.nodes {
		w.awaitPod(node.Name, true)
	}
	return w
}

func (w tunnelWorld) shellPod(node *noderig.SiteNode, name string) *corev1.Pod {
	shell := noderig.Container("shell", shellScript)
	shell.Stdin = true
	shell.Env = []corev1.EnvVar{
		{Name: "NODE", Value: node.Name},
		{Name: "HOST_IP", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "status.hostIP"}}},
	}
	return node.Pod(w.namespace, name, shell)
}

// expect runs kubectl, whose output must contain a text.
func (w tunnelWorld) expect(as *rig.Clients, want string, args ...string) {
	w.Helper()
	if err := w.try(as, want, args...); err != nil {
		w.Error(err)
	}
}

func (w tunnelWorld) try(as *rig.Clients, want string, args ...string) error {
	out, err := as.Kubectl(w.Context(), append([]string{"-n", w.namespace}, args...)...)
	if err == nil && !strings.Contains(out, want) {
		return fmt.Errorf("kubectl %s printed %.300q, want %q", strings.Join(args, " "), out, want)
	}
	return err
}

// stream starts a kubectl that runs until the test ends.
func (w tunnelWorld) stream(as *rig.Clients, env []string, args ...string) *rig.Process {
	w.Helper()
	p := rig.Must(as.KubectlProcess(append([]string{"-n", w.namespace}, args...)...))(w)
	p.Env = env
	return rig.NewProcess(w, p)
}

// say has a node's shell read a line, and returns what it prints then.
func (w tunnelWorld) say(node *noderig.SiteNode) (answer string) {
	w.Helper()
	word := rand.Text()
	w.expect(w.world.Clients, "", "exec", node.Name, "-c", "shell", "--", "sh", "-c", "echo "+word+" >/proc/1/fd/0")
	return node.Name + " heard " + word
}

func (w tunnelWorld) commands() {
	admin := w.world.Clients
	// kubectl prefers websockets, which the API server translates. Older ones speak SPDY throughout.
	protocols := [][]string{nil, {"KUBECTL_REMOTE_COMMAND_WEBSOCKETS=false", "KUBECTL_PORT_FORWARD_WEBSOCKETS=false"}}
	for i, node := range w.nodes {
		pod := node.Name
		w.await("the first logs", func() error { return w.try(admin, "log of "+node.Name, "logs", pod, "-c", "shell") })
		w.expect(admin, node.Name+" "+node.IP, "exec", pod, "-c", "shell", "--", "sh", "-c", "echo $NODE $HOST_IP")
		if err := w.try(admin, "", "exec", pod, "-c", "shell", "--", "sh", "-c", "exit 7"); err == nil || !strings.Contains(err.Error(), "exit code 7") {
			w.Errorf("a command that ends with 7 gives %v", err)
		}
		w.expect(admin, `"nodeName":"`+node.Name+`"`, "get", "--raw", "/api/v1/nodes/"+node.Name+"/proxy/pods")

		follow := w.stream(admin, nil, "logs", "-f", pod, "-c", "shell")
		attach := w.stream(admin, protocols[i], "attach", pod, "-c", "shell")
		rig.Check(w, follow.AwaitLog(w.Context(), w.say(node)))
		w.await("attach shows what the container prints", func() error {
			if answer := w.say(node); !strings.Contains(attach.Log(), node.Name+" heard") {
				return fmt.Errorf("it has not shown %q, but %q", answer, attach.Log())
			}
			return nil
		})

		forward := w.stream(admin, protocols[i], "port-forward", "--address", "127.0.0.1", pod, ":8080")
		rig.Check(w, forward.AwaitLog(w.Context(), "-> 8080"))
		local := rig.Admin{AdminAddr: regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(forward.Log())}
		if page := rig.Must(local.Get(w.Context(), "/"))(w); strings.TrimSpace(page) != node.Name {
			w.Errorf("the forwarded port of %s serves %q", pod, page)
		}

		debug := w.stream(admin, nil, "debug", pod, "--attach", "--profile=general", "--image", noderig.Image, "--image-pull-policy=Never",
			"--env", "NODE="+node.Name, "--", "sh", "-c", "for i in $(seq 20); do echo debugging $NODE; sleep 1; done")
		rig.Check(w, debug.AwaitLog(w.Context(), "debugging "+node.Name))

		if got := w.awaitPod(pod, true).Status; got.HostIP != node.IP || len(got.HostIPs) != 1 {
			w.Errorf("pod %s has the host addresses %s and %v, want %s", pod, got.HostIP, got.HostIPs, node.IP)
		}
		for _, p := range []*rig.Process{follow, attach, forward, debug} {
			p.Kill()
		}
	}
	for _, replica := range w.replicas {
		if replica.Running() {
			w.awaitStreams(replica, 0)
		}
	}
}

func (w tunnelWorld) awaitStreams(replica *rig.Proxy, want float64) {
	w.Helper()
	w.await(fmt.Sprintf("%v streams are open", want), func() error {
		open, err := replica.Metric(w.Context(), "edgeproxy_tunnel_streams")
		if err == nil && open != want {
			return fmt.Errorf("%v are", open)
		}
		return err
	})
}

func (w tunnelWorld) largeCopy() {
	node, dir, content := w.nodes[0], w.TempDir(), make([]byte, 50_000_000)
	rig.Must(rand.Read(content))(w)
	rig.Check(w, os.WriteFile(filepath.Join(dir, "sent"), content, 0o600))
	began := time.Now()
	w.expect(w.world.Clients, "", "cp", "-c", "shell", filepath.Join(dir, "sent"), node.Name+":/shared/copy")
	w.expect(w.world.Clients, "", "cp", "-c", "shell", node.Name+":/shared/copy", filepath.Join(dir, "back"))
	w.Logf("MEASURED 50 MB to a pod and back: %.1f s", time.Since(began).Seconds())
	for _, path := range []string{filepath.Join(node.SharedDir, "copy"), filepath.Join(dir, "back")} {
		if got := rig.Must(os.ReadFile(path))(w); sha256.Sum256(got) != sha256.Sum256(content) {
			w.Errorf("%s has %d bytes that differ from the %d that were sent", path, len(got), len(content))
		}
	}
	metrics := rig.Must(w.replicas[0].Metrics(w.Context()))(w)
	for _, name := range []string{"edgeproxy_node_tunnel_sent_bytes_total", "edgeproxy_node_tunnel_received_bytes_total"} {
		if got := metrics.Sum(name, "node", node.Name); got < 50e6 || got > 52e6 {
			w.Errorf("%s is %.0f after a copy of 50 MB", name, got)
		}
	}
}

// fromAPod uses a service account's token at the first site's agent, on a pod of the other site.
func (w tunnelWorld) fromAPod() {
	agent, far := w.nodes[0].Agent, w.nodes[1]
	pod := rig.Must(agent.WithToken(rig.Must(w.world.ServiceAccountToken(w.Context(), w.namespace, "operator"))(w)))(w)
	account := rig.User("system:serviceaccount:" + w.namespace + ":operator")
	rig.Check(w, w.world.Grant(w.Context(), "tunnel-reader", account, rig.ReadRule("", "pods", "pods/log")))
	if err := w.try(pod, "", "exec", far.Name, "-c", "shell", "--", "true"); err == nil || !strings.Contains(err.Error(), "pods/exec") {
		w.Errorf("an exec without the right gives %v", err)
	}
	rig.Check(w, w.world.Grant(w.Context(), "tunnel-exec", account,
		rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"pods/exec"}, Verbs: []string{"get", "create"}}))
	w.expect(pod, far.Name, "exec", far.Name, "-c", "shell", "--", "sh", "-c", "echo $NODE")
	spdy := w.stream(pod, []string{"KUBECTL_REMOTE_COMMAND_WEBSOCKETS=false"}, "exec", far.Name, "-c", "shell", "--", "sh", "-c", "echo by SPDY from $NODE")
	rig.Check(w, spdy.Wait(w.Context()))
	if !strings.Contains(spdy.Log(), "by SPDY from "+far.Name) {
		w.Errorf("exec printed %q", spdy.Log())
	}
	follow := w.stream(pod, nil, "logs", "-f", far.Name, "-c", "shell")
	rig.Check(w, follow.AwaitLog(w.Context(), w.say(far)))
	follow.Kill()
	w.awaitStreams(w.replicas[1], 0)
}

// idle spans two of kubelet's rounds, in each of which it would undo an address that it saw.
func (w tunnelWorld) idle() {
	versions := func() (all []string) {
		for _, node := range w.nodes {
			all = append(all, rig.Must(w.world.Client.CoreV1().Nodes().Get(w.Context(), node.Name, metav1.GetOptions{}))(w).ResourceVersion)
		}
		return all
	}
	patches := func() (sum float64) {
		for _, replica := range w.replicas {
			metrics := rig.Must(replica.Metrics(w.Context()))(w)
			sum += metrics.Sum("edgeproxy_tunnel_address_patches_total") + metrics.Sum("edgeproxy_forwarded_requests_total", "verb", "patch")
		}
		return sum
	}
	// kubelet reports by itself now and then, but not in every round.
	w.await("the nodes and their replicas write no Node", func() error {
		before, patched := versions(), patches()
		w.pass(21 * time.Second)
		if after := versions(); !slices.Equal(before, after) || patches() != patched {
			return fmt.Errorf("the Nodes went from the versions %v to %v, with %v patches", before, after, patches()-patched)
		}
		return nil
	})
	for i, replica := range w.replicas {
		if got := rig.Must(replica.Metric(w.Context(), "edgeproxy_tunnel_address_patches_total", "result", "success"))(w); got != 1 {
			w.Errorf("the address of %s has been written %v times, want once", w.nodes[i].Name, got)
		}
	}
}

func (w tunnelWorld) slowLink() {
	site, node := w.sites[0], w.nodes[0]
	// Random text, faster than the link, and slowly enough not to fill the disk.
	w.create(node.Pod(w.namespace, "chatty", noderig.Container("main", "while :; do head -c 100000 /dev/urandom | base64; sleep 0.5; done")))
	w.awaitPod("chatty", true)
	rig.Check(w, site.Limit(256_000))
	follow := w.stream(w.world.Clients, nil, "logs", "-f", "chatty")
	w.await("the log flows", func() error {
		if size := len(follow.Log()); size < 100_000 {
			return fmt.Errorf("%d bytes have come", size)
		}
		return nil
	})
	began, start := time.Now(), len(follow.Log())

	w.create(w.shellPod(node, "late"))
	arrived := w.await("the new pod is on the node", func() error {
		pods, err := node.Agent.Client.CoreV1().Pods("").List(w.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=" + node.Name, ResourceVersion: "0"})
		if err == nil && !slices.ContainsFunc(pods.Items, func(p corev1.Pod) bool { return p.Name == "late" }) {
			return fmt.Errorf("it has %d others", len(pods.Items))
		}
		return err
	})
	w.measured("a new pod arrives during logs -f at 256 kbit/s", arrived.Sub(began), 5*time.Second)
	w.measured("it runs", w.awaitRun(node, "late", "shell", began).Started.Sub(began), 5*time.Second)
	w.expect(w.world.Clients, node.IP, "exec", w.awaitPod("late", true).Name, "--", "sh", "-c", "echo $HOST_IP")

	w.await("the lease is renewed", func() error {
		lease, err := w.world.Client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Get(w.Context(), node.Name, metav1.GetOptions{})
		if err == nil && lease.Spec.RenewTime.Time.Before(began.Add(5*time.Second)) {
			return fmt.Errorf("it was at %s", lease.Spec.RenewTime)
		}
		return err
	})
	if strings.Contains(node.Kubelet.Log(), "Failed to update lease") || !follow.Running() {
		w.Errorf("a lease failed, or the log ended: running is %t", follow.Running())
	}
	w.Logf("MEASURED the log meanwhile: %.0f kbit/s", float64(len(follow.Log())-start)*8/1000/time.Since(began).Seconds())
	follow.Kill()
	rig.Check(w, site.Limit(0))
	rig.Check(w, w.world.Client.CoreV1().Pods(w.namespace).Delete(w.Context(), "chatty", metav1.DeleteOptions{GracePeriodSeconds: new(int64(1))}))
}

func (w tunnelWorld) killedReplica() {
	// The API server's restart may have moved a node.
	node := w.nodes[0]
	if rig.Must(w.replicas[0].Metric(w.Context(), "edgeproxy_connected_nodes"))(w) == 0 {
		w.replicas[0], w.replicas[1] = w.replicas[1], w.replicas[0]
	} else if rig.Must(w.replicas[0].Metric(w.Context(), "edgeproxy_node_connected", "node", node.Name))(w) == 0 {
		node = w.nodes[1]
	}
	connects := rig.Must(node.Agent.Metric(w.Context(), "edgeproxy_agent_connects_total"))(w)
	w.replicas[0].Kill()
	back := w.await("the node connects again", func() error {
		now, err := node.Agent.Metric(w.Context(), "edgeproxy_agent_connects_total")
		if err == nil && now == connects {
			return fmt.Errorf("it has connected %v times", now)
		}
		return err
	})
	works := w.await("exec works", func() error {
		return w.try(w.world.Clients, node.Name, "exec", node.Name, "-c", "shell", "--", "sh", "-c", "echo $NODE")
	})
	w.measured("from the reconnect to a working exec", works.Sub(back), 15*time.Second)
	w.commands()
}

func (w tunnelWorld) off() {
	for _, replica := range w.replicas {
		if replica.Running() {
			rig.Check(w, replica.Stop(w.Context()))
		}
	}
	for _, node := range w.nodes {
		got := rig.Must(w.world.Client.CoreV1().Nodes().Get(w.Context(), node.Name, metav1.GetOptions{}))(w)
		want := []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: node.IP}, {Type: corev1.NodeHostName, Address: node.Name}}
		if !slices.Equal(got.Status.Addresses, want) || got.Status.DaemonEndpoints.KubeletEndpoint.Port != 10250 {
			w.Errorf("with no replica left, %s has %v and %v", node.Name, got.Status.Addresses, got.Status.DaemonEndpoints)
		}
	}
}
