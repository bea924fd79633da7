package observe

import (
	"crypto/rand"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/model"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

// hurriedRules writes the alert rules with seconds in the place of their minutes and days.
func hurriedRules(t *testing.T) (path string) {
	rules := regexp.MustCompile(`for: \w+`).ReplaceAllString(read(t, "configs/prometheus/alerts.yaml"), "for: 1s")
	path = filepath.Join(t.TempDir(), "alerts.yaml")
	rig.Check(t, rig.WriteFile(path, []byte(strings.NewReplacer("[1d]", "[10s]", "[24h]", "[3s]").Replace(rules))))
	return path
}

// Only the proxy is scraped, and it forgets a node after a second.
func TestAlertsOfSitesFireAndResolve(t *testing.T) {
	t.Parallel()
	ctx, cluster := t.Context(), rig.NewCluster(t, rig.ClusterOptions{})
	rig.Check(t, cluster.Grant(ctx, "configmaps", rig.Group("system:nodes"), rig.ReadRule("", "configmaps")))
	proxy := cluster.NewProxy(t, rig.ProxyOptions{Config: "{forgetNodesAfter: 1s, metrics: {groupBudgetMegabytes: {leeds: 5}}}"})
	agents := map[string]*rig.Agent{}
	for _, node := range []string{"leeds-1", "leeds-2", "york-1"} {
		rig.Check(t, cluster.CreateNode(ctx, node, map[string]string{rig.GroupLabel: strings.Split(node, "-")[0]}))
		agents[node] = proxy.NewAgent(t, rig.AgentOptions{Node: node})
	}
	prometheus := startPrometheus(t, hurriedRules(t), []string{proxy.AdminAddr}, nil)
	const ofSites = `ALERTS{alertstate="firing", alertname=~"Edgeproxy(Node|Site).*"}`
	// firing waits until exactly these fire, each written as its name, its group and its node if it has one.
	firing := func(want ...string) {
		t.Helper()
		prometheus.await(t, ofSites, func(result model.Vector) error {
			got := map[string]bool{}
			for _, alert := range result {
				got[strings.TrimSpace(fmt.Sprint(alert.Metric["alertname"][len("Edgeproxy"):], " ", alert.Metric["group"], " ", alert.Metric["node"]))] = true
			}
			for _, alert := range want {
				if !got[alert] {
					return fmt.Errorf("want %s", alert)
				}
			}
			if len(got) != len(want) {
				return fmt.Errorf("want only %q", want)
			}
			return nil
		})
	}
	prometheus.await(t, "count(edgeproxy_node_expected) + count(edgeproxy_node_store_failing)", isValue(6))
	firing()

	t.Log("a certificate, a store and a budget")
	rotate := func(agent *rig.Agent, lifetime time.Duration) {
		spec := rig.NodeSpec(agent.Node)
		spec.Lifetime = lifetime
		rig.Check(t, rig.Must(cluster.CA.Issue(spec))(t).CopyTo(agent.Cert.CertFile, agent.Cert.KeyFile))
	}
	limitFiles := func(agent *rig.Agent, size uint64) {
		rig.Check(t, unix.Prlimit(agent.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: size, Max: unix.RLIM_INFINITY}, nil))
	}
	download := func(agent *rig.Agent, size int) {
		noise := make([]byte, size)
		rig.Must(rand.Read(noise))(t)
		created := rig.Must(cluster.Client.CoreV1().ConfigMaps("default").Create(ctx, &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{GenerateName: "noise-"}, BinaryData: map[string][]byte{"noise": noise},
		}, metav1.CreateOptions{}))(t)
		rig.Must(agent.Client.CoreV1().ConfigMaps("default").List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + created.Name}))(t)
	}
	rotate(agents["leeds-2"], time.Hour)
	limitFiles(agents["york-1"], 1)
	download(agents["york-1"], 500_000) // which is within the default budget
	firing("NodeCertificateExpiring leeds leeds-2", "NodeStoreFailing york york-1")
	rotate(agents["leeds-2"], 30*24*time.Hour)
	limitFiles(agents["york-1"], unix.RLIM_INFINITY)
	firing()
	download(agents["leeds-1"], 500_000)
	firing("SiteOverBudget leeds")
	if reconnects := rig.Must(proxy.Metric(ctx, "edgeproxy_reconnects_total"))(t); reconnects != 0 {
		t.Errorf("the agents connected again %v times to report", reconnects)
	}

	t.Log("nodes stay offline beyond the proxy's memory and the rule's")
	agents["leeds-1"].Kill()
	agents["york-1"].Kill()
	offline := []string{"NodeOffline leeds leeds-1", "NodeOffline york york-1", "SiteOffline york"}
	firing(offline...)
	rig.Check(t, proxy.Restart(ctx))
	prometheus.await(t, `count(last_over_time(edgeproxy_node_info[5s])) + count(edgeproxy_node_info)`, isValue(2))
	firing(offline...)

	t.Log("one returns, and one is retired")
	rig.Check(t, agents["york-1"].Restart(ctx))
	firing("NodeOffline leeds leeds-1")
	rig.Check(t, cluster.Client.CoreV1().Nodes().Delete(ctx, "leeds-1", metav1.DeleteOptions{}))
	firing()
}
