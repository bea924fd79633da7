// Package joined is what `edgeproxy join`, the proxy, the chart and the reference
// site agree on about a joined node.
package joined

import corev1 "k8s.io/api/core/v1"

const (
	// Label says, with the value "true", that a node's agent listens on PodsAddress
	// and that its program is at Program.
	Label = "edgeproxy.io/joined"
	// PodsAddress is where pods reach their agent.
	PodsAddress = "169.254.20.1:10550"
	// Program is where join installs edgeproxy.
	Program = "/usr/local/bin/edgeproxy"
	// TokenGroup is the group of the tokens that `edgeproxy token` makes.
	TokenGroup = "system:bootstrappers:edgeproxy"
	// DNSService is the reference site's DNS Service, in kube-system.
	DNSService = "site-dns"
	// NetworkConfig is the file that the reference site's pod network gives the runtime.
	NetworkConfig = "/etc/cni/net.d/10-edgeproxy.conflist"
)

// Alive reports whether the cluster hears from a node's kubelet.
func Alive(node *corev1.Node) bool {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition.Status != corev1.ConditionUnknown
		}
	}
	return false
}
