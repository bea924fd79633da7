package config

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"edgeproxy.io/edgeproxy/internal/kube/resourcename"
)

// check reports values that have the right type but cannot work.
func (c *Config) check(p *problems) {
	c.checkAddresses(p)
	c.Tunnel.check(p)

	if c.TLS != (TLS{}) {
		for _, f := range [][2]string{{"certFile", c.TLS.CertFile}, {"keyFile", c.TLS.KeyFile}, {"clientCAFile", c.TLS.ClientCAFile}} {
			if f[1] == "" {
				p.addf("tls."+f[0], "missing; tls needs certFile, keyFile and clientCAFile")
			}
		}
	}

	election, collector := c.Controllers.LeaderElection, c.Controllers.GarbageCollector
	atLeast := func(path string, value, least time.Duration) {
		if value < least {
			p.addf(path, "%s is too short; the least is %s", value, least)
		}
	}
	const shortest = 10 * time.Millisecond // anything less is a busy loop
	atLeast("gracePeriod", c.GracePeriod.Duration, shortest)
	atLeast("forgetNodesAfter", c.ForgetNodesAfter.Duration, shortest)
	atLeast("accessRecheck", c.AccessRecheck.Duration, shortest)
	atLeast("controllers.garbageCollector.period", collector.Period.Duration, shortest)
	// A Lease counts in whole seconds.
	atLeast("controllers.leaderElection.leaseDuration", election.LeaseDuration.Duration, time.Second)

	valid := func(path, value, what string, faults []string) {
		if len(faults) > 0 {
			p.addf(path, "%q is not %s", value, what)
		}
	}
	const nameRule = " (lower-case letters, digits, - and .)"
	for i, name := range c.DeniedNodes {
		valid(fmt.Sprintf("deniedNodes[%d]", i), name, "a node name"+nameRule, validation.IsDNS1123Subdomain(name))
	}
	for i, key := range c.Metrics.GroupLabels {
		valid(fmt.Sprintf("metrics.groupLabels[%d]", i), key, "a label key such as example.com/site", validation.IsQualifiedName(key))
	}
	for group, megabytes := range c.Metrics.GroupBudgetMegabytes {
		path := "metrics.groupBudgetMegabytes." + group
		valid(path, group, "a group's name, which is the value of a label", validation.IsValidLabelValue(group))
		if megabytes < 0 {
			p.addf(path, "%d is below 0, which means no limit", megabytes)
		}
	}
	valid("controllers.leaderElection.name", election.Name, "a Lease name"+nameRule, validation.IsDNS1123Subdomain(election.Name))
	if election.Namespace != "" {
		valid("controllers.leaderElection.namespace", election.Namespace, "a namespace name (lower-case letters, digits and -)",
			validation.IsDNS1123Label(election.Namespace))
	}
	if _, err := labels.Parse(c.Controllers.Autonomy.NodeSelector); err != nil {
		p.addf("controllers.autonomy.nodeSelector", "%q is not a label selector such as tier=edge: %v", c.Controllers.Autonomy.NodeSelector, err)
	}
	for i, name := range collector.Referrers {
		path := fmt.Sprintf("controllers.garbageCollector.referrers[%d]", i)
		if resource, err := resourcename.Parse(name); err != nil {
			p.addf(path, "%v", err)
		} else if resource.String() != name {
			// The collector, and the chart that grants it rights, take the name as it stands.
			p.addf(path, "write %q in full, as %q", name, resource.String())
		}
	}
}

func (c *Config) checkAddresses(p *problems) {
	const form = "%q is not an address; write HOST:PORT, or :PORT for every interface"
	listenHost, listenPort, ok := splitAddress(c.Listen)
	if !ok {
		p.addf("listen", form, c.Listen)
	}
	adminHost, adminPort, ok := splitAddress(c.Admin)
	if !ok {
		p.addf("admin", form, c.Admin)
	}
	if listenPort != 0 && listenPort == adminPort && (listenHost == adminHost || listenHost == "" || adminHost == "") {
		p.addf("admin", "listen uses port %d too; give each a port of its own", adminPort)
	}
	for i, peer := range c.Peers {
		if host, port, _ := splitAddress(peer); host == "" || port == 0 {
			p.addf(fmt.Sprintf("peers[%d]", i), "%q is not an address; write HOST:PORT", peer)
		}
	}
}

func splitAddress(address string) (host string, port uint64, ok bool) {
	host, portText, splitErr := net.SplitHostPort(address)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	_, ipErr := netip.ParseAddr(host)
	badHost := ipErr != nil && strings.ContainsAny(host, "/@*: \t")
	if splitErr != nil || portErr != nil || badHost {
		return "", 0, false
	}
	return host, port, true
}
