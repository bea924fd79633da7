// Package config reads, checks and watches the proxy's config file.
//
// The Go types are the one description of the file. Their `json`, `doc`, `enum`
// and `min` tags drive the decoder, and the test that writes the JSON Schema.
//
// YAML is parsed by go.yaml.in/yaml/v3 and values are set by encoding/json. The
// check between the two is this package's own, because libraries do worse on the
// 28 bad files of the tests' shapeFaults and the 6 good ones of TestYAMLForms:
//
//	                            bad files  lines  good files
//	                            accepted   lost   refused or misread
//	sigs.k8s.io/yaml, strict    14         13     3
//	goccy/go-yaml, strict       14         2      3
//	sigs.k8s.io/json, strict    11         1      2
//	santhosh-tekuri/jsonschema  0          0      3
//
// The last two know no lines, and are measured with this package's index of them.
// What `no` or `0` means depends on the Go type, so a schema validator needs the
// walk over the types as well, and the schema's generator, and new wording for
// messages such as "maximum: got 30, want 0" for a duration without a unit.
package config

import (
	"fmt"
	"math"
	"reflect"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/internal/kube/edgelabel"
	"edgeproxy.io/edgeproxy/pkg/filter"
)

// The values of apiVersion and kind.
const (
	APIVersion = "edgeproxy.io/v1alpha1"
	Kind       = "ProxyConfig"
)

// Config is a checked config file, with defaults filled in and paths absolute.
type Config struct {
	APIVersion string `json:"apiVersion" enum:"edgeproxy.io/v1alpha1" doc:"The version of this file's format."`
	Kind       string `json:"kind" enum:"ProxyConfig" doc:"The kind of this file."`

	Listen string   `json:"listen" doc:"Where nodes connect, as [HOST]:PORT."`
	Admin  string   `json:"admin" doc:"Where metrics, health checks and the admin API are served over plain HTTP, as [HOST]:PORT."`
	TLS    TLS      `json:"tls" doc:"The certificates of the port for nodes. Only serve needs them."`
	Peers  []string `json:"peers" doc:"The admin ports of all replicas, as HOST:PORT. A name may resolve to many."`

	DeniedNodes []string `json:"deniedNodes" doc:"Names of nodes that may not connect."`
	EdgeLabel   bool     `json:"edgeLabel" doc:"Whether each node that registers or connects through the proxy is labelled edgeproxy.io/edge."`

	DrainPeriod      metav1.Duration `json:"drainPeriod" doc:"The time over which a stopping replica moves its nodes away."`
	GracePeriod      metav1.Duration `json:"gracePeriod" doc:"How long unused informers and shared results are kept."`
	ForgetNodesAfter metav1.Duration `json:"forgetNodesAfter" doc:"How long the state and metric series of a disconnected node are kept."`
	AccessRecheck    metav1.Duration `json:"accessRecheck" doc:"The shortest interval at which a subscription's access is checked again."`

	AccessRecheckEach bool `json:"accessRecheckEach" doc:"Whether each of a node's Secrets and ConfigMaps is reviewed in every interval, although its pods are unchanged. Set it if an authorisation webhook decides on those by name."`

	Metrics     Metrics     `json:"metrics" doc:"What the metrics say about nodes."`
	Limits      Limits      `json:"limits" doc:"Bounds on the work that nodes can cause."`
	Tunnel      Tunnel      `json:"tunnel" doc:"The way from the API server to kubelets behind NAT."`
	Controllers Controllers `json:"controllers" doc:"Controllers that run in one replica at a time."`

	// Steps are the filters, built, in order.
	Steps []filter.Step `json:"-"`

	source      source
	definitions []definition // of Steps
}

// source is what a Config was made from.
type source struct {
	path     string
	content  []byte
	registry *filter.Registry
}

