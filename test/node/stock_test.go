//go:build node

package node

import (
	"bytes"
	"encoding/base64"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/noderig"
	"edgeproxy.io/edgeproxy/test/rig"
)

const (
	// podsAddress is where pods reach the agent. It exists only in the rig's namespaces.
	podsAddress = "169.254.20.1:10550"
	tokenFile   = "/var/run/secrets/kubernetes.io/serviceaccount/token"

	stockConfig = `
filters:
  - type: strip
  - type: topology
  - type: apiserver-address
  - type: strip
    name: reconciled
    resources: [nodes, pods]
    fields: [/status/images, /status/nodeInfo, /status/containerStatuses/*/imageID, /metadata/labels/kubernetes.io~1arch]
`
)

// stock is a node with kube-proxy, in the group north.
type stock struct {
	*cloud
	edge *edge
}

func TestStockNode(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	s := stock{cloud: newCloud(t, rig.ClusterOptions{}, stockConfig)}
	// The short linger soon removes from the disk whatever the agent thinks unused.
	agent := rig.AgentOptions{Node: "edge-1", Flags: []string{"--listen", podsAddress, "--linger", "5s"}}
	s.edge = s.join(t, agent, noderig.KubeletOptions{Labels: map[string]string{rig.GroupLabel: "north"}})

	rig.Check(t, s.CreateNode(ctx, "north-2", map[string]string{rig.GroupLabel: "north"}))
	rig.Check(t, s.CreateNode(ctx, "south-1", map[string]string{rig.GroupLabel: "south"}))
	rig.Check(t, s.ApplyObjects(ctx, rig.ScopedService(namespace, "web")))
	s.setEndpoints(t, "10.0.0.2")
	rig.Check(t, s.Bind(ctx, "system:node-proxier", rig.User("system:serviceaccount:kube-system:kube-proxy")))
	s.startKubeProxy(t, noderig.NFTables)

	t.Run("a pod's life", s.podLife)
	t.Run("kube-proxy follows the group", s.kubeProxy)
	t.Run("in-cluster client", s.inCluster)
	t.Run("a client that a webhook points elsewhere", s.redirectedClient)
	t.Run("stripped statuses", s.strippedStatuses)
	t.Run("offline reboot", s.offlineReboot)
	t.Run("kube-proxy in iptables mode", s.iptables)
	t.Run("beside greedy pods", s.greedyPods)
}

func (s stock) startKubeProxy(t *testing.T, mode noderig.ProxyMode) {
	t.Helper()
	rig.Check(t, s.Apply(t.Context(), strings.ReplaceAll(readFile(t, "test/node/testdata/kube-proxy.yaml"), "MODE", string(mode))))
	s.create(t, rig.Must(s.edge.KubeProxyPod(mode))(t))
}

