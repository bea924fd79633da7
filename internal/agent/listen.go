package agent

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// listen opens the ports. The result must be closed also after an error.
func (a *agent) listen(ctx context.Context) (*ports, error) {
	p := &ports{}
	var config net.ListenConfig
	for _, address := range a.Listen {
		if parsed, err := netip.ParseAddrPort(address); err == nil && parsed.Addr().Is4() && parsed.Addr().IsLinkLocalUnicast() {
			if err := addAddress(parsed.Addr()); err != nil {
				return p, fmt.Errorf("--listen %s: adding the address to the loopback interface, which takes CAP_NET_ADMIN: %w", address, err)
			}
		}
		l, err := config.Listen(ctx, "tcp", address)
		if err != nil {
			return p, fmt.Errorf("--listen: %w", err)
		}
		p.api = append(p.api, l)
	}
	first := *p.api[0].Addr().(*net.TCPAddr)
	if first.IP.IsUnspecified() {
		first.IP = net.IPv4(127, 0, 0, 1)
	}
	p.url = "https://" + first.String()

	if a.Admin != "" {
		l, err := config.Listen(ctx, "tcp", a.Admin)
		if err != nil {
			return p, fmt.Errorf("--admin: %w", err)
		}
		p.admin = l
	}
	return p, nil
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
				issued[key], err = a.ca.Serving(ips)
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