// TLS names the files that secure the port for nodes.
type TLS struct {
	CertFile     string `json:"certFile" doc:"The proxy's serving certificate, in PEM."`
	KeyFile      string `json:"keyFile" doc:"The key of the serving certificate, in PEM."`
	ClientCAFile string `json:"clientCAFile" doc:"The CAs that sign nodes' client certificates, in PEM."`
}

// Metrics tunes the series about nodes.
type Metrics struct {
	PerNode     bool     `json:"perNode" doc:"Whether each node has series of its own."`
	GroupLabels []string `json:"groupLabels" doc:"Node labels that name a node's group. The first that a node has counts."`

	BudgetMegabytes      int            `json:"budgetMegabytes" min:"0" doc:"The data that a group may use in a month before an alert. 0 means no limit."`
	GroupBudgetMegabytes map[string]int `json:"groupBudgetMegabytes" doc:"The megabytes that single groups may use in a month, by name."`
}

// Budget returns the bytes that a group may use in a month, or 0 for no limit. The nodes
// without a group share no link, and so no budget unless one is set for them.
func (m Metrics) Budget(group string) int64 {
	megabytes, set := m.GroupBudgetMegabytes[group]
	if !set && group != "" {
		megabytes = m.BudgetMegabytes
	}
	const megabyte = 1_000_000
	return min(int64(megabytes), math.MaxInt64/megabyte) * megabyte
}

// Limits bounds the work that nodes can cause.
type Limits struct {
	SubscriptionsPerNode int `json:"subscriptionsPerNode" min:"1" doc:"Subscriptions that one node may hold."`
	ConcurrentSyncs      int `json:"concurrentSyncs" min:"1" doc:"First syncs of one resource that a replica computes at once, over all nodes."`
	ConnectsPerMinute    int `json:"connectsPerMinute" min:"1" doc:"Connections that one node may open in a minute."`
	SubscribesPerSecond  int `json:"subscribesPerSecond" min:"1" doc:"Subscriptions that one node may open in a second."`
	RequestsPerSecond    int `json:"requestsPerSecond" min:"1" doc:"Requests that one node may have forwarded in a second."`
}

// Controllers configures the controllers.
type Controllers struct {
	LeaderElection   LeaderElection   `json:"leaderElection" doc:"The Lease that picks the replica in which controllers run."`
	GarbageCollector GarbageCollector `json:"garbageCollector" doc:"Deletes labelled Secrets and ConfigMaps to which nothing refers."`
	IdentitySync     IdentitySync     `json:"identitySync" doc:"Keeps an AzureAssignedIdentity for each pod that a binding selects."`
	NodeGroups       NodeGroups       `json:"nodeGroups" doc:"Labels the members of KubeEdge's NodeGroup objects."`
	Autonomy         Autonomy         `json:"autonomy" doc:"Keeps the pods of nodes that are offline from being evicted."`
	Rollout          Rollout          `json:"rollout" doc:"Updates DaemonSets on the nodes that are online, one node of a group at a time."`
}

// LeaderElection names the controllers' Lease.
type LeaderElection struct {
	Namespace     string          `json:"namespace" doc:"The Lease's namespace. Empty means the pod's own, or kube-system outside a pod."`
	Name          string          `json:"name" doc:"The Lease's name."`
	LeaseDuration metav1.Duration `json:"leaseDuration" doc:"How long other replicas wait for a leader that has gone silent."`
}

// GarbageCollector configures the collector of Secrets and ConfigMaps.
type GarbageCollector struct {
	Enabled    bool            `json:"enabled" doc:"Whether it runs."`
	Period     metav1.Duration `json:"period" doc:"The time between sweeps."`
	MinimumAge metav1.Duration `json:"minimumAge" doc:"Objects younger than this are kept."`
	DryRun     bool            `json:"dryRun" doc:"Whether to report what would be deleted, and delete nothing."`
	Referrers  []string        `json:"referrers" doc:"More resources whose objects can hold references, as plural.group."`
}

