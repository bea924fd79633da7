//go:build node

package noderig

import (
	"errors"
	"fmt"
	"maps"
	"os"

	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"edgeproxy.io/edgeproxy/test/rig"
)

// kubeletConfig takes the node's folder, containerd's socket and a port.
const kubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://%[2]s
podLogsDir: %[1]s/pod-logs
volumePluginDir: %[1]s/volume-plugins
address: 127.0.0.1
port: %[3]s
healthzPort: 0
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
makeIPTablesUtilChains: false
resolvConf: ""
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 1Mi}
clusterDNS: [` + DNSAddress + `]
clusterDomain: ` + clusterDomain + `
featureGates: {KubeletInUserNamespace: true}
`

// loopbackNetwork is enough of a pod network for the runtime to call it ready.
const loopbackNetwork = `{"cniVersion": "0.4.0", "name": "none", "plugins": [{"type": "loopback"}]}`

// KubeletOptions configure a kubelet.
type KubeletOptions struct {
	Kubeconfig string            // an agent's, or one from Cluster.AsNode
	Labels     map[string]string // with which it registers
	// Ready makes the Node report Ready, as a test with the node lifecycle
	// controller needs. Pods must still use the host's network.
	Ready  bool
	Config string   // YAML whose top-level keys are laid over the rig's KubeletConfiguration
	Flags  []string // follow the rig's own
}

// StartKubelet starts kubelet, in place of any earlier one. It does not wait
// for the Node to register.
func (n *Node) StartKubelet(options KubeletOptions) error {
	path, err := rig.Tool("kubelet")
	if err != nil {
		return err
	}
	if n.Kubelet != nil {
		n.Kubelet.Kill()
	}
	if options.Ready {
		if err := n.writeNetwork(loopbackNetwork); err != nil {
			return err
		}
	}
	if err := n.writeKubeletConfig(options.Config); err != nil {
		return fmt.Errorf("configure kubelet: %w", err)
	}
	n.Kubelet = &rig.Process{Name: "kubelet " + n.Name, Host: n.host, Path: path, LogFile: n.path("kubelet.log"), Args: append([]string{
		"--config=" + n.path("kubelet.yaml"),
		"--kubeconfig=" + options.Kubeconfig,
		"--root-dir=" + n.path("kubelet"),
		"--cert-dir=" + n.path("kubelet-pki"),
		"--hostname-override=" + n.Name,
		"--node-ip=" + n.IP,
		"--node-labels=" + labels.Set(options.Labels).String(),
	}, options.Flags...)}
	return n.Kubelet.Start()
}

// writeNetwork configures the pod network with a list of CNI plugins.
func (n *Node) writeNetwork(config string) error {
	return errors.Join(os.MkdirAll(n.path("cni"), 0o755), rig.WriteFile(n.path("cni", "pods.conflist"), []byte(config)))
}

func (n *Node) writeKubeletConfig(fragment string) error {
	addr, err := rig.FreeAddr()
	if err != nil {
		return err
	}
	var config, overrides map[string]any
	if err := errors.Join(
		yaml.Unmarshal(fmt.Appendf(nil, kubeletConfig, n.dir, n.socket(), rig.Port(addr)), &config),
		yaml.Unmarshal([]byte(fragment), &overrides),
	); err != nil {
		return err
	}
	maps.Copy(config, overrides)
	data, err := yaml.Marshal(config)
	if err != nil {
		return err
	}
	return rig.WriteFile(n.path("kubelet.yaml"), data)
}
