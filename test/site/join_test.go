//go:build node

package site

import (
	"errors"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/noderig"
	"edgeproxy.io/edgeproxy/test/rig"
)

// joinsFiles lists what is in the folders to which join writes.
const joinsFiles = `find /etc/edgeproxy /etc/kubernetes /etc/systemd/system /etc/sysusers.d /etc/cni/net.d /usr/local/bin /var/lib/edgeproxy 2>&- | sort`

// join follows the README: the chart with its defaults, a token, and the printed command on two bare machines.
func (s scenario) join() {
	ctx := s.Context()
	site, machines := s.world.NewMachines(s, s.namespace, 2)
	here, there := machines[0], machines[1]
	command := s.installAndMakeToken(site)
	token := regexp.MustCompile(`--token (\S+)`).FindStringSubmatch(command)[1]
	bare := rig.Must(here.Run(joinsFiles))(s)

	s.Log("a machine that fails a check, or whose agent does not start, is left as it was")
	for script, want := range map[string]string{
		"ip route del default; trap 'ip route add default via 192.168.1.1' EXIT; " + command: "no default route",
		command + " --runtime-endpoint unix:///run/none.sock":                                "does not serve the CRI",
		command + " --cgroup-driver systemd":                                                 "uses the cgroup driver cgroupfs",
		command + " --agent-flag=--linger=0s":                                                "Every file is back as it was",
	} {
		if out, err := here.Run(script); err == nil || !strings.Contains(out, want) {
			s.Errorf("join did not fail with %q:\n%s", want, out)
		}
		if left := rig.Must(here.Run(joinsFiles))(s); left != bare {
			s.Fatalf("after %q the machine has\n%s\nand had\n%s", want, left, bare)
		}
	}

	began := time.Now()
	for _, machine := range machines {
		out := rig.Must(machine.Run(command))(s)
		s.Log(out)
		if strings.Contains(out, token) || strings.Contains(out, "warning") {
			s.Error("join printed the token, or a warning")
		}
	}
	s.measured("the printed command on two machines in turn", time.Since(began), time.Minute)
	s.awaitReferenceSite(machines, time.Time{})
	s.measured("from the command until the reference site answers", time.Since(began), 2*time.Minute)
	s.awaitSiteExchange(here, there)
	if found, _ := here.Run("grep -rlF " + token + " /etc/edgeproxy /etc/systemd/system /var/lib/edgeproxy /var/lib/*.log"); found != "" {
		s.Errorf("the token is in %s", found)
	}
	s.expectKubeletChecksCallers(here)

	s.Log("a second run restarts nothing, and a name that is taken is refused")
	const processes = "cat /run/*.service.pid"
	before := rig.Must(here.Run(processes))(s)
	if out := rig.Must(here.Run(command))(s); !strings.Contains(out, "already joined") || rig.Must(here.Run(processes))(s) != before {
		s.Errorf("the second run restarted a unit, or did not notice the first:\n%s", out)
	}
	if out, err := here.Run(command + " --root /run/other"); err == nil || !strings.Contains(out, "a node named "+here.Name) {
		s.Errorf("a second machine of the same name got:\n%s", out)
	}

	s.Log("a new program restarts the agent alone, and one that does not start is taken back")
	const kubelet = "cat /run/kubelet.service.pid"
	kubeletBefore := rig.Must(here.Run(kubelet))(s)
	rig.Must(here.Run("cp /usr/local/bin/edgeproxy /run/newer; echo >>/run/newer; /run/newer join; cmp /run/newer /usr/local/bin/edgeproxy; rm /run/newer"))(s)
	if rig.Must(here.Run(processes))(s) == before || rig.Must(here.Run(kubelet))(s) != kubeletBefore {
		s.Error("the upgrade did not restart the agent, or restarted kubelet")
	}
	const sums = "cksum /usr/local/bin/edgeproxy /etc/edgeproxy/*"
	before = rig.Must(here.Run(sums))(s)
	if out, _ := here.Run("edgeproxy join --agent-flag=--linger=0s --timeout 15s"); !strings.Contains(out, "back as it was") || rig.Must(here.Run(sums))(s) != before {
		s.Errorf("a run whose agent cannot start passed, or left other files:\n%s", out)
	}
	s.awaitSiteExchange(here, there)

	s.Log("the site comes back from a reboot without its link")
	rig.Check(s, site.Cut())
	booted := time.Now()
	rig.Check(s, there.Reboot(ctx))
	s.awaitReferenceSite([]*noderig.Machine{there, here}, booted)

	s.Log("leave needs no link either")
	s.Log(rig.Must(here.Run("edgeproxy leave"))(s))
	if left := rig.Must(here.Run(joinsFiles))(s); left != bare {
		s.Errorf("after leave the machine has\n%s\nand had\n%s", left, bare)
	}
	if containers := rig.Must(here.Node().Containers())(s); len(containers) > 0 {
		s.Errorf("after leave the machine has the containers %+v", containers)
	}
	if left := rig.Must(here.Run("ip address show lo; ls /run"))(s); strings.Contains(left, "169.254") || strings.Contains(left, ".service.pid") {
		s.Errorf("after leave a unit runs, or the agent's address is left:\n%s", left)
	}
}

