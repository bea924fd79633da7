//go:build node

package noderig

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

// Node is one machine's containerd, kubelet and kube-proxy. One from New has
// no pod network, so it reports NotReady unless KubeletOptions.Ready is set, and
// runs host-network pods either way.
type Node struct {
	Name string
	IP   string
	// SharedDir is what containers from Container see as /shared. It survives a reboot.
	SharedDir string

	Containerd *rig.Process
	Kubelet    *rig.Process // nil until StartKubelet; Kill and Start restart it
	KubeProxy  *rig.Process // nil until StartKubeProxy

	dir       string
	host      *host     // nil if the node is in the tests' own namespaces
	proxyMode ProxyMode // empty if the node has no kube-proxy
}

// New starts a node's containerd, with the images loaded. The node ends with
// the test, and a failed test gets the ends of its logs.
func New(t testing.TB, name string) *Node {
	t.Helper()
	n := &Node{Name: name, IP: IP, dir: newDir(t)}
	n.install(t)
	return n
}

// newDir makes a folder that is gone with the namespaces, and whose path is
// short enough for sockets.
func newDir(t testing.TB) string {
	t.Helper()
	if !Inside() {
		t.Fatal("noderig needs a TestMain that calls noderig.Main")
	}
	return rig.Must(os.MkdirTemp("/run", "node-"))(t)
}

func (n *Node) install(t testing.TB) {
	t.Helper()
	n.SharedDir = n.path("shared")
	t.Cleanup(func() {
		if t.Failed() {
			n.reportContainers(t)
		}
		err := n.PowerOff()
		for _, p := range n.processes() {
			p.Report(t)
		}
		if err := errors.Join(err, os.RemoveAll(n.dir)); err != nil {
			t.Errorf("remove node %s: %v", n.Name, err)
		}
	})
	rig.Check(t, os.Mkdir(n.SharedDir, 0o777))
	rig.Check(t, n.installContainerd(t.Context()))
}

func (n *Node) reportContainers(t testing.TB) {
	containers, _ := n.Containers() // a node without power has none to show
	for _, c := range containers {
		log, _ := c.Log()
		t.Logf("container %s of pod %s, running %t, exit code %d:\n%s", c.Name, c.Pod, c.Running(), c.ExitCode, log[max(len(log)-2000, 0):])
	}
}

func (n *Node) path(elements ...string) string {
	return filepath.Join(append([]string{n.dir}, elements...)...)
}

func (n *Node) processes() []*rig.Process {
	all := []*rig.Process{n.KubeProxy, n.Kubelet, n.Containerd}
	return slices.DeleteFunc(all, func(p *rig.Process) bool { return p == nil })
}

// PowerOff kills the node's programs and containers without warning, and drops
// what only memory held: mounted volumes, the runtime's state, firewall rules.
func (n *Node) PowerOff() error {
	for _, p := range n.processes() {
		p.Kill()
	}
	err := errors.Join(n.killShims(), n.killContainers(), n.unmountAll(), os.RemoveAll(n.path("state")))
	if n.host != nil {
		n.host.shutDown()
	} else if n.proxyMode != "" {
		err = errors.Join(err, n.FlushRules())
	}
	return err
}

// PowerOn starts containerd after PowerOff, and kubelet and kube-proxy if the
// node had them.
func (n *Node) PowerOn(ctx context.Context) error {
	if err := n.startContainerd(ctx); err != nil {
		return err
	}
	for _, p := range n.processes() {
		if p != n.Containerd {
			if err := p.Start(); err != nil {
				return err
			}
		}
	}
	return nil
}

// Reboot is PowerOff and PowerOn.
func (n *Node) Reboot(ctx context.Context) error {
	if err := n.PowerOff(); err != nil {
		return err
	}
	return n.PowerOn(ctx)
}

// Pod builds a pod that the node can run.
func (n *Node) Pod(namespace, name string, containers ...corev1.Container) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec: corev1.PodSpec{
			NodeName:                      n.Name,
			HostNetwork:                   true,
			TerminationGracePeriodSeconds: new(int64(5)),
			Containers:                    containers,
			Volumes: []corev1.Volume{{
				Name:         "shared",
				VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: n.SharedDir}},
			}},
		},
	}
}

// Container builds a container for Pod that runs a shell script, or its image's
// own command if the script is empty.
func Container(name, script string) corev1.Container {
	container := corev1.Container{
		Name:            name,
		Image:           Image,
		ImagePullPolicy: corev1.PullNever,
		VolumeMounts:    []corev1.VolumeMount{{Name: "shared", MountPath: "/shared"}},
	}
	if script != "" {
		container.Command = []string{"sh", "-c", script}
	}
	return container
}

// ReadShared returns a file that a container wrote in /shared.
func (n *Node) ReadShared(name string) (string, error) {
	data, err := os.ReadFile(filepath.Join(n.SharedDir, name))
	return string(data), err
}

// WriteShared writes a file that containers see in /shared.
func (n *Node) WriteShared(name, text string) error {
	return rig.WriteFile(filepath.Join(n.SharedDir, name), []byte(text))
}
