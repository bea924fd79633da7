// Package join is `edgeproxy join` and `edgeproxy leave`: it makes a machine a node, and undoes that.
//
// Join works in two halves. The first checks the machine and the proxy and gets the
// node's certificate, all in memory. Only the second writes, and it takes everything
// back if a file cannot be written or a unit does not start.
package join

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"edgeproxy.io/edgeproxy/internal/certs"
	"edgeproxy.io/edgeproxy/internal/wire/enrolment"
)

// Target says where a command acts.
type Target struct {
	// Root is the folder that stands for /. Below any other, nothing is started or stopped.
	Root          string
	DryRun        bool
	Out, Warnings io.Writer
}

// Options are the flags of join.
type Options struct {
	Target
	Settings
	Token string
	// CA is PEM text in which to look for the proxy's CA, beside what the proxy offers.
	CA           string
	IgnoreChecks []string
	// Timeout bounds the enrolment, and again the start.
	Timeout time.Duration
}

type joiner struct {
	Options
	printer
	tree    *tree
	last    *record // nil on the first run
	machine machine

	proxy      *proxy
	proxyCAs   []byte
	clusterCAs string
	cluster    enrolment.Cluster
}

// Join makes the machine a node, or brings one that has joined up to date. Its error never holds the token.
func Join(ctx context.Context, options Options) error {
	j := &joiner{Options: options, printer: printer{options.Out, options.Warnings, options.Token}}
	return Redact(j.run(ctx), j.Token)
}

func (j *joiner) run(ctx context.Context) (err error) {
	if j.tree, err = openTree(j.Root); err != nil {
		return err
	}
	defer j.tree.close()
	files, err := j.prepare(ctx)
	if err != nil {
		return fmt.Errorf("%w\nNothing was changed on this machine", err)
	}
	if j.DryRun {
		j.preview(files)
		return nil
	}
	if err := j.install(ctx, files); err != nil {
		return err
	}
	if !j.tree.live() {
		j.say("Node %s is set up below %s. Nothing was started: it joins when that system boots.", j.NodeName, j.tree.root)
		j.say("Before that, make the agent's user: systemd-sysusers --root %s", j.tree.root)
		return nil
	}
	return j.awaitNode(ctx)
}

// prepare is the half that writes nothing. It returns the files that the machine should have.
func (j *joiner) prepare(ctx context.Context) ([]file, error) {
	ctx, cancel := context.WithTimeout(ctx, j.Timeout)
	defer cancel()
	if err := j.settle(); err != nil {
		return nil, err
	}
	if err := j.inspect(ctx); err != nil {
		return nil, err
	}
	if err := j.findProxy(ctx); err != nil {
		return nil, err
	}
	if stored, _ := j.tree.read(clusterCAFile); j.last != nil && disjoint(stored, []byte(j.clusterCAs)) {
		return nil, fmt.Errorf("this machine has already joined another cluster, as node %s through %s; run 'edgeproxy leave' first",
			j.last.NodeName, strings.Join(j.last.Servers, ","))
	}
	if j.last != nil {
		j.say("This machine has already joined this cluster, as node %s. Bringing it up to date.", j.NodeName)
	}
	enrolled, err := j.learnCluster(ctx)
	if err != nil {
		return nil, err
	}
	j.chooseAddress()
	files, err := j.files()
	if err != nil || enrolled {
		return files, err
	}
	var certPEM, keyPEM []byte
	if !j.DryRun {
		if certPEM, keyPEM, err = j.enrol(ctx); err != nil {
			return nil, err
		}
		j.say("Certificate: issued to node %s", j.NodeName)
	}
	return append([]file{
		{path: keyFile, content: keyPEM, mode: 0o600, unit: agentUnit},
		{path: certFile, content: certPEM, mode: 0o600, unit: agentUnit},
	}, files...), nil
}

// settle completes the settings from the last run, and checks them.
func (j *joiner) settle() (err error) {
	if j.last, err = readRecord(j.tree); err != nil {
		return err
	}
	var last Settings
	if j.last != nil {
		last = j.last.Settings
	} else if err := refuseOtherSetUp(j.tree); err != nil {
		return err
	}
	j.Settings = j.over(last)
	if err := j.check(); err != nil {
		return err
	}
	for _, name := range j.IgnoreChecks {
		if !slices.Contains(Checks, name) {
			return fmt.Errorf("--ignore-checks has %q; the checks are %s", name, strings.Join(Checks, ", "))
		}
	}
	switch {
	case j.last != nil && j.NodeName != last.NodeName:
		return fmt.Errorf("this machine has already joined, as node %s; to join as %s, run 'edgeproxy leave' first", last.NodeName, j.NodeName)
	case j.last == nil && j.Token == "":
		return errors.New("no token; give --token or --token-file. On the cluster's side, 'edgeproxy token' makes one")
	case j.Token != "" && !enrolment.IsToken(j.Token):
		return errors.New("the token has a space or a character that no token has; copy it again")
	}
	return nil
}

