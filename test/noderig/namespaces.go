//go:build node

// Package noderig runs a real node, with containerd, kubelet and kube-proxy,
// for tests. It needs Linux and root.
//
// A test binary calls Main, which runs its tests in new network, mount and
// process namespaces. Whatever they start, the cluster included, lives in
// there, leaves the machine's firewall and mounts alone, and ends with them.
// The tests of a binary share those namespaces: several nodes may run at once,
// but only one kube-proxy.
//
// A World goes further. Its nodes stand in sites behind NAT, and each has
// namespaces of its own, a kube-proxy and a pod network.
package noderig

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"edgeproxy.io/edgeproxy/test/rig"
)

// IP is the address of the tests' namespaces, and so of every node from New.
const IP = rig.AdvertiseAddress

// outerEnv carries the identity of the namespaces that Main was called in.
const outerEnv = "NODERIG_OUTER_NAMESPACES"

// Main runs the tests in namespaces of their own and returns the exit code.
// There is no network in there, so fetch and build before calling it.
func Main(m *testing.M) int {
	var err error
	if Inside() {
		if err = prepare(); err == nil {
			return m.Run()
		}
	} else {
		err = reexec()
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && !Inside() {
		return max(exit.ExitCode(), 1)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "noderig:", err)
		return 1
	}
	return 0
}

// namespaces names the caller's network and mount namespaces.
func namespaces() (network, mount string) {
	// An error gives "", which Inside takes for outside.
	network, _ = os.Readlink("/proc/self/ns/net")
	mount, _ = os.Readlink("/proc/self/ns/mnt")
	return network, mount
}

// Inside reports whether this is the run that Main started in the namespaces.
// It compares them, so a stray variable cannot turn the rig on the machine.
func Inside() bool {
	outerNetwork, outerMount, ok := strings.Cut(os.Getenv(outerEnv), " ")
	network, mount := namespaces()
	return ok && network != "" && mount != "" && network != outerNetwork && mount != outerMount
}

func reexec() error {
	if os.Geteuid() != 0 {
		return errors.New("the node tests need root; run sudo make test-node")
	}
	for _, program := range []string{"unshare", "containerd", "ctr", "runc", "busybox", "ip", "nft", "iptables-save"} {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("%s is missing, run make tools as root: %w", program, err)
		}
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	// The shell stays as process 1, to reap the orphans that containerd makes.
	cmd := exec.Command("unshare", append([]string{
		"--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "--propagation", "private",
		"sh", "-c", `"$@"; exit $?`, "sh", self,
	}, os.Args[1:]...)...)
	network, mount := namespaces()
	cmd.Env = append(os.Environ(), outerEnv+"="+network+" "+mount)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	runtime.LockOSThread() // the signal follows the thread
	defer runtime.UnlockOSThread()
	return cmd.Run()
}

// preparation gives kubelet private copies of the folders that it insists on.
// It also wants three kernel settings that are machine-wide, so it is shown
// plain files that hold them, and can write none of the real ones.
const preparation = `
mkdir -p /var/lib/kubelet
for dir in /run /var/log /var/lib/kubelet; do
	mount -t tmpfs tmpfs $dir
	mount --make-rshared $dir
done
for dir in /proc/sys/kernel /proc/sys/vm; do
	mount --bind -o ro $dir $dir
done
for setting in kernel/panic=10 kernel/panic_on_oops=1 vm/overcommit_memory=1; do
	file=$(mktemp -p /run)
	echo ${setting#*=} >$file
	mount --bind $file /proc/sys/${setting%=*}
done
ip link set lo up
`

// sharedNetwork stands in for a default route, without which no cluster IP can be dialled.
const sharedNetwork = `
ip address add ` + IP + `/32 dev lo
ip route add 10.96.0.0/16 dev lo src ` + IP

func prepare() error {
	_, err := run("sh", "-ec", preparation+sharedNetwork)
	return err
}

// run returns a command's standard output, or an error with its standard error.
func run(program string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.Command(program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %w: %s", program, strings.Join(args, " "), err, strings.TrimSpace(stderr.String()))
	}
	return string(out), err
}
