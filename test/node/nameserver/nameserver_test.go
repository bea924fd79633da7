//go:build node && linux

// Package nameserver runs agents with a resolv.conf of their own, which takes root.
package nameserver

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"edgeproxy.io/edgeproxy/test/rig"
)

// listen takes port 53 of some loopback address. A socket that nobody reads is a silent nameserver.
func listen(t *testing.T) *net.UDPConn {
	address := &net.UDPAddr{IP: net.IPv4(127, 53, byte(rand.N(256)), byte(1+rand.N(254))), Port: 53}
	conn := rig.Must(net.ListenUDP("udp", address))(t)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// answer gives every name two addresses, of which the proxy listens on the second.
func answer(conn *net.UDPConn) {
	buffer := make([]byte, 1500)
	for {
		n, from, err := conn.ReadFrom(buffer)
		if err != nil {
			return
		}
		var m dnsmessage.Message
		if m.Unpack(buffer[:n]) != nil || len(m.Questions) != 1 {
			continue
		}
		m.Response, m.Authoritative, m.Additionals = true, true, nil
		if q := m.Questions[0]; q.Type == dnsmessage.TypeA {
			for _, ip := range [][4]byte{{127, 0, 0, 2}, {127, 0, 0, 1}} {
				m.Answers = append(m.Answers, dnsmessage.Resource{
					Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}, Body: &dnsmessage.AResource{A: ip},
				})
			}
		}
		if packed, err := m.Pack(); err == nil {
			_, _ = conn.WriteTo(packed, from) // the agent asks again
		}
	}
}

// withResolvConf returns a program that runs edgeproxy in a mount namespace with that file.
func withResolvConf(t *testing.T, content string) string {
	dir := t.TempDir()
	conf, script := filepath.Join(dir, "resolv.conf"), filepath.Join(dir, "edgeproxy")
	rig.Check(t, os.WriteFile(conf, []byte(content), 0o644))
	rig.Check(t, os.WriteFile(script, fmt.Appendf(nil,
		"#!/bin/sh\nexec unshare --mount sh -c 'mount --bind \"$0\" /etc/resolv.conf && exec \"$@\"' %q %q \"$@\"\n",
		conf, rig.Must(rig.Edgeproxy())(t)), 0o755))
	return script
}

func TestSilentFirstNameserver(t *testing.T) {
	var serving sync.WaitGroup
	t.Cleanup(serving.Wait)
	silent, working := listen(t), listen(t)
	serving.Go(func() { answer(working) })
	servers := fmt.Sprintf("nameserver %s\nnameserver %s\n", silent.LocalAddr().(*net.UDPAddr).IP, working.LocalAddr().(*net.UDPAddr).IP)

	c := rig.NewCluster(t, rig.ClusterOptions{ControllerManager: true, ControllerManagerFlags: []string{"--controllers=csrapproving,csrsigning"}})
	proxy := c.NewProxy(t, rig.ProxyOptions{})
	gateway := rig.NewConnectProxy(t, proxy.Addr)
	agents := map[string]*rig.Agent{}
	for node, options := range map[string]struct {
		rig.AgentOptions
		resolver string
	}{
		"link":                  {},
		"enrolment":             {AgentOptions: rig.AgentOptions{BootstrapToken: rig.Must(c.BootstrapToken(t.Context()))(t)}},
		"gateway":               {AgentOptions: rig.AgentOptions{Env: []string{"HTTPS_PROXY=http://gateway.test:" + rig.Port(gateway.URL[len("http://"):])}}},
		"longer-than-handshake": {resolver: "options timeout:21\n"},
	} {
		options.Node, options.NoWait = node, true
		options.Servers = []string{net.JoinHostPort(rig.ProxyHost, rig.Port(proxy.Addr))}
		options.Binary = withResolvConf(t, servers+options.resolver)
		agents[node] = proxy.NewAgent(t, options.AgentOptions)
	}
	for node, agent := range agents {
		t.Run(node, func(t *testing.T) { rig.Check(t, agent.AwaitReady(t.Context())) })
	}
}
