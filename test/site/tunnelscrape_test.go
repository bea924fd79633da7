//go:build node

package site

import (
	"fmt"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

// nodeScrapes is the usual job for kubelets. It takes a kubeconfig, a token and a CA's file.
const nodeScrapes = `
scrape_configs:
  - job_name: kubelet
    scrape_interval: 3s
    scheme: https
    kubernetes_sd_configs: [{role: node, kubeconfig_file: %q}]
    authorization: {credentials: %q}
    tls_config: {ca_file: %q}
`

// scrapes has a real Prometheus find both nodes, and reads what metrics-server would.
func (w tunnelWorld) scrapes() {
	refused, carried := w.nodes[0], w.nodes[1]
	rig.Check(w, w.world.Grant(w.Context(), "scraper", rig.User("system:serviceaccount:"+w.namespace+":prometheus"),
		rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"nodes/metrics"}, Verbs: []string{"get"}}))
	token := rig.Must(w.world.ServiceAccountToken(w.Context(), w.namespace, "prometheus"))(w)
	crossed := func() float64 {
		return rig.Must(w.replicas[0].Metric(w.Context(), "edgeproxy_node_tunnel_sent_bytes_total", "node", refused.Name))(w)
	}
	before := crossed()
	prometheus := w.startPrometheus(fmt.Sprintf(nodeScrapes, w.world.Kubeconfig, token, w.world.CA.CertFile))
	for _, query := range []string{
		fmt.Sprintf(`kubelet_node_name{instance=%[1]q, node=%[1]q}`, carried.Name), fmt.Sprintf(`up{instance=%q} == 0`, refused.Name),
	} {
		w.await("Prometheus has scraped", func() error { _, err := prometheus.value(w.Context(), query); return err })
	}

	for path, want := range map[string]string{"metrics/resource": "resource_scrape_error", "stats/summary": carried.Name} {
		w.expect(w.world.Clients, want, "get", "--raw", "/api/v1/nodes/"+carried.Name+"/proxy/"+path)
		if err := w.try(w.world.Clients, "", "get", "--raw", "/api/v1/nodes/"+refused.Name+"/proxy/"+path); err == nil || !strings.Contains(err.Error(), "tunnel.scrapes") {
			w.Errorf("without scrapes, %s gives %v", path, err)
		}
	}
	if after := crossed(); after != before {
		w.Errorf("refused scrapes sent %v bytes to the node", after-before)
	}
}
