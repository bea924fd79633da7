package join

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"edgeproxy.io/edgeproxy/configs/systemd"
	"edgeproxy.io/edgeproxy/internal/kube/joined"
)

const (
	agentUnit   = "edgeproxy-agent.service"
	kubeletUnit = "kubelet.service"
	unitDir     = "/etc/systemd/system/"

	recordFile        = "/etc/edgeproxy/join.json"
	environmentFile   = "/etc/edgeproxy/agent.env"
	proxyCAFile       = "/etc/edgeproxy/ca.crt"
	clusterCAFile     = "/etc/edgeproxy/cluster-ca.crt"
	kubeletConfigFile = "/etc/edgeproxy/kubelet.yaml"
	// kubeletConfigDir holds the user's own settings, which kubelet lays over kubeletConfigFile.
	kubeletConfigDir = "/etc/kubernetes/kubelet.conf.d"
	userFile         = "/etc/sysusers.d/edgeproxy.conf"
	agentUnitFile    = unitDir + agentUnit
	dropInFile       = unitDir + kubeletUnit + ".d/20-edgeproxy.conf"

	dataDir        = "/var/lib/edgeproxy"
	certFile       = dataDir + "/node.crt"
	keyFile        = dataDir + "/node.key"
	kubeconfigFile = dataDir + "/kubeconfig"

	notice = "# Written by `edgeproxy join`, which replaces it on each run.\n"
)

// kubeletConfig takes the runtime, its cgroup driver, the domain and the DNS servers.
// Callers of kubelet's own port are checked by the cluster, as on a kubeadm node.
const kubeletConfig = notice + `# Put your own settings in ` + kubeletConfigDir + `/*.conf.
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  anonymous:
    enabled: false
  webhook:
    enabled: true
  x509:
    clientCAFile: ` + clusterCAFile + `
authorization:
  mode: Webhook
# The agent renews the node's certificate.
rotateCertificates: false
failSwapOn: false
containerRuntimeEndpoint: %q
cgroupDriver: %s
clusterDomain: %q
clusterDNS: [%s]
`

// kubeletDropIn takes the program and the node's flags. It sorts after kubeadm's
// drop-in, and reads KUBELET_EXTRA_ARGS from where the Kubernetes packages keep it.
const kubeletDropIn = notice + `[Unit]
After=` + agentUnit + `

[Service]
EnvironmentFile=-/etc/default/kubelet
EnvironmentFile=-/etc/sysconfig/kubelet
ExecStart=
ExecStart=%s --config=` + kubeletConfigFile + ` --config-dir=` + kubeletConfigDir + ` --kubeconfig=` + kubeconfigFile + ` %s $KUBELET_EXTRA_ARGS
`

// plainKubeletUnit is for a kubelet that came without a unit. The drop-in has its command.
const plainKubeletUnit = `# Written by ` + "`edgeproxy join`" + `.
[Unit]
Description=kubelet
After=containerd.service crio.service
StartLimitIntervalSec=0

[Service]
Restart=always
RestartSec=10

[Install]
WantedBy=multi-user.target
`

// files returns every file of a joined machine but its record and its certificate.
func (j *joiner) files() ([]file, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	program, err := os.ReadFile(self)
	if err != nil {
		return nil, fmt.Errorf("read this program, to install it: %w", err)
	}
	text := func(path, content, unit string) file {
		return file{path: path, content: []byte(content), mode: 0o644, unit: unit}
	}
	all := []file{
		text(clusterCAFile, j.clusterCAs, kubeletUnit),
		// The agent reloads this one by itself.
		text(proxyCAFile, string(j.proxyCAs), ""),
		{path: joined.Program, content: program, mode: 0o755, unit: agentUnit},
		{path: environmentFile, content: []byte(j.agentEnvironment()), mode: 0o600, unit: agentUnit},
		text(userFile, notice+"u edgeproxy - \"edgeproxy agent\"\n", ""),
		text(agentUnitFile, systemd.AgentUnit, agentUnit),
		text(kubeletConfigFile, j.kubeletConfig(), kubeletUnit),
		// kubelet refuses to start without the folder.
		text(kubeletConfigDir+"/README", "kubelet lays each *.conf in here, a KubeletConfiguration, over "+kubeletConfigFile+".\n", ""),
		text(dropInFile, j.kubeletDropIn(), kubeletUnit),
	}
	kubelet := j.findKubeletUnit()
	if kubelet == "" {
		kubelet = unitDir + kubeletUnit
		all = append(all, text(kubelet, plainKubeletUnit, kubeletUnit))
	}
	// These links are what `systemctl enable` would make. They come last, so a
	// machine that loses power meanwhile starts no unit that lacks a file.
	return append(all,
		file{path: unitDir + "multi-user.target.wants/" + agentUnit, target: agentUnitFile},
		file{path: unitDir + kubeletUnit + ".wants/" + agentUnit, target: agentUnitFile},
		file{path: unitDir + "multi-user.target.wants/" + kubeletUnit, target: kubelet},
	), nil
}

func (j *joiner) findKubeletUnit() string {
	for _, dir := range []string{unitDir, "/usr/local/lib/systemd/system/", "/usr/lib/systemd/system/", "/lib/systemd/system/"} {
		if j.tree.exists(dir + kubeletUnit) {
			return dir + kubeletUnit
		}
	}
	return ""
}

func (j *joiner) agentEnvironment() string {
	flags := []string{
		"--ca-file", proxyCAFile, "--cert-file", certFile, "--key-file", keyFile, "--node-name", j.NodeName,
		"--listen", "127.0.0.1:10550", "--listen", joined.PodsAddress, "--admin", "127.0.0.1:10551",
		"--cluster-domain", j.cluster.Domain,
	}
	if address := j.siteListen(j.machine.address); address != "" {
		flags = append(flags, "--site-listen", address)
	}
	text := fmt.Sprintf("%sEDGEPROXY_SERVERS=%s\nEDGEPROXY_FLAGS=\"%s\"\n",
		notice, strings.Join(j.Servers, ","), strings.TrimSpace(strings.Join(append(flags, j.AgentFlags...), " ")))
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "$", `\$`, "`", "\\`")
	for _, name := range slices.Sorted(maps.Keys(j.Environment)) {
		text += name + `="` + escape.Replace(j.Environment[name]) + "\"\n"
	}
	return text
}

func (j *joiner) kubeletConfig() string {
	var servers []string
	for _, address := range j.cluster.DNS {
		servers = append(servers, `"`+address+`"`)
	}
	text := fmt.Sprintf(kubeletConfig, j.machine.runtime, j.machine.cgroupDriver, j.cluster.Domain, strings.Join(servers, ", "))
	if j.machine.resolvConf != "" {
		text += "resolvConf: " + j.machine.resolvConf + "\n"
	}
	return text
}

func (j *joiner) kubeletDropIn() string {
	flags := "--hostname-override=" + j.NodeName + " --node-labels=" + labels.Set(j.nodeLabels()).String()
	// With an address that is fixed, kubelet needs no default route. One that DHCP
	// may take away would stop it from reporting, so then it finds its own.
	if address := j.machine.address; address.IsGlobalUnicast() && !j.machine.leased {
		flags += " --node-ip=" + address.String()
	}
	return fmt.Sprintf(kubeletDropIn, j.machine.kubelet, flags)
}
