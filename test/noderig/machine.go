//go:build node

package noderig

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"sigs.k8s.io/yaml"

	"edgeproxy.io/edgeproxy/test/rig"
)

//go:embed systemctl.sh
var systemctlScript []byte

// machineSetup takes the node's folder. In the machine's mount namespace, it covers every
// folder to which `edgeproxy join` writes with one in there, so that all of it lasts
// through a reboot and none of it reaches the machine that runs the tests.
const machineSetup = `
cd %[1]s
mkdir -p etc etc-work units cni var-lib/kubelet
mount -t overlay overlay -o lowerdir=/etc,upperdir=%[1]s/etc,workdir=%[1]s/etc-work /etc
mkdir -p /etc/systemd/system /etc/cni/net.d /run/containerd
mount --bind units /etc/systemd/system
mount --bind cni /etc/cni/net.d
mount --bind bin /usr/local/bin
mount --bind var-lib /var/lib
mount --make-rshared /var/lib
ln -s %[1]s/containerd.sock /run/containerd/containerd.sock
cp --remove-destination resolv.conf /etc/resolv.conf
touch ` + coveredFile

// coveredFile is in the machine's own /run once its folders are covered.
const coveredFile = "/run/covered"

// Machine is a computer at a site that has a container runtime, kubelet and the
// program edgeproxy, and is not yet a node. A script stands in for its systemctl.
type Machine struct {
	node *SiteNode
	Name string
	IP   string
}

// NewMachines starts a site of machines, which are called NAME-1, NAME-2 and so on.
func (w *World) NewMachines(t testing.TB, name string, count int) (*Site, []*Machine) {
	t.Helper()
	site := w.newSite(t, name)
	var machines []*Machine
	for index := range count {
		node := site.defineNode(t, index+1)
		m := &Machine{node: node, Name: node.Name, IP: node.IP}
		node.deleteAtEnd(t)
		node.proxyMode = NFTables // as in the reference site
		rig.Check(t, m.furnish())
		rig.Check(t, m.boot(t.Context()))
		node.install(t)
		t.Cleanup(func() {
			_ = m.killUnits() // A machine whose reboot failed has none.
			m.report(t)
		})
		machines = append(machines, m)
	}
	return site, machines
}

// furnish installs the programs, and those of kubelet's settings that it needs in
// namespaces, where the owner of a machine would put settings of their own.
func (m *Machine) furnish() error {
	n := m.node
	var config map[string]any
	if err := yaml.Unmarshal(fmt.Appendf(nil, kubeletConfig, n.dir, "", "0"), &config); err != nil {
		return err
	}
	for _, joinsOwn := range []string{"containerRuntimeEndpoint", "address", "port", "resolvConf", "clusterDNS", "clusterDomain", "failSwapOn"} {
		delete(config, joinsOwn)
	}
	settings, settingsErr := yaml.Marshal(config)
	kubelet, kubeletErr := rig.Tool("kubelet")
	binary, binaryErr := rig.Edgeproxy()
	err := errors.Join(settingsErr, kubeletErr, binaryErr, n.writeResolver())
	for path, content := range map[string][]byte{
		"bin/systemctl":                          systemctlScript,
		"etc/kubernetes/kubelet.conf.d/rig.conf": settings,
		"etc/default/kubelet":                    []byte("KUBELET_EXTRA_ARGS=--housekeeping-interval=1m\n"),
	} {
		err = errors.Join(err, os.MkdirAll(filepath.Dir(n.path(path)), 0o755), os.WriteFile(n.path(path), content, 0o755))
	}
	// The user has copied edgeproxy to some folder, from which join installs it.
	return errors.Join(err, os.Symlink(kubelet, n.path("bin", "kubelet")), os.Mkdir(n.path("home"), 0o755), os.Symlink(binary, n.path("home", "edgeproxy")))
}

func (m *Machine) boot(ctx context.Context) error {
	if err := m.node.plugIn(ctx); err != nil {
		return err
	}
	return m.node.host.script(fmt.Sprintf(machineSetup, m.node.dir))
}

// Run runs a shell script as root, with edgeproxy on its PATH, and returns all its output.
func (m *Machine) Run(script string) (string, error) {
	path := "PATH=" + m.node.path("home") + ":/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	out, err := m.node.host.run("env", "-i", path, "sh", "-ec", "exec 2>&1; test -e "+coveredFile+"\n"+script)
	if err != nil {
		err = fmt.Errorf("%w\n%s", err, out)
	}
	return out, err
}

// Node gives access to the machine's runtime, rules and network. It has no Agent and no Kubelet.
func (m *Machine) Node() *SiteNode { return m.node }

// Reboot cuts the power, and then starts the runtime and the units that are enabled.
func (m *Machine) Reboot(ctx context.Context) error {
	n := m.node
	if err := errors.Join(n.unplug(), m.killUnits(), n.Node.PowerOff()); err != nil {
		return err
	}
	if err := m.boot(ctx); err != nil {
		return err
	}
	if err := n.Node.PowerOn(ctx); err != nil {
		return err
	}
	_, err := m.Run("systemctl default")
	return err
}

// killUnits comes before the rest of a power cut, so that kubelet undoes none of that.
func (m *Machine) killUnits() error {
	_, err := m.Run("systemctl kill kubelet.service edgeproxy-agent.service")
	return err
}

// report treats the logs of the units as those of the rig's own processes.
func (m *Machine) report(t testing.TB) {
	for _, unit := range []string{"edgeproxy-agent.service", "kubelet.service"} {
		(&rig.Process{Name: unit + " " + m.Name, LogFile: m.node.path("var-lib", unit+".log")}).Report(t)
	}
}
