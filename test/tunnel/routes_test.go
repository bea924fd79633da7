package tunnel

import (
	"fmt"
	"net"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

func (e env) views() {
	replica := e.newReplica("")
	agent := e.connect("seen", replica)
	port := e.awaitRoute("seen", 12000)
	// Another node watches through a replica that has the tunnel off.
	plain := e.NewProxy(e, rig.ProxyOptions{})
	rig.Check(e, e.Grant(e.Context(), "node-reader", rig.User("system:node:watcher"), rig.ReadRule("", "nodes")))
	for _, from := range []*rig.Clients{agent.Clients, e.connect("watcher", plain).Clients} {
		rig.Check(e, isReal(e.node(from, "seen")))
		list := rig.Must(from.Client.CoreV1().Nodes().List(e.Context(), metav1.ListOptions{FieldSelector: "metadata.name=seen"}))(e)
		rig.Check(e, isReal(&list.Items[0]))
	}

	// A write of the node's own copy is taken, and leaves the route as it was.
	own := e.node(agent.Clients, "seen")
	own.Annotations = map[string]string{"written": "by the node"}
	rig.Check(e, isReal(rig.Must(agent.Client.CoreV1().Nodes().Update(e.Context(), own, metav1.UpdateOptions{}))(e)))
	rig.Check(e, isReal(rig.Must(agent.Client.CoreV1().Nodes().UpdateStatus(e.Context(), e.node(agent.Clients, "seen"), metav1.UpdateOptions{}))(e)))
	e.awaitRoute("seen", 12000)

	e.patchStatus(agent.Clients, "seen", `{"status":{"addresses":[{"type":"InternalIP","address":"192.168.1.99"}]}}`)
	moved := corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: "192.168.1.99"}
	want := []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: replicaIP}, {Type: corev1.NodeHostName, Address: replicaIP}, moved}
	if now := e.awaitRoute("seen", 12000); now != port || !slices.Equal(e.node(e.Clients, "seen").Status.Addresses, want) {
		e.Errorf("after a new address the cluster has %v and port %d, want %v and %d", e.node(e.Clients, "seen").Status.Addresses, now, want, port)
	}
	if got := e.node(agent.Clients, "seen"); !slices.Equal(got.Status.Addresses, []corev1.NodeAddress{moved}) || portOf(got) != kubeletPort {
		e.Errorf("the node sees %v and port %d", got.Status.Addresses, portOf(got))
	}
}

func (e env) selector() {
	replica := e.newReplica("nodeSelector: tier=shop")
	e.connect("chosen", replica)
	e.connect("passed-over", replica)
	rig.Check(e, e.LabelNode(e.Context(), "chosen", "tier", "shop"))
	port := e.awaitRoute("chosen", 12000)
	rig.Check(e, isReal(e.node(e.Clients, "passed-over")))

	rig.Check(e, e.LabelNode(e.Context(), "chosen", "tier", "office"))
	e.awaitReal("chosen")
	e.awaitMetric(replica, "edgeproxy_tunnel_ports", 0)
	if conn, err := net.Dial("tcp", hostPort(port)); err == nil {
		_ = conn.Close()
		e.Error("its port is still open")
	}
}

// move takes a node to another replica while the first still counts it as connected.
func (e env) move() {
	first, second := e.newReplica(""), e.newReplica("ports: 13000-13999")
	link := rig.NewLink(e, first.Addr)
	agent := e.connect("mover", first, link.Addr)
	e.awaitRoute("mover", 12000)

	link.HalfOpen()
	link.SetTarget(second.Addr)
	rig.Check(e, agent.Restart(e.Context()))
	e.awaitRoute("mover", 13000)
	e.awaitMetric(first, "edgeproxy_tunnel_ports", 0)
	e.awaitKubectl("mover", reached)
	if e.metric(first, "edgeproxy_connected_nodes") != 1 {
		e.Fatal("the first replica has noticed that the link is dead")
	}
	for _, replica := range []*rig.Proxy{first, second} {
		if patches := e.metric(replica, "edgeproxy_tunnel_address_patches_total"); patches != 1 {
			e.Errorf("a replica has written the address %v times, want once", patches)
		}
	}

	// The replica with the live link does take the Node back.
	e.patchStatus(e.Clients, "mover", fmt.Sprintf(
		`{"metadata":{"annotations":{%q:null}},"status":{"addresses":[{"type":"Hostname","address":"mover"}],"daemonEndpoints":{"kubeletEndpoint":{"Port":10250}}}}`, annotation))
	e.awaitRoute("mover", 13000)
}

