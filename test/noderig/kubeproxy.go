//go:build node

package noderig

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"

	"edgeproxy.io/edgeproxy/test/rig"
)

// ProxyMode is how kube-proxy writes its rules.
type ProxyMode string

// The modes that the rig supports.
const (
	IPTables ProxyMode = "iptables"
	NFTables ProxyMode = "nftables"
)

// KubeProxyOptions configure a kube-proxy.
type KubeProxyOptions struct {
	Kubeconfig string
	Mode       ProxyMode // by default IPTables
	Flags      []string  // follow the rig's own
	Env        []string
}

// StartKubeProxy starts kube-proxy, in place of any earlier one. It does not
// wait for rules. Cluster IPs can be dialled once they are there.
func (n *Node) StartKubeProxy(options KubeProxyOptions) error {
	path, err := rig.Tool("kube-proxy")
	if err != nil {
		return err
	}
	if n.KubeProxy != nil {
		n.KubeProxy.Kill()
	}
	n.proxyMode = cmp.Or(options.Mode, IPTables)
	n.KubeProxy = &rig.Process{Name: "kube-proxy " + n.Name, Host: n.host, Path: path, Env: options.Env, LogFile: n.path("kube-proxy.log"), Args: append([]string{
		"--kubeconfig=" + options.Kubeconfig,
		"--hostname-override=" + n.Name,
		"--proxy-mode=" + string(n.proxyMode),
		"--healthz-bind-address=127.0.0.1:10256",
		// These would write settings that belong to the whole machine.
		"--conntrack-max-per-core=0",
		"--conntrack-tcp-timeout-established=0",
		"--conntrack-tcp-timeout-close-wait=0",
		"--oom-score-adj=0",
	}, options.Flags...)}
	return n.KubeProxy.Start()
}

// Rules returns the firewall rules in force, in the text of kube-proxy's mode.
// In both, an endpoint's rule holds ADDRESS:PORT.
func (n *Node) Rules() (string, error) {
	if n.proxyMode == NFTables {
		return n.host.run("nft", "list", "ruleset")
	}
	return n.host.run("iptables-save")
}

// Endpoints returns the sorted addresses to which the rules send a Service's traffic.
func (n *Node) Endpoints(namespace, service string) ([]string, error) {
	// kube-proxy leaves an old endpoint's chain behind for a while, with no way into it.
	// The first form is that of nftables, the second that of iptables.
	const jump = `(?:goto endpoint-\w+-%[1]s/\w+/[\w-]*__|"%[1]s(?::[\w-]+)? -> )([\d.]+)[/:]`
	pattern := regexp.MustCompile(fmt.Sprintf(jump, regexp.QuoteMeta(namespace+"/"+service)))
	rules, err := n.Rules()
	var addresses []string
	for _, match := range pattern.FindAllStringSubmatch(rules, -1) {
		addresses = append(addresses, match[1])
	}
	slices.Sort(addresses)
	return slices.Compact(addresses), err
}

// FlushRules empties the firewall.
func (n *Node) FlushRules() error {
	_, err := n.host.run("nft", "flush", "ruleset")
	return err
}