// IdentitySync configures the controller of assigned identities.
type IdentitySync struct {
	Enabled        bool `json:"enabled" doc:"Whether it runs."`
	CrossNamespace bool `json:"crossNamespace" doc:"Whether bindings select pods in other namespaces too."`
}

// NodeGroups configures the controller of NodeGroup objects.
type NodeGroups struct {
	Enabled bool `json:"enabled" doc:"Whether it runs."`
}

// Autonomy configures the controller of pods' tolerations.
type Autonomy struct {
	Enabled      bool            `json:"enabled" doc:"Whether it runs."`
	NodeSelector string          `json:"nodeSelector" doc:"A label selector for the nodes whose pods outlive an outage. Empty selects every node."`
	Duration     metav1.Duration `json:"duration" doc:"How long an outage they outlive. 0s is for ever."`
}

// Rollout configures the controller of DaemonSets' updates.
type Rollout struct {
	Enabled bool `json:"enabled" doc:"Whether it runs."`
}

// Default returns the config of a file that has only apiVersion and kind.
func Default() *Config {
	return &Config{
		APIVersion: APIVersion, Kind: Kind,
		Listen: ":10443", Admin: "127.0.0.1:10444", EdgeLabel: true,
		DrainPeriod:      metav1.Duration{Duration: 20 * time.Second},
		GracePeriod:      metav1.Duration{Duration: 5 * time.Minute},
		ForgetNodesAfter: metav1.Duration{Duration: 24 * time.Hour},
		AccessRecheck:    metav1.Duration{Duration: 30 * time.Second},
		Metrics: Metrics{
			PerNode: true, BudgetMegabytes: 1000,
			GroupLabels: []string{"apps.kubeedge.io/belonging-to", "apps.openyurt.io/nodepool"},
		},
		Limits: Limits{
			SubscriptionsPerNode: 4096, ConcurrentSyncs: 32,
			ConnectsPerMinute: 60, SubscribesPerSecond: 50, RequestsPerSecond: 100,
		},
		Tunnel: Tunnel{Ports: "20000-29999", SignerName: "kubernetes.io/kubelet-serving"},
		Controllers: Controllers{
			LeaderElection: LeaderElection{Name: "edgeproxy", LeaseDuration: metav1.Duration{Duration: 15 * time.Second}},
			Autonomy:       Autonomy{NodeSelector: edgelabel.Key + "=" + edgelabel.Value},
			GarbageCollector: GarbageCollector{
				Period:     metav1.Duration{Duration: time.Hour},
				MinimumAge: metav1.Duration{Duration: 10 * time.Minute},
			},
		},
	}
}

// CheckServe reports whether the config has what serve needs beyond a valid file.
func (c *Config) CheckServe() error {
	if c.TLS == (TLS{}) {
		return fmt.Errorf("%s: tls: serve needs this section, with certFile, keyFile and clientCAFile", c.source.path)
	}
	if _, err := c.Tunnel.ReplicaAddress(); c.Tunnel.Enabled && err != nil {
		return fmt.Errorf("%s: tunnel.address: %w", c.source.path, err)
	}
	return nil
}

// RestartKeys lists the keys that differ between two configs and that a reload
// cannot apply: all but filters and deniedNodes.
func RestartKeys(old, next *Config) []string {
	return changedKeys("", reflect.ValueOf(*old), reflect.ValueOf(*next))
}

func changedKeys(path string, a, b reflect.Value) []string {
	switch {
	case path == "deniedNodes", (a.Kind() == reflect.Slice || a.Kind() == reflect.Map) && a.Len() == 0 && b.Len() == 0:
		return nil
	case shapeOf(a.Type()) == shapeStruct:
		var keys []string
		for _, f := range fieldsOf(a.Type()) {
			keys = append(keys, changedKeys(join(path, f.key), a.FieldByIndex(f.Index), b.FieldByIndex(f.Index))...)
		}
		return keys
	case reflect.DeepEqual(a.Interface(), b.Interface()):
		return nil
	default:
		return []string{path}
	}
}
