// Package dns tests a real CoreDNS whose only way to the cluster is an agent.
package dns

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

// corefile is kubeadm's kubernetes block. Only root could put the token where a
// pod has it, so a kubeconfig holds it. It takes a port, a host and that file.
const corefile = `.:%s {
	bind %s
	errors
	kubernetes cluster.local in-addr.arpa ip6.arpa {
		pods insecure
		fallthrough in-addr.arpa ip6.arpa
		ttl 30
		kubeconfig %q
	}
}`

func TestCoreDNS(t *testing.T) {
	ctx := t.Context()
	cluster := rig.NewCluster(t, rig.ClusterOptions{})
	for node, group := range map[string]string{"edge-1": "north", "north-2": "north", "south-1": "south"} {
		rig.Check(t, cluster.CreateNode(ctx, node, map[string]string{rig.GroupLabel: group}))
	}
	service := rig.ScopedService("default", "web")
	service.Spec.ClusterIP = corev1.ClusterIPNone
	publish := func(onSouth1 string) {
		t.Helper()
		rig.Check(t, cluster.ApplyObjects(ctx, service, rig.EndpointSlice("default", "web-1", "web",
			rig.Endpoint("10.0.0.1", "edge-1"), rig.Endpoint("10.0.0.2", "north-2"), rig.Endpoint(onSouth1, "south-1"))))
	}
	publish("10.0.0.3")

	proxy := cluster.NewProxy(t, rig.ProxyOptions{Config: "filters: [{type: topology}, {type: strip}]"})
	link := rig.NewLink(t, proxy.Addr)
	agent := proxy.NewAgent(t, rig.AgentOptions{Node: "edge-1", Servers: []string{link.Addr}})
	dns := startCoreDNS(t, cluster, agent)
	dns.awaitWeb(t, "10.0.0.1", "10.0.0.2")

	t.Log("the node moves to another group")
	// The serial is the second of the last change that CoreDNS took note of, and
	// it takes none of an object whose version has stayed the same.
	before := dns.serial(t)
	rig.Eventually(t, func() error {
		if time.Now().Unix() <= int64(before) {
			return fmt.Errorf("a change now would leave the serial at %d", before)
		}
		return nil
	})
	rig.Check(t, cluster.LabelNode(ctx, "edge-1", rig.GroupLabel, "south"))
	dns.awaitWeb(t, "10.0.0.1", "10.0.0.3")
	rig.Eventually(t, func() error {
		if dns.serial(t) == before {
			return fmt.Errorf("the zone's serial is still %d", before)
		}
		return nil
	})

	t.Log("both restart without the link")
	link.Cut()
	dns.Kill()
	rig.Check(t, agent.Stop(ctx))
	publish("10.0.0.4")
	rig.Check(t, agent.Restart(ctx))
	rig.Check(t, dns.Start())
	dns.awaitWeb(t, "10.0.0.1", "10.0.0.3")

	t.Log("the link returns")
	link.Restore()
	dns.awaitWeb(t, "10.0.0.1", "10.0.0.4")
}

type coreDNS struct {
	*rig.Process
	addr string
}

// startCoreDNS runs it under a service account with the rights that kubeadm gives it.
func startCoreDNS(t *testing.T, cluster *rig.Cluster, agent *rig.Agent) coreDNS {
	t.Helper()
	rules := []rbacv1.PolicyRule{rig.ReadRule("", "endpoints", "services", "pods", "namespaces"), rig.ReadRule("discovery.k8s.io", "endpointslices")}
	for i := range rules {
		rules[i].Verbs = []string{"list", "watch"}
	}
	rig.Check(t, cluster.Grant(t.Context(), "coredns", rig.User("system:serviceaccount:kube-system:coredns"), rules...))
	account := rig.Must(agent.WithToken(rig.Must(cluster.ServiceAccountToken(t.Context(), "kube-system", "coredns"))(t)))(t)

	// The rig reserves a port by holding it for UDP on 127.0.0.1.
	host, port := "127.0.0.2", rig.Port(rig.Must(rig.FreeAddr())(t))
	dir := t.TempDir()
	config := filepath.Join(dir, "Corefile")
	rig.Check(t, rig.WriteFile(config, fmt.Appendf(nil, corefile, port, host, account.Kubeconfig)))
	return coreDNS{addr: net.JoinHostPort(host, port), Process: rig.NewProcess(t, &rig.Process{
		Name: "coredns", Path: rig.Must(rig.Tool("coredns"))(t), Args: []string{"-conf", config}, LogFile: filepath.Join(dir, "log"),
	})}
}

// ask returns the records that answer one question.
func (d coreDNS) ask(name string, kind dnsmessage.Type) ([]dnsmessage.Resource, error) {
	conn, err := net.Dial("udp", d.addr)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	message := dnsmessage.Message{Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(name), Type: kind, Class: dnsmessage.ClassINET}}}
	query, err := message.Pack()
	if err != nil {
		return nil, err
	}
	_, err = conn.Write(query)
	if err := errors.Join(err, conn.SetReadDeadline(time.Now().Add(5*time.Second))); err != nil {
		return nil, err
	}
	reply := make([]byte, 512)
	n, err := conn.Read(reply)
	if err != nil {
		return nil, err
	}
	if err = message.Unpack(reply[:n]); err == nil && len(message.Answers) == 0 {
		err = fmt.Errorf("no answer for %s: %s", name, message.RCode)
	}
	return message.Answers, err
}

// awaitWeb waits until the Service web resolves to exactly these sorted addresses.
func (d coreDNS) awaitWeb(t *testing.T, want ...string) {
	t.Helper()
	rig.Check(t, d.Await(t.Context(), func() error {
		records, err := d.ask("web.default.svc.cluster.local.", dnsmessage.TypeA)
		var got []string
		for _, record := range records {
			got = append(got, netip.AddrFrom4(record.Body.(*dnsmessage.AResource).A).String())
		}
		if slices.Sort(got); err == nil && !slices.Equal(got, want) {
			return fmt.Errorf("web resolves to %v, want %v", got, want)
		}
		return err
	}))
}

func (d coreDNS) serial(t *testing.T) uint32 {
	t.Helper()
	var records []dnsmessage.Resource
	rig.Eventually(t, func() (err error) {
		records, err = d.ask("cluster.local.", dnsmessage.TypeSOA)
		return err
	})
	return records[0].Body.(*dnsmessage.SOAResource).Serial
}
