package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Tunnel configures the way from the API server to kubelets.
type Tunnel struct {
	Enabled      bool   `json:"enabled" doc:"Whether logs, exec and port-forward reach nodes over their links."`
	NodeSelector string `json:"nodeSelector" doc:"A label selector for the nodes that get a tunnel. Empty selects every connected node."`
	Address      string `json:"address" doc:"The IP address or DNS name by which the API server reaches this replica. Empty means $POD_IP."`
	Ports        string `json:"ports" doc:"The range from which each node gets a port, as FIRST-LAST."`
	Scrapes      bool   `json:"scrapes" doc:"Whether kubelet's /metrics and /stats are carried too."`
	SignerName   string `json:"signerName" doc:"The signer of the ports' certificate. Empty means a self-signed one."`
	CertFile     string `json:"certFile" doc:"A certificate for the ports, in PEM, to use in place of the signer's."`
	KeyFile      string `json:"keyFile" doc:"The key of that certificate, in PEM."`
}

// ReplicaAddress returns the address, or else that in $POD_IP.
func (t Tunnel) ReplicaAddress() (string, error) {
	address := cmp.Or(t.Address, os.Getenv("POD_IP"))
	if address == "" {
		return "", errors.New("missing, and $POD_IP is not set; give the address by which the API server reaches this replica")
	}
	return address, checkHost(address)
}

func checkHost(host string) error {
	ip, err := netip.ParseAddr(host)
	isIP := err == nil && !ip.IsUnspecified() && ip.Zone() == ""
	// No top-level domain is a number, so 10.0.0.256 is a mistake and not a name.
	isName := len(validation.IsDNS1123Subdomain(host)) == 0 && strings.Trim(host, "0123456789.") != ""
	if !isIP && !isName {
		return fmt.Errorf("%q is not an IP address or a DNS name that the API server can dial; leave out any port", host)
	}
	return nil
}

// PortRange returns the first and the last port.
func (t Tunnel) PortRange() (first, last int32, _ error) {
	from, to, isRange := strings.Cut(t.Ports, "-")
	if !isRange {
		to = from
	}
	low, lowErr := strconv.ParseUint(strings.TrimSpace(from), 10, 16)
	high, highErr := strconv.ParseUint(strings.TrimSpace(to), 10, 16)
	if lowErr != nil || highErr != nil || low == 0 || low > high {
		return 0, 0, fmt.Errorf("%q is not a range of ports; write FIRST-LAST, such as 20000-29999", t.Ports)
	}
	return int32(low), int32(high), nil
}

func (t Tunnel) check(p *problems) {
	if _, err := labels.Parse(t.NodeSelector); err != nil {
		p.addf("tunnel.nodeSelector", "%q is not a label selector such as tier=edge: %v", t.NodeSelector, err)
	}
	if err := checkHost(t.Address); t.Address != "" && err != nil {
		p.addf("tunnel.address", "%v", err)
	}
	if _, _, err := t.PortRange(); err != nil {
		p.addf("tunnel.ports", "%v", err)
	}
	if domain, name, _ := strings.Cut(t.SignerName, "/"); t.SignerName != "" && (name == "" || len(validation.IsDNS1123Subdomain(domain)) > 0) {
		p.addf("tunnel.signerName", "%q is not a signer's name such as kubernetes.io/kubelet-serving", t.SignerName)
	}
	switch {
	case t.CertFile != "" && t.KeyFile == "":
		p.addf("tunnel.keyFile", "missing; certFile needs it")
	case t.CertFile == "" && t.KeyFile != "":
		p.addf("tunnel.certFile", "missing; keyFile needs it")
	}
}