func (s stock) iptables(t *testing.T) {
	s.setEndpoints(t, "10.0.0.2")
	s.awaitRules(t, "10.0.0.1", "10.0.0.2")
	pods := s.Client.CoreV1().Pods("kube-system")
	rig.Check(t, pods.DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	await(t, "kube-system", "empty", func() (*corev1.PodList, error) { return pods.List(t.Context(), metav1.ListOptions{}) },
		func(list *corev1.PodList) bool { return len(list.Items) == 0 })
	rig.Check(t, s.edge.FlushRules())

	s.startKubeProxy(t, noderig.IPTables)
	s.kubeProxy(t)
	s.startClient(t, "iptables-client")
}

func (s stock) podLife(t *testing.T) {
	s.awaitHeartbeat(t, s.edge.Name)
	pod := s.create(t, s.consumer(t, "life", false))
	container := s.edge.running(t, "life", "main")
	s.requireMounted(t, container)
	s.requireToken(t, rig.Must(s.edge.Exec(container, "cat "+tokenFile))(t), pod)

	reported := s.awaitPod(t, "life", "Ready", podReady)
	if id := statusOf(reported, "main").ContainerID; id != "containerd://"+container.ID || reported.Status.Phase != corev1.PodRunning {
		t.Errorf("the cluster has container %s in phase %s, and the node runs %s", id, reported.Status.Phase, container.ID)
	}
	s.retire(t, "life")
}

func (s stock) kubeProxy(t *testing.T) {
	s.awaitRules(t, "10.0.0.1", "10.0.0.2")
	rig.Check(t, s.LabelNode(t.Context(), s.edge.Name, rig.GroupLabel, "south"))
	s.awaitRules(t, "10.0.0.1", "10.0.0.3")
	rig.Check(t, s.LabelNode(t.Context(), s.edge.Name, rig.GroupLabel, "north"))
	s.awaitRules(t, "10.0.0.1", "10.0.0.2")

	stored := rig.Must(s.Client.CoreV1().ConfigMaps("kube-system").Get(t.Context(), "kube-proxy", metav1.GetOptions{}))(t)
	if kubeconfig := stored.Data["kubeconfig.conf"]; strings.Contains(kubeconfig, podsAddress) {
		t.Errorf("the agent's address reached the cluster:\n%s", kubeconfig)
	}
}

func (s stock) inCluster(t *testing.T) {
	container := s.startClient(t, "client")
	if host := rig.Must(s.edge.Exec(container, "echo -n $KUBERNETES_SERVICE_HOST"))(t); host != "10.96.0.1" {
		t.Errorf("the pod is told to use %s, not the cluster IP", host)
	}
	const name = "system:serviceaccount:default:client"
	if got := rig.Must(s.edge.Exec(container, "kubectl auth whoami"))(t); !strings.Contains(got, name) {
		t.Errorf("the pod is not %s:\n%s", name, got)
	}
	// The node may read its own pods, and lends that right to nobody.
	got := rig.Must(s.edge.Exec(container, "kubectl get pods -A --field-selector spec.nodeName="+s.edge.Name+" 2>&1 || true"))(t)
	if !strings.Contains(got, "Forbidden") {
		t.Errorf("a pod without the right listed pods:\n%s", got)
	}
}

func (s stock) offlineReboot(t *testing.T) {
	ctx := t.Context()
	s.create(t, s.consumer(t, "survivor", true))
	s.create(t, s.edge.Pod(namespace, "doomed", noderig.Container("main", "")))
	client := s.startClient(t, "offline-client")
	survivor := s.edge.running(t, "survivor", "main")
	s.awaitPod(t, "survivor", "Ready", podReady)
	s.awaitPod(t, "doomed", "Ready", podReady)
	s.awaitRules(t, "10.0.0.1", "10.0.0.2")
	// kubelet has stopped watching the immutable Secret. By the time that a later
	// pod's Secret has left the disk, it has gone unread for longer than the linger.
	s.create(t, s.consumer(t, "passer-by", false))
	s.retire(t, "passer-by")

	t.Log("the link and the power go")
	s.edge.link.Cut()
	s.edge.agent.Kill()
	rig.Check(t, s.edge.PowerOff())
	s.awaitRules(t)
	s.deletePod(t, "doomed")
	s.create(t, s.edge.Pod(namespace, "newcomer", noderig.Container("main", "")))
	s.setEndpoints(t, "10.0.0.4")

	t.Log("the power returns")
	rig.Check(t, s.edge.agent.Restart(ctx))
	rig.Check(t, s.edge.PowerOn(ctx))
	survivor = s.awaitNewRun(t, survivor)
	s.requireMounted(t, survivor)
	s.awaitRules(t, "10.0.0.1", "10.0.0.2")
	client = s.awaitNewRun(t, client)
	awaitText(t, "web: 10.0.0.1 10.0.0.2\n", client.Log)
	s.edge.running(t, "doomed", "main")
	if s.edge.agent.Ready(ctx) == nil || len(s.edge.containersOf(t, "newcomer")) > 0 {
		t.Fatal("the node was not offline")
	}

	t.Log("the link returns")
	s.edge.link.Restore()
	s.awaitHeartbeat(t, s.edge.Name)
	s.awaitRules(t, "10.0.0.1", "10.0.0.4")
	awaitText(t, "web: 10.0.0.1 10.0.0.4\n", client.Log)
	s.awaitPod(t, "newcomer", "Ready", podReady)
	s.awaitGone(t, "doomed")
	s.awaitPod(t, "survivor", "reported in its new run", func(pod *corev1.Pod) bool {
		return podReady(pod) && statusOf(pod, "main").ContainerID == "containerd://"+survivor.ID
	})
	s.edge.requireUndisturbed(t, survivor, client)
}

// consumer makes a ConfigMap and a Secret, and builds a pod that has each as a
// volume and as a variable. All three share one name.
func (s stock) consumer(t *testing.T, name string, immutable bool) *corev1.Pod {
	t.Helper()
	meta := metav1.ObjectMeta{Namespace: namespace, Name: name}
	rig.Check(t, s.ApplyObjects(t.Context(),
		&corev1.ConfigMap{ObjectMeta: meta, Data: map[string]string{"SETTING": "setting of " + name}},
		&corev1.Secret{ObjectMeta: meta, Immutable: &immutable, Data: map[string][]byte{"PASSWORD": []byte("password of " + name)}}))

	reference := corev1.LocalObjectReference{Name: name}
	container := noderig.Container("main", "")
	container.EnvFrom = []corev1.EnvFromSource{
		{ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: reference}},
		{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: reference}},
	}
	container.VolumeMounts = append(container.VolumeMounts,
		corev1.VolumeMount{Name: "config", MountPath: "/config"}, corev1.VolumeMount{Name: "secret", MountPath: "/secret"})
	pod := s.edge.Pod(namespace, name, container)
	pod.Spec.Volumes = append(pod.Spec.Volumes,
		corev1.Volume{Name: "config", VolumeSource: corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: reference}}},
		corev1.Volume{Name: "secret", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: name}}})
	return pod
}

