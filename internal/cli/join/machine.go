package join

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/version"
)

// The checks that --ignore-checks can turn into warnings.
const (
	checkClock   = "clock"
	checkRoute   = "route"
	checkRuntime = "runtime"
	checkKubelet = "kubelet"
	checkName    = "name"
)

// Checks are the values of Options.IgnoreChecks.
var Checks = []string{checkClock, checkRoute, checkRuntime, checkKubelet, checkName}

// maxClockError is well within the five minutes by which the cluster backdates a certificate.
const maxClockError = 2 * time.Minute

// machine is what join finds out about the machine.
type machine struct {
	address netip.Addr // on the site's network
	// leased says that the address may change.
	leased       bool
	kubelet      string // the program's path
	runtime      runtime
	cgroupDriver string
	resolvConf   string // empty for kubelet's default
}

// judge passes on the result of a check, unless the user has asked to go on regardless.
func (j *joiner) judge(check string, err error) error {
	if err == nil {
		return nil
	}
	if slices.Contains(j.IgnoreChecks, check) {
		j.warn("%v", err)
		return nil
	}
	return fmt.Errorf("%w (--ignore-checks %s goes on regardless)", err, check)
}

// inspect checks the machine, and reports every fault at once. Below a --root it
// runs no program and opens no socket: those would be another system's.
func (j *joiner) inspect(ctx context.Context) error {
	m := &j.machine
	m.kubelet, m.runtime = "/usr/bin/kubelet", runtime(cmp.Or(j.RuntimeEndpoint, "unix://"+runtimeSockets[0]))
	var routeErr error
	m.address, m.leased, routeErr = defaultAddress()
	if j.NodeIP != "" {
		m.address, m.leased = netip.MustParseAddr(j.NodeIP), false
	}
	// Pods cannot reach systemd-resolved's stub on the node's loopback.
	if resolver, _ := j.tree.read("/etc/resolv.conf"); bytes.Contains(resolver, []byte("nameserver 127.0.0.53")) {
		m.resolvConf = "/run/systemd/resolve/resolv.conf"
	}
	if !j.tree.live() {
		if !j.tree.exists(m.kubelet) && j.tree.exists("/usr/local/bin/kubelet") {
			m.kubelet = "/usr/local/bin/kubelet"
		}
		m.cgroupDriver = cmp.Or(j.CgroupDriver, systemdDriver)
		return nil
	}
	if routeErr == nil {
		j.say("Route: by default from %s", m.address)
	}
	_, systemdErr := exec.LookPath("systemctl")
	if systemdErr != nil {
		systemdErr = errors.New("this machine has no systemctl; without systemd, set the node up by hand (docs/joining.md)")
	}
	err := errors.Join(systemdErr, j.judge(checkRoute, routeErr), j.judge(checkRuntime, j.inspectRuntime(ctx)), j.judge(checkKubelet, j.inspectKubelet(ctx)))
	m.cgroupDriver = cmp.Or(j.CgroupDriver, m.cgroupDriver, systemdDriver)
	return err
}

func (j *joiner) inspectRuntime(ctx context.Context) error {
	found, name, err := findRuntime(ctx, j.RuntimeEndpoint)
	if err != nil {
		return err
	}
	driver := found.cgroupDriver(ctx)
	j.machine.runtime, j.machine.cgroupDriver = found, driver
	switch {
	case driver == "" && j.CgroupDriver == "":
		return fmt.Errorf("%s does not say which cgroup driver it uses; give --cgroup-driver", name)
	case driver != "" && j.CgroupDriver != "" && driver != j.CgroupDriver:
		return fmt.Errorf("%s uses the cgroup driver %s, and --cgroup-driver is %s", name, driver, j.CgroupDriver)
	}
	j.say("Runtime: %s at %s, with the cgroup driver %s", name, found, cmp.Or(driver, j.CgroupDriver))
	if _, err := os.Stat("/sys/fs/cgroup/cgroup.controllers"); err == nil && driver == cgroupfsDriver {
		j.warn("beside systemd on cgroup v2, the driver cgroupfs is unreliable; set containerd's SystemdCgroup = true, and run join again")
	}
	return nil
}

func (j *joiner) inspectKubelet(ctx context.Context) error {
	path, err := exec.LookPath("kubelet")
	if err != nil {
		return errors.New("kubelet is not on the PATH; install it")
	}
	if !plainWord.MatchString(path) {
		return fmt.Errorf("kubelet is at %q, which a unit cannot name plainly; move it", path)
	}
	j.machine.kubelet = path
	out, err := run(ctx, path, "--version")
	if err != nil {
		return err
	}
	found, err := version.ParseGeneric(strings.TrimPrefix(out, "Kubernetes "))
	if err != nil || found.LessThan(version.MajorMinor(1, 31)) {
		return fmt.Errorf("%s is %q; it must be 1.31 or later", path, out)
	}
	j.say("kubelet: %s at %s", found, path)
	return nil
}

// compareClocks takes the proxy's time, and when its answer was asked for and came.
func compareClocks(proxy, asked, answered time.Time) error {
	behind, ahead := proxy.Sub(answered), asked.Sub(proxy)
	if max(behind, ahead) <= maxClockError {
		return nil
	}
	direction := "behind"
	if ahead > 0 {
		direction = "ahead of"
	}
	return fmt.Errorf("this machine's clock is %s %s the proxy's, which says %s; set it, as with 'timedatectl set-ntp true'",
		max(behind, ahead).Round(time.Second), direction, proxy.UTC().Format(time.RFC3339))
}

// run returns what a program prints.
func run(ctx context.Context, program string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.WaitDelay = time.Second
	out, err := cmd.CombinedOutput()
	text := strings.TrimSpace(string(out))
	if err != nil {
		err = fmt.Errorf("%s %s: %w: %s", program, strings.Join(args, " "), err, text)
	}
	return text, err
}

func systemctl(ctx context.Context, args ...string) error {
	_, err := run(ctx, "systemctl", args...)
	return err
}
