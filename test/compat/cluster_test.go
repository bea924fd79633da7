//go:build compat

package compat

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

// TestOnCluster has every check that needs an API server, so that they share one.
func TestOnCluster(t *testing.T) {
	c := newCluster(t)
	forEachRelease(t, func(t *testing.T, released, today build) {
		var releasedProxy, releasedAgent, todaysProxy, todaysAgent metrics
		t.Run("released agent on today's proxy", func(t *testing.T) { todaysProxy, releasedAgent = testLink(t, c, today, released) })
		t.Run("today's agent on released proxy", func(t *testing.T) { releasedProxy, todaysAgent = testLink(t, c, released, today) })
		t.Run("metrics", func(t *testing.T) {
			if releasedProxy == nil || todaysProxy == nil {
				t.Fatal("the metrics come from the two subtests before this one, which must run and pass")
			}
			requireDocumentedMetrics(t, released, releasedProxy, releasedAgent)
			compareMetrics(t, "proxy", releasedProxy, todaysProxy)
			compareMetrics(t, "agent", releasedAgent, todaysAgent)
		})
		t.Run("tunnel to a released agent", func(t *testing.T) { testTunnelOfOldAgent(t, c, released) })
		t.Run("rolling upgrade", func(t *testing.T) { testRollingUpgrade(t, c, released, today) })
		t.Run("site exchange", func(t *testing.T) { testSiteExchange(t, c, released, today) })
		t.Run("strict TLS", func(t *testing.T) { testStrictTLS(t, c, released, today) })
		t.Run("data folder after a stop", func(t *testing.T) {
			testDataFolder(t, c, released, today, func(agent *rig.Agent) { rig.Check(t, agent.Stop(t.Context())) })
		})
		// The latest changes are then in the journal alone.
		t.Run("data folder after a kill", func(t *testing.T) { testDataFolder(t, c, released, today, (*rig.Agent).Kill) })
	})
}

// cluster signs the certificates of nodes that enrol. Nodes may read
// EndpointSlices, and they and pods may read ConfigMaps.
type cluster struct {
	*rig.Cluster
	bootstrapToken string
}

func newCluster(t *testing.T) cluster {
	ctx := t.Context()
	c := rig.NewCluster(t, rig.ClusterOptions{ControllerManager: true, ControllerManagerFlags: []string{"--controllers=csrapproving,csrsigning"}})
	rig.Check(t, c.Grant(ctx, "endpoint-reader", rig.Group("system:nodes"), rig.ReadRule("discovery.k8s.io", "endpointslices")))
	for _, group := range []string{"system:nodes", "system:serviceaccounts"} {
		rig.Check(t, c.Grant(ctx, "configmap-reader", rig.Group(group), rig.ReadRule("", "configmaps")))
	}
	return cluster{c, rig.Must(c.BootstrapToken(ctx))(t)}
}

// The addresses of the Service web, of which the topology filter shows a node its own group's.
const (
	northAddress = "10.0.0.1"
	southAddress = "10.0.0.2"
)

// site is one test's part of the cluster: a namespace with the Service web, and
// a node in the group north that has one pod.
type site struct {
	cluster
	namespace string
	node      string
	pod       *corev1.Pod
}

func (c cluster) newSite(t *testing.T) site {
	ctx, name := t.Context(), "site-"+strings.ToLower(rand.Text()[:8])
	s := site{cluster: c, namespace: name, node: name + "-node"}
	rig.Check(t, c.CreateNamespace(ctx, name))
	for node, group := range map[string]string{s.node: "north", name + "-north": "north", name + "-south": "south"} {
		rig.Check(t, c.CreateNode(ctx, node, map[string]string{rig.GroupLabel: group}))
	}
	rig.Check(t, c.ApplyObjects(ctx, rig.ScopedService(name, "web"), rig.EndpointSlice(name, "web", "web",
		rig.Endpoint(northAddress, name+"-north"), rig.Endpoint(southAddress, name+"-south"))))
	rig.Check(t, c.Apply(ctx, fmt.Sprintf(`
apiVersion: v1
kind: Endpoints
metadata: {namespace: %[1]s, name: web}
subsets: [{ports: [{port: 8080}], addresses: [{ip: %[2]s, nodeName: %[1]s-north}, {ip: %[3]s, nodeName: %[1]s-south}]}]
`, name, northAddress, southAddress)))
	s.pod = rig.Must(c.Client.CoreV1().Pods(name).Create(ctx, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "app"},
		Spec:       corev1.PodSpec{NodeName: s.node, Containers: []corev1.Container{{Name: "app", Image: "app"}}},
	}, metav1.CreateOptions{}))(t)
	return s
}

// proxyConfig turns on two filters and the controllers, with a Lease of the site's own.
func (s site) proxyConfig() string {
	return fmt.Sprintf(`
drainPeriod: 0
filters: [{type: strip}, {type: topology}]
controllers:
  leaderElection: {namespace: %s}
  garbageCollector: {enabled: true}
  identitySync: {enabled: true}
`, s.namespace)
}

// enrol starts an agent for the site's node that has only a bootstrap token.
func (s site) enrol(t *testing.T, proxy *rig.Proxy, b build) (*rig.Agent, *rig.Link) {
	link := rig.NewLink(t, proxy.Addr)
	return proxy.NewAgent(t, rig.AgentOptions{Node: s.node, Binary: b.binary, Servers: []string{link.Addr}, BootstrapToken: s.bootstrapToken}), link
}

func (s site) applyConfigMap(t *testing.T, name string, data map[string]string) {
	t.Helper()
	rig.Check(t, s.ApplyObjects(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: name}, Data: data}))
}

// requestPodToken asks an agent for the token of the site's pod, as kubelet does.
func (s site) requestPodToken(t *testing.T, agent *rig.Agent) (string, error) {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: s.pod.Name, UID: s.pod.UID},
	}}
	response, err := agent.Client.CoreV1().ServiceAccounts(s.namespace).CreateToken(t.Context(), "default", request, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	return response.Status.Token, nil
}

// awaitPodToken waits until the API server's node authoriser knows the pod.
func (s site) awaitPodToken(t *testing.T, agent *rig.Agent) (token string) {
	t.Helper()
	rig.Eventually(t, func() (err error) {
		token, err = s.requestPodToken(t, agent)
		return err
	})
	return token
}

func awaitMetric(t *testing.T, port rig.Admin, name string, want float64) {
	t.Helper()
	rig.Eventually(t, func() error {
		got, err := port.Metric(t.Context(), name)
		if err == nil && got != want {
			return fmt.Errorf("%s is %v, want %v", name, got, want)
		}
		return err
	})
}
