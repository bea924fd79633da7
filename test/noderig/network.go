//go:build node

package noderig

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"edgeproxy.io/edgeproxy/test/rig"
)

// requestTimeout bounds one request or look-up. The resolver would try again
// after that long, and so hide a lost packet.
const requestTimeout = 5 * time.Second

// Network makes requests from the network namespace of a node or a pod, as a
// program in there would, and starts no process for them. It lasts until the
// node loses its power.
type Network struct {
	path string // of the namespace
}

// Network returns the node's own network.
func (n *SiteNode) Network() Network { return Network{path: n.host.proc("ns/net")} }

// PodNetwork returns the network of a running container.
func (n *SiteNode) PodNetwork(c ContainerState) (Network, error) {
	stateJSON, err := n.host.run("runc", "--root", n.runcRoot(), "state", c.ID)
	if err != nil {
		return Network{}, err
	}
	var state struct{ PID int }
	err = json.Unmarshal([]byte(stateJSON), &state)
	return Network{path: n.host.proc("root/proc", strconv.Itoa(state.PID), "ns/net")}, err
}

// PodIP returns the address of a running container. It needs no link.
func (n *SiteNode) PodIP(c ContainerState) (string, error) {
	out, err := n.Exec(c, "hostname -i")
	return strings.TrimSpace(out), err
}

// Do implements rig.Host, so rig.Dialer can open any other connection.
func (n Network) Do(f func() error) error { return enter(f, n.path) }

// Get returns the body at a URL whose host is an IP address, over a new
// connection. Any status but 200 is an error.
func (n Network) Get(ctx context.Context, url string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	client := http.Client{Timeout: requestTimeout, Transport: &http.Transport{DialContext: rig.Dialer(n), DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("GET %s: %s", url, response.Status)
	}
	return string(body), err
}

// Lookup asks a DNS server, such as DNSAddress, for the IPv4 addresses of a Service.
func (n Network) Lookup(ctx context.Context, server, namespace, service string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return rig.Dialer(n)(ctx, network, net.JoinHostPort(server, "53"))
	}}
	ips, err := resolver.LookupIP(ctx, "ip4", service+"."+namespace+".svc."+clusterDomain+".")
	if failure, ok := errors.AsType[*net.DNSError](err); ok {
		// The resolver names the machine's server, which it did not ask.
		failure.Server = server
	}
	var addresses []string
	for _, ip := range ips {
		addresses = append(addresses, ip.String())
	}
	return addresses, err
}
