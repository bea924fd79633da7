//go:build node

package site

import (
	"fmt"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/tidwall/gjson"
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
	dir, token := w.TempDir(), rig.Must(w.world.ServiceAccountToken(w.Context(), w.namespace, "prometheus"))(w)
	rig.Check(w, rig.WriteFile(filepath.Join(dir, "config.yaml"), fmt.Appendf(nil, nodeScrapes, w.world.Kubeconfig, token, w.world.CA.CertFile)))
	api := rig.Admin{AdminAddr: rig.Must(rig.FreeAddr())(w)}
	crossed := func() float64 {
		return rig.Must(w.replicas[0].Metric(w.Context(), "edgeproxy_node_tunnel_sent_bytes_total", "node", refused.Name))(w)
	}
	before := crossed()
	rig.NewProcess(w, &rig.Process{Name: "prometheus", Path: rig.Must(rig.Tool("prometheus"))(w), LogFile: filepath.Join(dir, "log"), Args: []string{
		"--config.file=" + filepath.Join(dir, "config.yaml"), "--storage.tsdb.path=" + filepath.Join(dir, "data"), "--web.listen-address=" + api.AdminAddr,
	}})
	for query, want := range map[string]string{
		fmt.Sprintf(`kubelet_node_name{instance=%[1]q, node=%[1]q}`, carried.Name): "1",
		fmt.Sprintf(`up{instance=%q}`, refused.Name):                               "0",
	} {
		w.await(query, func() error {
			answer, err := api.Get(w.Context(), "/api/v1/query?query="+url.QueryEscape(query))
			if err == nil && gjson.Get(answer, "data.result.0.value.1").String() != want {
				return fmt.Errorf("Prometheus answers %s, want %s", answer, want) //nolint:staticcheck // a name
			}
			return err
		})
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
