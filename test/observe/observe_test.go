package observe

import (
	"crypto/rand"
	"fmt"
	"math"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/common/model"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

// Three things are wrong with this config, so that their alerts show: the rule
// fails on a ConfigMap without labels, nodes cannot be referrers, and the
// cluster has no identity CRDs.
const config = `
filters:
  - type: topology
  - {type: cel, name: faulty, resources: [configmaps], match: "object.metadata.labels.scope == 'cloud'", drop: true}
  - type: strip
controllers:
  leaderElection: {leaseDuration: 5s}
  garbageCollector: {enabled: true, period: 1s, referrers: [nodes]}
  identitySync: {enabled: true}
`

// fleet has two replicas and four nodes. mover goes from the first replica to
// the second, slow falls behind, leaver goes offline, and loner has no group.
type fleet struct {
	*rig.Cluster
	prometheus    server
	first, second *rig.Proxy
	agents        map[string]*rig.Agent
	links         map[string]*rig.Link
	changes       int
}

func startFleet(t *testing.T) *fleet {
	ctx := t.Context()
	f := &fleet{Cluster: rig.NewCluster(t, rig.ClusterOptions{}), agents: map[string]*rig.Agent{}, links: map[string]*rig.Link{}}
	rig.Check(t, f.BindNodeProxier(ctx))
	rig.Check(t, f.Grant(ctx, "configmaps", rig.Group("system:nodes"), rig.ReadRule("", "configmaps")))
	rig.Check(t, f.ApplyObjects(ctx, rig.ScopedService("default", "web")))
	// One port is too few for the first replica's two nodes.
	tunnel := fmt.Sprintf("tunnel: {enabled: true, address: 127.0.0.1, ports: %q}", rig.Port(rig.Must(rig.FreeAddr())(t)))
	f.first, f.second = f.NewProxy(t, rig.ProxyOptions{Config: config + tunnel}), f.NewProxy(t, rig.ProxyOptions{Config: config})

	var agents []string
	for _, n := range []struct {
		name, group string
		proxy       *rig.Proxy
	}{{"mover", "north", f.first}, {"leaver", "north", f.first}, {"slow", "south", f.second}, {"loner", "", f.second}} {
		rig.Check(t, f.CreateNode(ctx, n.name, nil))
		rig.Check(t, f.LabelNode(ctx, n.name, rig.GroupLabel, n.group))
		spec := rig.NodeSpec(n.name)
		if n.name == "loner" {
			spec.Lifetime = time.Hour
		}
		f.links[n.name] = rig.NewLink(t, n.proxy.Addr)
		f.agents[n.name] = n.proxy.NewAgent(t, rig.AgentOptions{Node: n.name, Servers: []string{f.links[n.name].Addr}, Cert: rig.Must(f.CA.Issue(spec))(t)})
		agents = append(agents, f.agents[n.name].AdminAddr)
	}
	f.prometheus = startPrometheus(t, rig.Must(filepath.Abs("../../configs/prometheus/alerts.yaml"))(t), []string{f.first.AdminAddr, f.second.AdminAddr}, agents)
	f.prometheus.await(t, "sum(up)", isValue(6))
	return f
}

// traffic changes an endpoint in the north, and has some nodes read it and their Node.
func (f *fleet) traffic(t *testing.T, nodes ...string) {
	t.Helper()
	f.changes++
	address := fmt.Sprint("10.0.0.", f.changes)
	rig.Check(t, f.ApplyObjects(t.Context(), rig.EndpointSlice("default", "web", "web", rig.Endpoint(address, "mover"))))
	for _, node := range nodes {
		var want []string
		if node == "mover" || node == "leaver" {
			want = []string{address}
		}
		rig.Check(t, f.agents[node].AwaitAddresses(t.Context(), "default", "web", want...))
		rig.Eventually(t, func() error {
			_, err := f.agents[node].Client.CoreV1().Nodes().Get(t.Context(), node, metav1.GetOptions{})
			return err
		})
	}
}

// overload gives the node slow far more to receive than its link carries in the time of the test.
func (f *fleet) overload(t *testing.T) {
	ctx, slow := t.Context(), f.agents["slow"]
	f.links["slow"].SetShape(rig.Shape{BitsPerSecond: 128_000})
	rig.Check(t, slow.Restart(ctx))
	rig.Check(t, slow.AwaitReady(ctx))
	rig.Must(slow.Client.CoreV1().ConfigMaps("default").List(ctx, metav1.ListOptions{LabelSelector: "scope=edge"}))(t)
	for i := range 100 {
		noise := make([]byte, 100_000)
		rig.Must(rand.Read(noise))(t)
		rig.Must(f.Client.CoreV1().ConfigMaps("default").Create(ctx, &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("noise-", i), Labels: map[string]string{"scope": "edge"}},
			BinaryData: map[string][]byte{"noise": noise},
		}, metav1.CreateOptions{}))(t)
	}
}

