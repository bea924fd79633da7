//go:build node

package noderig

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"edgeproxy.io/edgeproxy/test/rig"
)

// containerdConfig takes the node's folder and the pause image.
const containerdConfig = `version = 2
root = "%[1]s/containerd"
state = "%[1]s/state"
disabled_plugins = ["io.containerd.internal.v1.opt"]

[grpc]
address = "%[1]s/containerd.sock"

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "%[2]s"
restrict_oom_score_adj = true
disable_apparmor = true

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "` + cniPlugins + `"
conf_dir = "%[1]s/cni"

[plugins."io.containerd.grpc.v1.cri".containerd]
snapshotter = "native"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = { Root = "%[1]s/state/runc" }
`

func (n *Node) socket() string { return n.path("containerd.sock") }

func (n *Node) runcRoot() string { return n.path("state", "runc", "k8s.io") }

func (n *Node) ctr(args ...string) (string, error) {
	return n.host.run("ctr", append([]string{"--address", n.socket(), "--namespace", "k8s.io"}, args...)...)
}

func (n *Node) installContainerd(ctx context.Context) error {
	config, images := n.path("containerd.toml"), n.path("images.tar")
	if err := errors.Join(rig.WriteFile(config, fmt.Appendf(nil, containerdConfig, n.dir, pauseImage)), writeImages(images)); err != nil {
		return err
	}
	n.Containerd = &rig.Process{Name: "containerd " + n.Name, Path: "containerd", Args: []string{"--config", config}, LogFile: n.path("containerd.log"), Host: n.host}
	if err := n.startContainerd(ctx); err != nil {
		return err
	}
	if _, err := n.ctr("images", "import", "--snapshotter", "native", images); err != nil {
		return err
	}
	// The CRI plugin labels each image once it has noticed it.
	return n.Containerd.Await(ctx, func() error {
		known, err := n.ctr("images", "list", "--quiet", `labels."io.cri-containerd.image"==managed`)
		for _, image := range []string{Image, ExitImage, pauseImage} {
			if err == nil && !strings.Contains(known, image) {
				return fmt.Errorf("the CRI plugin does not know %s", image)
			}
		}
		return err
	})
}

func (n *Node) startContainerd(ctx context.Context) error {
	if err := n.Containerd.Start(); err != nil {
		return err
	}
	return n.Containerd.Await(ctx, func() error {
		_, err := n.ctr("--connect-timeout", "1s", "version")
		return err
	})
}

// killShims ends the helpers that this node's containerd left behind, which
// carry its socket in their arguments.
func (n *Node) killShims() error {
	commandLines, err := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range commandLines {
		// A process that ends meanwhile fails the read or the kill, and needs neither.
		commandLine, _ := os.ReadFile(path)
		if bytes.Contains(commandLine, []byte("\x00-address\x00"+n.socket()+"\x00")) {
			if pid, err := strconv.Atoi(filepath.Base(filepath.Dir(path))); err == nil {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		}
	}
	return err
}

// killContainers goes through runc, which also removes their control groups:
// those belong to the machine, and would outlast the namespaces.
func (n *Node) killContainers() error {
	root := n.runcRoot()
	containers, err := filepath.Glob(filepath.Join(root, "*"))
	for _, container := range containers {
		_, deleteErr := n.host.run("runc", "--root", root, "delete", "--force", filepath.Base(container))
		err = errors.Join(err, deleteErr)
	}
	return err
}

func (n *Node) unmountAll() error {
	mounts, err := os.ReadFile("/proc/self/mounts")
	for _, line := range slices.Backward(strings.Split(string(mounts), "\n")) {
		fields := strings.Fields(line)
		if len(fields) < 2 || !strings.HasPrefix(fields[1], n.dir+"/") {
			continue
		}
		// Shared mounts go together, so one may be gone already.
		unmountErr := syscall.Unmount(fields[1], syscall.MNT_DETACH)
		if unmountErr != nil && !errors.Is(unmountErr, syscall.EINVAL) && !errors.Is(unmountErr, syscall.ENOENT) {
			err = errors.Join(err, fmt.Errorf("unmount %s: %w", fields[1], unmountErr))
		}
	}
	return err
}