// orphans are offline when their replica dies or stops.
func (e env) orphans() {
	killed, stopped := e.newReplica(""), e.newReplica("")
	for node, replica := range map[string]*rig.Proxy{"of-killed": killed, "of-stopped": stopped} {
		agent := e.connect(node, replica)
		e.awaitRoute(node, 12000)
		rig.Eventually(e, func() error {
			if e.node(e.Clients, node).Labels["edgeproxy.io/edge"] == "" {
				return fmt.Errorf("%s has no edge label", node)
			}
			return nil
		})
		agent.Kill()
	}
	killed.Kill()
	rig.Check(e, stopped.Stop(e.Context()))
	rig.Check(e, isReal(e.node(e.Clients, "of-stopped")))
	e.newNode("in-the-cloud")
	for _, node := range []string{"of-killed", "of-stopped", "in-the-cloud"} {
		e.silence(node)
	}

	heir := e.newReplica("ports: 13000-13999")
	for _, node := range []string{"of-killed", "of-stopped"} {
		e.awaitRoute(node, 13000)
		e.awaitKubectl(node, "is offline")
	}
	rig.Check(e, isReal(e.node(e.Clients, "in-the-cloud")))

	// One comes back without edgeproxy, and its kubelet writes what it knows.
	e.patchStatus(e.Clients, "of-killed", `{"status":{"conditions":[{"type":"Ready","status":"True"}],"daemonEndpoints":{"kubeletEndpoint":{"Port":10250}}}}`)
	e.awaitReal("of-killed")
	e.awaitMetric(heir, "edgeproxy_tunnel_ports", 1)
}

// forgedRecord has a stolen node name the port of one that is offline, while the replica is down.
func (e env) forgedRecord() {
	replica := e.newReplica("")
	victim := e.connect("victim", replica)
	port := e.awaitRoute("victim", 12000)
	e.connect("thief", replica)
	e.awaitRoute("thief", 12000)
	victim.Kill()
	replica.Kill()
	e.patchStatus(rig.Must(e.AsNode("thief"))(e), "thief", fmt.Sprintf(
		`{"metadata":{"annotations":{%q:%q}},"status":{"daemonEndpoints":{"kubeletEndpoint":{"Port":%d}}}}`,
		annotation, e.node(e.Clients, "victim").Annotations[annotation], port))

	rig.Check(e, replica.Restart(e.Context()))
	e.awaitKubectl("thief", reached)
	if got := portOf(e.node(e.Clients, "thief")); got == port {
		e.Errorf("the thief has port %d, to which the victim leads", got)
	}
	e.silence("victim")
	e.awaitKubectl("victim", "node victim is offline")
}

func (e env) noPortLeft() {
	only := rig.Port(rig.Must(rig.FreeAddr())(e))
	port := int32(rig.Must(strconv.ParseInt(only, 10, 32))(e))
	replica := e.newReplica(fmt.Sprintf("ports: %[1]s-%[1]s", only))
	e.connect("early", replica)
	e.awaitRoute("early", port)
	late := e.connect("late", replica)
	e.awaitMetric(replica, "edgeproxy_tunnel_nodes_without_port", 1)
	rig.Check(e, replica.AwaitLog(e.Context(), "no tunnel port is left"))
	rig.Check(e, isReal(e.node(e.Clients, "late")))
	rig.Check(e, isReal(e.node(late.Clients, "late")))

	rig.Check(e, e.Client.CoreV1().Nodes().Delete(e.Context(), "early", metav1.DeleteOptions{}))
	e.awaitRoute("late", port)
	e.awaitMetric(replica, "edgeproxy_tunnel_nodes_without_port", 0)
	if code, body := e.call(port, e.holder("proxy", "late"), "", "/pods"); !strings.Contains(body, reached) {
		e.Errorf("the port answers %d %s to one who may use its new node", code, body)
	}
}

func (e env) off() {
	replica := e.newReplica("")
	online, offline := e.connect("stays", replica), e.connect("leaves", replica)
	e.awaitRoute("stays", 12000)
	e.awaitRoute("leaves", 12000)
	offline.Kill()
	replica.Kill()
	rig.Check(e, replica.WriteConfig(""))
	rig.Check(e, replica.Restart(e.Context()))
	e.awaitReal("stays")
	e.awaitReal("leaves")

	rig.Check(e, online.AwaitReady(e.Context()))
	if _, err := online.Kubectl(e.Context(), "logs", "-f", "stays"); !strings.Contains(fmt.Sprint(err), "tunnel.enabled") {
		e.Errorf("logs -f on the node gives %v", err)
	}
}

func (e env) reset() {
	replica := e.newReplica("")
	e.connect("left-behind", replica)
	e.newNode("untouched")
	e.awaitRoute("left-behind", 12000)
	replica.Kill()
	for _, want := range []string{"node/left-behind has its real address\n", "No Node leads to the tunnel.\n"} {
		out, err := exec.CommandContext(e.Context(), replica.Path, "tunnel-reset", "--kubeconfig", e.Kubeconfig).CombinedOutput()
		if err != nil || string(out) != want {
			e.Errorf("tunnel-reset prints %q and gives %v, want %q", out, err, want)
		}
		rig.Check(e, isReal(e.node(e.Clients, "left-behind")))
	}
}
