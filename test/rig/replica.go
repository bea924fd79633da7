package rig

import (
	"fmt"
	"strings"
	"testing"
)

// Replica is a proxy that reaches the API server over a Link of its own.
type Replica struct {
	*Proxy
	Uplink *Link
}

// NewReplica starts a replica that ends with the test. It sets options.Kubeconfig.
func (c *Cluster) NewReplica(t testing.TB, options ProxyOptions) Replica {
	t.Helper()
	uplink := NewLink(t, c.Addr)
	options.Kubeconfig = Must(c.Through(uplink.Addr))(t).Kubeconfig
	return Replica{c.NewProxy(t, options), uplink}
}

// MakePeers restarts replicas as the chart sets them up: with one certificate, and
// each among its own peers. Their config is otherwise empty.
func MakePeers(t testing.TB, replicas ...Replica) {
	t.Helper()
	var addresses []string
	for _, r := range replicas {
		r.Kill()
		addresses = append(addresses, fmt.Sprintf("%q", r.AdminAddr))
	}
	for _, r := range replicas {
		Check(t, replicas[0].Cert.CopyTo(r.Cert.CertFile, r.Cert.KeyFile))
		Check(t, r.WriteConfig("peers: ["+strings.Join(addresses, ", ")+"]"))
		Check(t, r.Restart(t.Context()))
	}
}