// installAndMakeToken runs a proxy as the chart has it, and returns the command that `edgeproxy token` prints.
func (s scenario) installAndMakeToken(site *noderig.Site) string {
	s.Helper()
	host, _, err := net.SplitHostPort(site.ProxyAddr)
	rig.Check(s, err)
	chart := filepath.Join(rig.Must(rig.Root())(s), "configs", "helm", "edgeproxy")
	rig.Must(rig.Helm(s, "install", "edgeproxy", chart, "-n", s.namespace, "--kubeconfig", s.world.Kubeconfig, "--set", "tls.hosts={"+host+"}"))(s)
	s.world.NewChartProxy(s, s.namespace, "edgeproxy", net.JoinHostPort(host, "10443"))

	cmd := exec.CommandContext(s.Context(), rig.Must(rig.Edgeproxy())(s), "token", "--group", site.Name, "--kubeconfig", s.world.Kubeconfig)
	cmd.Stderr = s.Output()
	return strings.TrimSpace(string(rig.Must(cmd.Output())(s)))
}

// awaitReferenceSite waits until a pod on the first machine, which started after since,
// is answered by name by each machine of its site, and by no other.
func (s scenario) awaitReferenceSite(machines []*noderig.Machine, since time.Time) {
	s.Helper()
	node := machines[0].Node()
	s.await("each node of the site answers the Service hello", func() error {
		containers, err := node.Containers()
		at := slices.IndexFunc(containers, func(c noderig.ContainerState) bool { return c.Name == "hello" && c.Running() && c.Started.After(since) })
		if at < 0 {
			return errors.Join(err, errors.New("hello is not running"))
		}
		answers, err := node.Exec(containers[at], "for i in $(seq 12); do timeout 3 wget -qO- http://hello || exit 1; done")
		var want []string
		for _, machine := range machines {
			want = append(want, machine.Name)
		}
		if got := slices.Compact(slices.Sorted(strings.FieldsSeq(answers))); err == nil && !slices.Equal(got, slices.Sorted(slices.Values(want))) {
			return fmt.Errorf("it was answered by %v", got)
		}
		return err
	})
}

func (s scenario) awaitSiteExchange(here, peer *noderig.Machine) {
	s.Helper()
	alive := regexp.MustCompile(peer.Name + ` +` + regexp.QuoteMeta(peer.IP) + `:7946 +alive`)
	s.await("the agents have found each other", func() error {
		status, err := here.Run("edgeproxy status --data-dir /var/lib/edgeproxy")
		if err == nil && !alive.MatchString(status) {
			return errors.New(status)
		}
		return err
	})
}

// expectKubeletChecksCallers reads the settings that kubelet runs with, as an administrator with a token.
// That works only with the webhooks on, which the tunnel needs too.
func (s scenario) expectKubeletChecksCallers(machine *noderig.Machine) {
	s.Helper()
	ctx := s.Context()
	rig.Check(s, s.world.Bind(ctx, "system:kubelet-api-admin", rig.User("system:serviceaccount:"+s.namespace+":admin")))
	token := rig.Must(s.world.ServiceAccountToken(ctx, s.namespace, "admin"))(s)
	const get = "curl -sk -w ' %{http_code}' https://127.0.0.1:10250/configz"
	if out := rig.Must(machine.Run(get))(s); !strings.HasSuffix(out, " 401") {
		s.Errorf("kubelet answered a caller without a token: %s", out)
	}
	if out := rig.Must(machine.Run(get + " -H 'Authorization: Bearer " + token + "'"))(s); !strings.Contains(out, `"authorization":{"mode":"Webhook"`) {
		s.Errorf("kubelet answered an administrator: %s", out)
	}
	node := rig.Must(s.world.Client.CoreV1().Nodes().Get(ctx, machine.Name, metav1.GetOptions{}))(s)
	if node.Labels[rig.GroupLabel] != s.namespace {
		s.Errorf("the Node has the labels %v", node.Labels)
	}
}
