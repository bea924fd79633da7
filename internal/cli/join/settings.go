package join

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/util/validation"

	"edgeproxy.io/edgeproxy/internal/agent/site"
	"edgeproxy.io/edgeproxy/internal/certs"
	"edgeproxy.io/edgeproxy/internal/kube/joined"
	"edgeproxy.io/edgeproxy/internal/kube/nodegroup"
)

// SiteOff is the value of Settings.SiteListen that turns the site exchange off.
const SiteOff = "off"

// Settings are the flags that a machine remembers. One that is empty keeps its
// last value, or else is found out on each run.
type Settings struct {
	Servers         []string          `json:"servers"`
	Pins            []string          `json:"caCertHashes"`
	NodeName        string            `json:"nodeName"`
	Group           string            `json:"group,omitempty"`
	Labels          map[string]string `json:"nodeLabels,omitempty"`
	NodeIP          string            `json:"nodeIP,omitempty"`
	SiteListen      string            `json:"siteListen,omitempty"`
	ClusterDNS      []string          `json:"clusterDNS,omitempty"`
	ClusterDomain   string            `json:"clusterDomain,omitempty"`
	RuntimeEndpoint string            `json:"runtimeEndpoint,omitempty"`
	CgroupDriver    string            `json:"cgroupDriver,omitempty"`
	AgentFlags      []string          `json:"agentFlags,omitempty"`
	// Environment holds those of gatewayVariables that were set.
	Environment map[string]string `json:"environment,omitempty"`
}

// gatewayVariables are passed on to the agent, which must take the way that join took.
var gatewayVariables = []string{"HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE"}

// over fills in what s leaves out: from the environment, and then from the last run.
func (s Settings) over(last Settings) Settings {
	for field, old := range map[*string]string{
		&s.NodeName: last.NodeName, &s.Group: last.Group, &s.NodeIP: last.NodeIP, &s.SiteListen: last.SiteListen,
		&s.ClusterDomain: last.ClusterDomain, &s.RuntimeEndpoint: last.RuntimeEndpoint, &s.CgroupDriver: last.CgroupDriver,
	} {
		*field = cmp.Or(*field, old)
	}
	for field, old := range map[*[]string][]string{
		&s.Servers: last.Servers, &s.Pins: last.Pins, &s.ClusterDNS: last.ClusterDNS, &s.AgentFlags: last.AgentFlags,
	} {
		if *field == nil {
			*field = old
		}
	}
	if s.Labels == nil {
		s.Labels = last.Labels
	}
	s.Environment = map[string]string{}
	for _, name := range gatewayVariables {
		value := last.Environment[name]
		for _, spelling := range []string{strings.ToLower(name), name} {
			if given, ok := os.LookupEnv(spelling); ok {
				value = given
			}
		}
		if value != "" {
			s.Environment[name] = value
		}
	}
	if s.NodeName == "" {
		host, _ := os.Hostname() // check refuses an empty name.
		s.NodeName = strings.ToLower(strings.TrimSpace(host))
	}
	return s
}

// nodeLabels returns the labels with which kubelet registers.
func (s Settings) nodeLabels() map[string]string {
	all := map[string]string{}
	maps.Copy(all, s.Labels)
	all[joined.Label] = "true"
	if s.Group != "" {
		all[nodegroup.Label] = s.Group
	}
	return all
}

var (
	pinPattern = regexp.MustCompile(`^sha256:[0-9a-fA-F]{64}$`)
	// plainWord needs no quoting in a unit, in its environment file or in a shell.
	plainWord = regexp.MustCompile(`^[\w@+=:,./\[\]-]+$`)
	// reservedLabel matches the keys in Kubernetes' own namespaces, of which kubelet takes only kubeletLabel.
	reservedLabel = regexp.MustCompile(`^([^/]*\.)?(kubernetes|k8s)\.io/`)
	kubeletLabel  = regexp.MustCompile(`^(([^/]*\.)?(kubelet|node)\.kubernetes\.io/|topology\.kubernetes\.io/(zone|region)$)`)
)