// findProxy verifies the first server that can be.
func (j *joiner) findProxy(ctx context.Context) error {
	var failures []error
	for _, server := range j.Servers {
		err := j.verify(ctx, server)
		if err == nil {
			for _, failure := range failures {
				j.warn("%v", failure)
			}
			j.say("Proxy: %s, whose CA has the given hash", server)
			return nil
		}
		failures = append(failures, err)
	}
	return errors.Join(failures...)
}

// verify fetches the CA twice: unverified, to find the one with the hash, and then
// over a connection that this CA verifies. Only the second answer is kept.
func (j *joiner) verify(ctx context.Context, server string) (err error) {
	if j.proxy, err = newProxy(server, j.Environment); err != nil {
		return err
	}
	// What the machine has from before lets a CA that the proxy lacks stay pinned.
	stored, _ := j.tree.read(proxyCAFile)
	for round := range 2 {
		asked := time.Now()
		trust, err := j.proxy.fetchTrust(ctx)
		if err != nil {
			return err
		}
		if j.proxyCAs, err = j.proxy.pin(j.Pins, trust.ProxyCAs, j.CA, string(stored)); err != nil {
			return err
		}
		// A wrong clock would fail the second round with a message that hides the cause.
		if round == 0 {
			if err := j.judge(checkClock, compareClocks(trust.Time, asked, time.Now())); err != nil {
				return err
			}
		}
		j.clusterCAs = trust.ClusterCAs
	}
	if _, err := certs.ParseCertificates([]byte(j.clusterCAs)); err != nil {
		return fmt.Errorf("the cluster's CA, as %s gave it: %w", server, err)
	}
	return nil
}

// learnCluster asks with the node's certificate if that still serves, which it
// reports, and otherwise with the token.
func (j *joiner) learnCluster(ctx context.Context) (enrolled bool, err error) {
	certPEM, _ := j.tree.read(certFile)
	keyPEM, _ := j.tree.read(keyFile)
	pair, err := certs.ParseKeyPair(certPEM, keyPEM)
	if err == nil {
		j.cluster, err = j.proxy.fetchCluster(ctx, credential{pair: pair}, j.NodeName)
	}
	if enrolled = err == nil; !enrolled {
		if j.Token == "" {
			return false, fmt.Errorf("the node's certificate does not serve (%w); give --token to get a new one", err)
		}
		if j.cluster, err = j.proxy.fetchCluster(ctx, credential{token: j.Token}, j.NodeName); err != nil {
			return false, err
		}
	}
	if j.last == nil && j.cluster.Node == enrolment.NodeAlive {
		taken := fmt.Errorf("a node named %s has already joined, and is running; choose another name with --node-name, or 'kubectl delete node %[1]s'", j.NodeName)
		if err := j.judge(checkName, taken); err != nil {
			return false, err
		}
	}
	j.cluster.Domain = cmp.Or(j.ClusterDomain, strings.TrimSuffix(j.cluster.Domain, "."))
	if len(j.ClusterDNS) > 0 {
		j.cluster.DNS = j.ClusterDNS
	}
	badAddress := slices.ContainsFunc(j.cluster.DNS, func(address string) bool { return net.ParseIP(address) == nil })
	switch {
	case badAddress, len(validation.IsDNS1123Subdomain(j.cluster.Domain)) > 0:
		return false, fmt.Errorf("the cluster has the DNS servers %q and the domain %q; give usable ones with --cluster-dns and --cluster-domain", j.cluster.DNS, j.cluster.Domain)
	case len(j.cluster.DNS) == 0:
		j.warn("the cluster has no DNS Service, so pods cannot resolve its names; install examples/site, and run join again")
	default:
		j.say("DNS: %s, for %s", strings.Join(j.cluster.DNS, ", "), j.cluster.Domain)
	}
	return enrolled, nil
}

// chooseAddress settles where the site's other agents reach this one.
func (j *joiner) chooseAddress() {
	m := &j.machine
	if !m.address.IsValid() && !j.proxy.local.IsLinkLocalUnicast() {
		m.address = j.proxy.local
	}
	if address := j.siteListen(m.address); address != "" {
		j.say("Site exchange: at %s", address)
	}
	if m.leased && j.SiteListen == "" {
		j.warn("the address %s is leased. Reserve it for this machine: with another, the node is left out of its site's failover until join runs again", m.address)
	}
}