func TestObserve(t *testing.T) {
	t.Parallel()
	f, ctx := startFleet(t), t.Context()
	prometheus := f.prometheus
	all, north, mover := openBoard(t, "fleet", ".*", ".*"), openBoard(t, "fleet", "north", ".*"), openBoard(t, "node", ".*", "mover")
	// The steps build on each other.
	step := func(name string, run func(*testing.T)) {
		if !t.Run(name, run) {
			t.FailNow()
		}
	}
	awaitAlerts := func(t *testing.T, names ...string) {
		t.Helper()
		for _, name := range names {
			prometheus.await(t, alerts(name), hasData)
		}
	}

	step("no alert about what is well", func(t *testing.T) {
		awaitAlerts(t, "EdgeproxyCertificateExpiring") // the rig's certificates last a week
		prometheus.await(t, `count(ALERTS{alertname=~"Edgeproxy(Down|Replica|Cache|Config|Filter|Forwarding|Refusals|Site|Node|AgentStore).*", alertname!="EdgeproxyNodeCertificateExpiring"}) or vector(0)`, isValue(0))
		prometheus.await(t, alerts("EdgeproxyNodeCertificateExpiring"), areNodes("loner")) // and its own an hour
		prometheus.await(t, all.query(t, "Offline"), isValue(0))
		prometheus.await(t, prometheus.rules(t)["EdgeproxyNoLeader"], isEmpty)
		prometheus.await(t, `count(edgeproxy_refusals_total{reason="limit_requests"} == 0)`, isValue(2))
	})

	step("a node without a tunnel port raises an alert", func(t *testing.T) { awaitAlerts(t, "EdgeproxyTunnelOutOfPorts") })

	f.traffic(t, "mover", "leaver", "slow", "loner")
	f.overload(t)
	f.links["mover"].SetTarget(f.second.Addr)
	f.links["mover"].Drop()
	f.traffic(t, "mover", "leaver")
	f.agents["leaver"].Kill()
	prometheus.await(t, `count(edgeproxy_node_info{node="mover"})`, isValue(2))

	countedOnce := func(t *testing.T) {
		prometheus.await(t, all.query(t, "Connected"), isValue(3))
		prometheus.await(t, north.query(t, "Connected"), isValue(1))
		prometheus.await(t, all.query(t, "Offline"), isValue(1))
		prometheus.await(t, north.query(t, "Offline nodes"), areNodes("leaver"))
		prometheus.await(t, all.query(t, "Top nodes"), areNodes("leaver", "loner", "mover", "slow"))
		prometheus.await(t, north.query(t, "Top nodes"), areNodes("leaver", "mover"))
		prometheus.await(t, mover.query(t, "State"), isValue(1))
		prometheus.await(t, openBoard(t, "node", ".*", "leaver").query(t, "State"), isValue(0))
		prometheus.await(t, alerts("EdgeproxyNodeOffline"), areNodes("leaver"))
	}
	step("a node that moved counts once", countedOnce)

	step("its bytes are those of its link", func(t *testing.T) {
		carried := func(share float64) func(model.Vector) error {
			return func(result model.Vector) error {
				if want := float64(f.links["mover"].Down()); len(result) != 1 || math.Abs(float64(result[0].Value)-want) > want*share {
					return fmt.Errorf("the link carried %v", want)
				}
				return nil
			}
		}
		// A drop may lose the frame that was on its way.
		prometheus.await(t, `sum(edgeproxy_node_sent_bytes_total{node="mover"})`, carried(0.02))
		// increase extrapolates. Most of these bytes came before a first scrape.
		prometheus.await(t, mover.query(t, "Sent"), carried(0.15))
		prometheus.await(t, openBoard(t, "fleet", ".*", "mover").query(t, "Sent"), carried(0.15))
	})

	step("a node that changed group is in the new one alone", func(t *testing.T) {
		for _, c := range []struct {
			group string
			north []string
		}{{"south", []string{"leaver"}}, {"north", []string{"leaver", "mover"}}} {
			rig.Check(t, f.LabelNode(ctx, "mover", rig.GroupLabel, c.group))
			prometheus.await(t, north.query(t, "Top nodes"), areNodes(c.north...))
			prometheus.await(t, all.query(t, "Connected"), isValue(3))
		}
	})

	step("faults raise alerts", func(t *testing.T) {
		loner := f.agents["loner"]
		for range 12 {
			rig.Check(t, loner.Restart(ctx))
			rig.Check(t, loner.AwaitReady(ctx))
		}
		prometheus.await(t, alerts("EdgeproxyNodeFlapping"), areNodes("loner"))
		if _, err := loner.Kubectl(ctx, "label", "node", "loner", rig.GroupLabel+"=north"); err == nil {
			t.Error("a node changed its own group")
		}
		rig.Must(loner.Client.CoreV1().ConfigMaps("kube-system").List(ctx, metav1.ListOptions{}))(t)
		// All the errors of a new rule come at once, with the reload.
		rig.Check(t, f.second.WriteConfig(strings.Replace(config, "name: faulty", "name: renamed", 1)))
		prometheus.await(t, `ALERTS{alertname="EdgeproxyFilterErrors", filter="renamed"}`, hasData)
		prometheus.await(t, `{filter="faulty", instance="`+f.second.AdminAddr+`"}`, isEmpty)
		prometheus.await(t, `edgeproxy_filter_runs_total{filter="topology", instance="`+f.second.AdminAddr+`"}`, hasData)
		rig.Check(t, f.second.WriteConfig("filters: [{type: unknown}]"))
		awaitAlerts(t, "EdgeproxyRefusals", "EdgeproxyFilterErrors", "EdgeproxyConfigRejected",
			"EdgeproxyGarbageCollectorFailing", "EdgeproxyIdentitySyncFailing")
		prometheus.await(t, alerts("EdgeproxyAgentCertificateExpiring"), isValue(1))
		prometheus.await(t, alerts("EdgeproxyNodeLagging"), areNodes("slow"))
	})

	step("every query has data", func(t *testing.T) {
		f.traffic(t, "mover", "loner")
		for _, b := range []*board{all, mover} {
			for _, query := range b.queries() {
				prometheus.await(t, query, hasData)
			}
			if diff := cmp.Diff(map[string]string{"group": "[north south]", "node": "[leaver loner mover slow]"}, b.variables(t, prometheus)); diff != "" {
				t.Errorf("variables (-want +got):\n%s", diff)
			}
		}
		if got := north.variables(t, prometheus)["node"]; got != "[leaver mover]" {
			t.Errorf("the north offers the nodes %s", got)
		}
	})

	step("totals need no series of nodes", func(t *testing.T) {
		without := strings.NewReplacer("edgeproxy_node_", "absent_").Replace
		prometheus.await(t, without(all.query(t, "Connected")), isValue(3))
		for _, title := range []string{"Sent", "Received", "Saved share", "Traffic and savings", "Longest lag"} {
			prometheus.await(t, without(all.query(t, title)), hasData)
		}
		prometheus.await(t, without(all.query(t, "Offline")), isEmpty)
		prometheus.await(t, without(prometheus.rules(t)["EdgeproxyNodeLagging"]), hasData)
	})

	t.Run("the manual is complete", func(t *testing.T) {
		checkManual(t, f.second.Admin, f.agents["mover"].Admin)
		for rule := range prometheus.rules(t) {
			if !strings.Contains(read(t, "docs/troubleshooting.md"), "`"+rule+"`") {
				t.Errorf("docs/troubleshooting.md does not mention %s", rule)
			}
		}
	})

	step("a restarted replica loses no node", func(t *testing.T) {
		f.first.Kill()
		awaitAlerts(t, "EdgeproxyReplicaDown")
		// The agent leaver is down too, and is no replica.
		prometheus.await(t, "count("+alerts("EdgeproxyReplicaDown")+")", isValue(1))
		rig.Check(t, f.first.Restart(ctx))
		prometheus.await(t, all.query(t, "Replicas"), isValue(2))
		prometheus.await(t, `absent(edgeproxy_node_info{node="leaver"})`, hasData)
		countedOnce(t)
	})

	step("turning off the series of nodes takes none for offline", func(t *testing.T) {
		rig.Check(t, f.second.WriteConfig(config+"metrics: {perNode: false}"))
		f.second.Kill()
		rig.Check(t, f.second.Restart(ctx))
		prometheus.await(t, "edgeproxy_node_info", isEmpty)
		prometheus.await(t, all.query(t, "Connected"), isValue(3))
		for _, query := range []string{all.query(t, "Offline"), all.query(t, "Offline nodes"), alerts("EdgeproxyNodeOffline")} {
			prometheus.await(t, query, isEmpty)
		}
	})

	step("an outage raises alerts", func(t *testing.T) {
		f.APIServer.Kill()
		// The first failure starts its series, and only later ones are an increase.
		prometheus.await(t, alerts("EdgeproxyForwardingErrors"), func(result model.Vector) error {
			_, _ = f.agents["mover"].Client.CoreV1().Nodes().Get(ctx, "mover", metav1.GetOptions{}) // the agent may answer from its store
			return hasData(result)
		})
		awaitAlerts(t, "EdgeproxyCacheStale", "EdgeproxyNoLeader", "EdgeproxyReplicaCutOff", "EdgeproxyNodesStranded")
		prometheus.await(t, all.query(t, "Cut off"), isValue(2))
		f.first.Kill()
		f.second.Kill()
		awaitAlerts(t, "EdgeproxyDown")
		prometheus.await(t, prometheus.rules(t)["EdgeproxyNodeOffline"], isEmpty)
	})
}