// check says what is wrong with the settings, as far as their text shows.
func (s Settings) check() error {
	switch {
	case len(s.Servers) == 0:
		return errors.New("no proxy; name one with --server wss://HOST:PORT. On the cluster's side, 'edgeproxy token' prints the whole command")
	case len(s.Pins) == 0:
		return errors.New("no hash of the proxy's CA; give --ca-cert-hash sha256:HEX, as 'edgeproxy token' prints it")
	case s.CgroupDriver != "" && s.CgroupDriver != systemdDriver && s.CgroupDriver != cgroupfsDriver:
		return fmt.Errorf("--cgroup-driver is %q; use systemd or cgroupfs", s.CgroupDriver)
	case s.RuntimeEndpoint != "" && !strings.HasPrefix(s.RuntimeEndpoint, "unix:///"):
		return fmt.Errorf("--runtime-endpoint is %q; use unix:///PATH", s.RuntimeEndpoint)
	case s.ClusterDomain != "" && len(validation.IsDNS1123Subdomain(s.ClusterDomain)) > 0:
		return fmt.Errorf("--cluster-domain is %q; use a domain such as cluster.local", s.ClusterDomain)
	}
	var problems []error
	for _, server := range s.Servers {
		problems = append(problems, CheckServer(server))
	}
	for _, pin := range s.Pins {
		if !pinPattern.MatchString(pin) {
			problems = append(problems, fmt.Errorf("--ca-cert-hash is %q; use sha256: and 64 hexadecimal digits", pin))
		}
	}
	if err := certs.CheckNodeName(s.NodeName); err != nil {
		problems = append(problems, fmt.Errorf("%w; choose one with --node-name", err))
	}
	for key, value := range s.nodeLabels() {
		problems = append(problems, CheckLabel(key, value))
	}
	if s.NodeIP != "" {
		problems = append(problems, checkAddress("--node-ip", s.NodeIP))
	}
	for _, address := range s.ClusterDNS {
		problems = append(problems, checkAddress("--cluster-dns", address))
	}
	if s.SiteListen != "" && s.SiteListen != SiteOff {
		if err := site.CheckListen(s.SiteListen); err != nil || !plainWord.MatchString(s.SiteListen) {
			problems = append(problems, fmt.Errorf("--site-listen is %q; use HOST:PORT, with the node's address on the site's network, or %s", s.SiteListen, SiteOff))
		}
	}
	for _, flag := range s.AgentFlags {
		if flag != "" && (!strings.HasPrefix(flag, "--") || !plainWord.MatchString(flag)) {
			problems = append(problems, fmt.Errorf("--agent-flag is %q; use --NAME=VALUE, without spaces or quotes", flag))
		}
	}
	for name, value := range s.Environment {
		if strings.ContainsFunc(value, unicode.IsControl) {
			problems = append(problems, fmt.Errorf("%s has a line break or another control character", name))
		}
	}
	return errors.Join(problems...)
}

// CheckServer says why a text is not the address of a proxy.
func CheckServer(server string) error {
	u, err := url.Parse(server)
	if err == nil && u.Scheme == "wss" && u.Hostname() != "" && u.User == nil && strings.Trim(u.Path, "/") == "" && plainWord.MatchString(server) {
		if port, err := strconv.ParseUint(cmp.Or(u.Port(), "443"), 10, 16); err == nil && port > 0 {
			return nil
		}
	}
	return fmt.Errorf("--server is %q; use wss://HOST:PORT", server)
}

// CheckLabel says why kubelet could not register with a label.
func CheckLabel(key, value string) error {
	if problems := slices.Concat(validation.IsQualifiedName(key), validation.IsValidLabelValue(value)); len(problems) > 0 {
		return fmt.Errorf("the node's label %q is not valid: %s", key+"="+value, problems[0])
	}
	if reservedLabel.MatchString(key) && !kubeletLabel.MatchString(key) {
		return fmt.Errorf("a node may not give itself the label %s; set it afterwards with kubectl label", key)
	}
	return nil
}

func checkAddress(flag, text string) error {
	if ip := net.ParseIP(text); ip == nil || ip.IsUnspecified() || ip.IsMulticast() {
		return fmt.Errorf("%s is %q; use one host's IP address", flag, text)
	}
	return nil
}

// siteListen returns the agent's --site-listen, or "" for none.
func (s Settings) siteListen(own netip.Addr) string {
	const port = 7946
	switch {
	case s.SiteListen == SiteOff, s.SiteListen == "" && !own.IsValid():
		return ""
	case s.SiteListen == "":
		return netip.AddrPortFrom(own, port).String()
	default:
		return s.SiteListen
	}
}