// requireMounted checks what the container of a consumer sees.
func (s stock) requireMounted(t *testing.T, c noderig.ContainerState) {
	t.Helper()
	got := rig.Must(s.edge.Exec(c, `test -s `+tokenFile+` && echo "$SETTING, $(cat /config/SETTING), $PASSWORD, $(cat /secret/PASSWORD)"`))(t)
	if want := strings.ReplaceAll("setting of POD, setting of POD, password of POD, password of POD\n", "POD", c.Pod); got != want {
		t.Errorf("the container sees %q, want %q", got, want)
	}
}

// retire deletes a consumer, and sees it leave the cluster, the node and the disk.
func (s stock) retire(t *testing.T, name string) {
	t.Helper()
	s.awaitPod(t, name, "Ready", podReady)
	password := base64.StdEncoding.AppendEncode(nil, []byte("password of "+name))
	onDisk := func() (bool, error) {
		store, err := os.ReadFile(filepath.Join(s.edge.agent.DataDir, "store.db"))
		return bytes.Contains(store, password), err
	}
	await(t, "the Secret "+name, "on the disk", onDisk, func(found bool) bool { return found })
	s.deletePod(t, name)
	s.awaitGone(t, name)
	if left := s.edge.containersOf(t, name); slices.ContainsFunc(left, noderig.ContainerState.Running) {
		t.Errorf("the deleted pod still runs: %+v", left)
	}
	await(t, "the Secret "+name, "off the disk", onDisk, func(found bool) bool { return !found })
}

// startClient runs a kubectl that has nothing but what every pod is given, and
// prints the endpoints of the Service web whenever they change. Only the agent
// can show it those of the node's group alone.
func (s stock) startClient(t *testing.T, name string, env ...corev1.EnvVar) noderig.ContainerState {
	t.Helper()
	rig.Check(t, s.ApplyObjects(t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}))
	rig.Check(t, s.Grant(t.Context(), "read-slices", rig.User("system:serviceaccount:default:"+name), rig.ReadRule("discovery.k8s.io", "endpointslices")))
	pod := s.edge.Pod(namespace, name, noderig.Container("main", `
		until nc -w 1 $KUBERNETES_SERVICE_HOST $KUBERNETES_SERVICE_PORT </dev/null; do sleep 1; done # until kube-proxy has rules
		exec kubectl get endpointslices -l kubernetes.io/service-name=web --watch -o jsonpath='web: {.endpoints[*].addresses[0]}{"\n"}'`))
	pod.Spec.ServiceAccountName = name
	pod.Spec.Containers[0].Env = env
	rig.Check(t, noderig.Lend(pod, "kubectl"))
	s.create(t, pod)
	container := s.edge.running(t, name, "main")
	awaitText(t, "web: 10.0.0.1 10.0.0.2\n", container.Log)
	return container
}

// setEndpoints gives the Service web an endpoint on each of the three nodes.
func (s stock) setEndpoints(t *testing.T, onNorth2 string) {
	t.Helper()
	rig.Check(t, s.ApplyObjects(t.Context(), rig.EndpointSlice(namespace, "web-1", "web",
		rig.Endpoint("10.0.0.1", s.edge.Name), rig.Endpoint(onNorth2, "north-2"), rig.Endpoint("10.0.0.3", "south-1"))))
}

// awaitRules waits until the firewall holds exactly these endpoints of web.
func (s stock) awaitRules(t *testing.T, want ...string) {
	t.Helper()
	await(t, "the firewall", "routing to ["+strings.Join(want, " ")+"]", func() ([]string, error) {
		return s.edge.Endpoints(namespace, "web")
	}, func(got []string) bool { return slices.Equal(got, want) })
}

func (s stock) awaitNewRun(t *testing.T, old noderig.ContainerState) noderig.ContainerState {
	t.Helper()
	return await(t, "pod "+old.Pod, "running again", func() (noderig.ContainerState, error) {
		return s.edge.Latest(old.Namespace, old.Pod, old.Name)
	}, func(c noderig.ContainerState) bool { return c.ID != old.ID && c.Running() })
}
