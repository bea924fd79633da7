//go:build compat

package compat

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"edgeproxy.io/edgeproxy/test/rig"
)

// testDataFolder lets the released agent fill a data folder, and ends it. With
// the link cut, today's agent must give the same answers from that folder.
func testDataFolder(t *testing.T, c cluster, released, today build, end func(*rig.Agent)) {
	ctx, s := t.Context(), c.newSite(t)
	proxy := c.NewProxy(t, rig.ProxyOptions{Binary: released.binary, Config: s.proxyConfig()})
	agent, link := s.enrol(t, proxy, released)
	s.applyConfigMap(t, "settings", map[string]string{"colour": "green"})
	token := s.awaitPodToken(t, agent)
	// These clients keep the local CA and the credentials of the released
	// agent's kubeconfig, as a kubelet does that runs through the upgrade.
	reads := s.reads(agent.Client, rig.Must(agent.WithToken(token))(t).Client)

	// When only the view of an object changes, the agent gives it a local
	// resourceVersion, which it must store too.
	for _, r := range reads {
		rig.Must(r.send(t))(t)
	}
	rig.Check(t, c.LabelNode(ctx, s.node, rig.GroupLabel, "south"))
	rig.Check(t, agent.AwaitAddresses(ctx, s.namespace, "web", southAddress))
	want := make([]answer, len(reads))
	for i, r := range reads {
		want[i] = rig.Must(r.send(t))(t)
	}
	link.Cut()
	end(agent)

	agent.Path = today.binary
	rig.Check(t, agent.Restart(ctx))
	compareAnswers(t, "offline", reads, want)
	if got, err := s.requestPodToken(t, agent); err != nil || got != token {
		t.Errorf("offline, the pod's token is not the one that the released agent stored (error: %v)", err)
	}
	kubeconfig := rig.Must(clientcmd.BuildConfigFromFlags("", filepath.Join(agent.DataDir, "kubeconfig")))(t)
	if _, err := rig.Must(kubernetes.NewForConfig(kubeconfig))(t).CoreV1().Nodes().Get(ctx, s.node, metav1.GetOptions{}); err != nil {
		t.Errorf("the kubeconfig in the folder does not work after the upgrade: %v", err)
	}
	if t.Failed() {
		return
	}

	t.Log("with the link back, the stored certificate connects and the stored objects are not sent again")
	const sentObjects = "edgeproxy_resource_sent_objects_total"
	sent := rig.Must(proxy.Metric(ctx, sentObjects, "resource", "configmaps"))(t)
	requests := rig.Must(c.Kubectl(ctx, "get", "csr", "-o", "name"))(t)
	link.Restore()
	rig.Check(t, agent.AwaitReady(ctx))
	awaitMetric(t, agent.Admin, "edgeproxy_agent_connected", 1)
	compareAnswers(t, "online", reads, want)
	if after := rig.Must(proxy.Metric(ctx, sentObjects, "resource", "configmaps"))(t); sent == 0 || after != sent {
		t.Errorf("the proxy had sent %v ConfigMaps before the upgrade, and %v after it", sent, after)
	}
	if rig.Must(c.Kubectl(ctx, "get", "csr", "-o", "name"))(t) != requests {
		t.Error("the agent enrolled again")
	}
}

// read is a request that an agent can answer offline once it has answered it online.
type read struct {
	what   string
	client kubernetes.Interface
	uri    string
	accept string
}

// reads covers each kind of record in the store.
func (s site) reads(node, pod kubernetes.Interface) []read {
	const plain = "application/json"
	const aggregated = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
	core := "/api/v1/namespaces/" + s.namespace
	endpointSlices := "/apis/discovery.k8s.io/v1/namespaces/" + s.namespace + "/endpointslices"
	return []read{
		{"the node's pods", node, "/api/v1/pods?fieldSelector=spec.nodeName%3D" + s.node, plain},
		{"a list", node, core + "/configmaps", plain},
		{"an empty list", node, core + "/configmaps?labelSelector=absent", plain},
		{"a filtered list", node, endpointSlices + "?labelSelector=kubernetes.io/service-name%3Dweb", plain},
		{"a get", node, "/api/v1/nodes/" + s.node, plain},
		{"a get of a filtered object that is in a list", node, endpointSlices + "/web", plain},
		{"a get of a filtered object that is in no list", node, core + "/endpoints/web", plain},
		{"a pod's list", pod, core + "/configmaps", plain},
		{"a pod's get", pod, "/api/v1/namespaces/default/configmaps/kube-root-ca.crt", plain},
		{"the version", node, "/version", plain},
		{"discovery", node, "/api/v1", plain},
		{"aggregated discovery", node, "/apis", aggregated},
	}
}

// answer is a response's JSON. A list's own resourceVersion is set apart, as it may rise.
type answer struct {
	body        object
	listVersion uint64
}

func (r read) send(t *testing.T) (answer, error) {
	// An agent asks clients to retry a 503, which would only delay the failure.
	data, err := r.client.Discovery().RESTClient().Get().RequestURI(r.uri).SetHeader("Accept", r.accept).MaxRetries(0).Do(t.Context()).Raw()
	if err != nil {
		return answer{}, fmt.Errorf("%s, %s: %w: %s", r.what, r.uri, err, data)
	}
	var a answer
	rig.Check(t, json.Unmarshal(data, &a.body))
	version, _, _ := unstructured.NestedString(a.body, "metadata", "resourceVersion")
	if _, isList := a.body["items"]; isList && version != "" {
		a.listVersion = rig.Must(strconv.ParseUint(version, 10, 64))(t)
		unstructured.RemoveNestedField(a.body, "metadata", "resourceVersion")
	}
	return a, nil
}

func compareAnswers(t *testing.T, when string, reads []read, want []answer) {
	t.Helper()
	for i, r := range reads {
		got, err := r.send(t)
		if err != nil {
			t.Errorf("%s, today's agent does not serve %v", when, err)
			continue
		}
		if diff := cmp.Diff(want[i].body, got.body); diff != "" {
			t.Errorf("%s, %s differs (-released +today):\n%s", when, r.what, diff)
		}
		if got.listVersion < want[i].listVersion {
			t.Errorf("%s, the resourceVersion of %s has fallen from %d to %d", when, r.what, want[i].listVersion, got.listVersion)
		}
	}
}
