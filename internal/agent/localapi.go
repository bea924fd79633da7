package agent

import (
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"sync"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/agent/api"
	"edgeproxy.io/edgeproxy/internal/agent/localca"
	"edgeproxy.io/edgeproxy/internal/wire/relay"
)

func (a *agent) openCA() (err error) {
	if a.ClusterDomain, err = localca.ParseDomain(a.ClusterDomain); err != nil {
		return fmt.Errorf("--cluster-domain: %w", err)
	}
	a.ca, err = localca.Open(a.DataDir, a.Log)
	return err
}

func (a *agent) newAPI() *api.Handler {
	return api.New(api.Options{
		Store: a.store, Link: a.link, Uplink: a.link, Events: a.events, Status: a.status, CA: a.ca.PEM(),
		NodeCertificate: a.identity.Leaf, AwaitJournal: a.disk.AwaitJournal, Limits: a.limits, Metrics: a.metrics, Log: a.Log,
		Streams: relay.NewClient(a.link.OpenPipe), Tunnel: a.tunnel.Credentials,
	})
}

// serverTLS issues a certificate for the address that a client dialled. That is
// the one it reached or, if kube-proxy redirected it, that of default/kubernetes.
func (a *agent) serverTLS() *tls.Config {
	var mu sync.Mutex
	issued := map[string]*tls.Certificate{}
	return &tls.Config{
		MinVersion: tls.VersionTLS12, NextProtos: []string{"h2", "http/1.1"},
		ClientAuth: tls.VerifyClientCertIfGiven, ClientCAs: a.ca.Pool(),
		GetCertificate: func(hello *tls.ClientHelloInfo) (certificate *tls.Certificate, err error) {
			ips := append(a.serviceIPs(), hello.Conn.LocalAddr().(*net.TCPAddr).IP)
			mu.Lock()
			defer mu.Unlock()
			key := fmt.Sprint(ips)
			if issued[key] == nil {
				const maxIssued = 16
				if len(issued) == maxIssued {
					clear(issued)
				}
				issued[key], err = a.ca.Serving(a.ClusterDomain, ips)
			}
			return issued[key], err
		},
	}
}

func (a *agent) serviceIPs() (ips []net.IP) {
	service := a.store.FindAny(schema.GroupVersionResource{Version: "v1", Resource: "services"}, types.NamespacedName{Namespace: "default", Name: "kubernetes"})
	if service == nil {
		return nil
	}
	for _, ip := range gjson.GetBytes(service.JSON, "spec.clusterIPs").Array() {
		ips = append(ips, net.ParseIP(ip.String()))
	}
	return slices.DeleteFunc(ips, func(ip net.IP) bool { return ip == nil })
}
