package enrol

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

// machine is a folder that stands for a machine's /. Every command gets it as --root.
type machine struct {
	*testing.T
	root string
	env  []string
}

func newMachine(t *testing.T) *machine { return &machine{T: t, root: t.TempDir()} }

func (m *machine) edgeproxy(args ...string) (string, error) {
	cmd := exec.CommandContext(m.Context(), rig.Must(rig.Edgeproxy())(m), append([]string{args[0], "--root", m.root}, args[1:]...)...)
	cmd.Env = append([]string{"PATH="}, m.env...) // so that it can run no program
	out, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%w: %s", err, out)
	}
	return string(out), err
}

// files describes everything below the root.
func (m *machine) files() map[string]string {
	m.Helper()
	all := map[string]string{}
	rig.Check(m, filepath.WalkDir(m.root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		name, info := strings.TrimPrefix(path, m.root), rig.Must(entry.Info())(m)
		if all[name] = info.Mode().String(); info.Mode().IsRegular() {
			all[name] += fmt.Sprint(" ", info.Size(), " ", info.ModTime())
		}
		return nil
	}))
	return all
}

func (m *machine) read(name string) string {
	m.Helper()
	return string(rig.Must(os.ReadFile(filepath.Join(m.root, name)))(m))
}

func (m *machine) write(name, text string) {
	m.Helper()
	rig.Check(m, os.MkdirAll(filepath.Dir(filepath.Join(m.root, name)), 0o755))
	rig.Check(m, os.WriteFile(filepath.Join(m.root, name), []byte(text), 0o600))
}

func (m *machine) expectText(name string, wanted ...string) {
	m.Helper()
	for _, want := range wanted {
		if text := m.read(name); !strings.Contains(text, want) {
			m.Errorf("%s lacks %q:\n%s", name, want, text)
		}
	}
}

var anyToken = regexp.MustCompile(`[a-z0-9]{6}\.[a-z0-9]{16}`)

// expectNoChange runs a command that must say something, print no token and leave the files alone.
func (m *machine) expectNoChange(succeeds bool, want string, args ...string) {
	m.Helper()
	before := m.files()
	out, err := m.edgeproxy(args...)
	if (err == nil) != succeeds || !strings.Contains(out, want) || anyToken.MatchString(out) {
		m.Errorf("want %q and no token; got %v\n%s", want, err, out)
	}
	if diff := cmp.Diff(before, m.files()); diff != "" {
		m.Errorf("with %q, the files changed:\n%s", want, diff)
	}
}

func pinOf(ca *rig.Certificate) string {
	sum := sha256.Sum256(ca.TLS.Leaf.RawSubjectPublicKeyInfo)
	return "sha256:" + hex.EncodeToString(sum[:])
}

// joinCommand returns the arguments that `edgeproxy token` prints.
func (f *fixture) joinCommand(t *testing.T, server string, flags ...string) []string {
	t.Helper()
	args := append([]string{"token", "--kubeconfig", f.Kubeconfig, "--server", server, "--ca-file", f.CA.CertFile}, flags...)
	return strings.Fields(string(rig.Must(exec.CommandContext(t.Context(), rig.Must(rig.Edgeproxy())(t), args...).Output())(t)))[1:]
}

// with returns a command in which a flag has another value.
func with(command []string, flag, value string) []string {
	command = slices.Clone(command)
	if at := slices.Index(command, flag); at >= 0 {
		command[at+1] = value
		return command
	}
	return append(command, flag, value)
}

func (f *fixture) joins(t *testing.T) {
	proxy := f.NewProxy(t, rig.ProxyOptions{Config: "deniedNodes: [stolen]"})
	command := with(f.joinCommand(t, "wss://"+proxy.Addr, "--group", "leeds"), "--node-name", "till")
	if got := command[slices.Index(command, "--ca-cert-hash")+1]; got != pinOf(f.CA.Certificate) {
		t.Fatalf("the printed hash is %s", got)
	}
	rig.Check(t, f.Apply(t.Context(), `
apiVersion: v1
kind: ConfigMap
metadata: {namespace: kube-system, name: kubelet-config}
data: {kubelet: "{clusterDNS: [10.96.0.53], clusterDomain: corp.example}"}`))
	// The API server learns of a new token a moment later.
	rig.Eventually(t, func() error {
		_, err := newMachine(t).edgeproxy(append(slices.Clone(command), "--dry-run")...)
		return err
	})
	t.Run("bad input", func(t *testing.T) { f.joinRefusesBadInput(t, proxy, command) })
	t.Run("again and undone", func(t *testing.T) { f.joinsAgainAndLeaves(t, command) })
	t.Run("by an operator's verdict", func(t *testing.T) { f.joinWaitsForAVerdict(t, command) })
	t.Run("through a gateway", func(t *testing.T) {
		m, g := newMachine(t), newGateway(t, proxy.Addr, nil)
		m.env = []string{g.variable()}
		command := with(with(command, "--server", "wss://"+net.JoinHostPort(rig.ProxyHost, rig.Port(proxy.Addr))), "--node-name", "gated")
		if out := rig.Must(m.edgeproxy(append(slices.Clone(command), "--dry-run")...))(t); strings.Contains(out, "s3cret") {
			t.Errorf("the gateway's password is printed:\n%s", out)
		}
		rig.Must(m.edgeproxy(command...))(t)
		// sudo drops the variable, so a later run goes by the first.
		m.env = nil
		rig.Must(m.edgeproxy(command...))(t)
		m.expectText("/etc/edgeproxy/agent.env", `HTTPS_PROXY="http://site:s3cret@`)
		if mode := m.files()["/etc/edgeproxy/agent.env"]; !strings.HasPrefix(mode, "-rw-------") {
			t.Errorf("the file with the password is %s", mode)
		}
	})
	if anyToken.MatchString(proxy.Log()) {
		t.Error("the proxy has logged a token")
	}
}

func (f *fixture) joinRefusesBadInput(t *testing.T, proxy *rig.Proxy, command []string) {
	token := command[slices.Index(command, "--token")+1]
	expired := f.joinCommand(t, "wss://"+proxy.Addr, "--ttl", "1s")
	expired = with(command, "--token", expired[slices.Index(expired, "--token")+1])
	rig.Eventually(t, func() error {
		if _, err := newMachine(t).edgeproxy(append(slices.Clone(expired), "--dry-run")...); err == nil {
			return errors.New("the token still works")
		}
		return nil
	})
	website := httptest.NewTLSServer(http.NotFoundHandler())
	t.Cleanup(website.Close)

	m := newMachine(t)
	for _, c := range []struct {
		want string
		args []string
	}{
		{"wrong hash", with(command, "--ca-cert-hash", "sha256:"+strings.Repeat("0", 64))},
		{"it has expired", expired},
		{"it has expired", with(command, "--token", "abcdef.0123456789abcdef")},
		{"cannot reach the proxy", with(command, "--server", "wss://"+rig.Must(rig.FreeAddr())(t))},
		{"not a proxy", with(command, "--server", "wss://"+website.Listener.Addr().String())},
		{"deniedNodes", with(command, "--node-name", "stolen")},
		{"no token", with(command, "--token", "")},
		{"use wss://HOST:PORT", with(command, "--server", token)},
		{"64 hexadecimal digits", with(command, "--ca-cert-hash", token)},
		{"unexpected argument", append(slices.Clone(command), token)},
		{"unknown flag", []string{"join", "--token" + token}},
		{"no such file", []string{"join", "--token-file", token}},
		{"not a valid node name", with(command, "--node-name", "Till 1")},
		{"is not valid", with(command, "--group", "a b\nExecStart=x")},
		{"may not give itself", with(command, "--node-labels", "node-role.kubernetes.io/edge=")},
		{"--site-listen", with(command, "--site-listen", "0.0.0.0:7946")},
		{"--agent-flag", with(command, "--agent-flag", `--linger="1h"`)},
		{"the checks are", with(command, "--ignore-checks", "hash")},
	} {
		m.expectNoChange(false, c.want, c.args...)
	}
	m.expectNoChange(true, "Would write "+m.root+"/etc/edgeproxy/agent.env", append(with(command, "--node-name", "dry"), "--dry-run")...)
	for _, csr := range rig.Must(f.Client.CertificatesV1().CertificateSigningRequests().List(t.Context(), metav1.ListOptions{}))(t).Items {
		if csr.Spec.Username == "system:bootstrap:"+token[:6] {
			t.Errorf("a run that failed, or a dry one, made the request %s", csr.Name)
		}
	}

	for _, sign := range []string{"/etc/kubernetes/kubelet.conf", "/var/lib/edgeproxy/kubeconfig"} {
		m = newMachine(t)
		m.write(sign, "")
		m.expectNoChange(false, "already joined a cluster, as "+m.root+sign, command...)
		m.expectNoChange(true, "nothing to undo", "leave")
	}

	// These fail only once most files have been written.
	m = newMachine(t)
	m.write("/etc/systemd/system/kubelet.service.wants", "a file where a folder must be")
	m.expectNoChange(false, "Every file is back as it was", command...)
	m, outside := newMachine(t), newMachine(t)
	rig.Check(t, os.Symlink(outside.root, filepath.Join(m.root, "usr")))
	m.expectNoChange(false, "outside --root", command...)
	if written := outside.files(); len(written) > 1 {
		t.Errorf("join wrote outside its root: %v", written)
	}
}

func (f *fixture) joinsAgainAndLeaves(t *testing.T, command []string) {
	const environment, dropIn = "/etc/edgeproxy/agent.env", "/etc/systemd/system/kubelet.service.d/20-edgeproxy.conf"
	m := newMachine(t)
	m.write("/usr/lib/systemd/system/kubelet.service", "[Service]")
	m.write("/etc/resolv.conf", "nameserver 127.0.0.53\n")
	bare := m.files()
	rig.Must(m.edgeproxy(with(command, "--node-ip", "192.168.1.11")...))(t)
	m.expectText(environment, "--site-listen 192.168.1.11:7946", "--cluster-domain corp.example")
	m.expectText(dropIn, "--hostname-override=till", "--node-ip=192.168.1.11", rig.GroupLabel+"=leeds,edgeproxy.io/joined=true")
	m.expectText("/etc/edgeproxy/kubelet.yaml", `clusterDNS: ["10.96.0.53"]`, "resolvConf: /run/systemd/resolve/resolv.conf")
	m.expectText("/etc/edgeproxy/cluster-ca.crt", string(f.CA.CertPEM))
	if got := rig.Must(os.Readlink(m.root + "/etc/systemd/system/multi-user.target.wants/kubelet.service"))(t); got != "/usr/lib/systemd/system/kubelet.service" {
		t.Errorf("kubelet is enabled by a link to %s", got)
	}
	for name, description := range m.files() {
		if strings.HasPrefix(description, "-") && strings.Contains(m.read(name), command[slices.Index(command, "--token")+1]) {
			t.Errorf("the token is in %s", name)
		}
	}

	// This cluster's own certificates last only seconds.
	certFile, keyFile := m.root+"/var/lib/edgeproxy/node.crt", m.root+"/var/lib/edgeproxy/node.key"
	rig.Check(t, rig.Must(f.CA.Issue(rig.NodeSpec("till")))(t).CopyTo(certFile, keyFile))
	m.expectNoChange(true, "already joined this cluster", command...)
	m.expectNoChange(true, "already joined this cluster", with(command, "--token", "abcdef.0123456789abcdef")...)
	m.expectNoChange(true, "already joined this cluster", "join")
	m.expectNoChange(false, "already joined, as node till", with(command, "--node-name", "other")...)

	otherCA := rig.Must(rig.NewCA(t.TempDir()))(t)
	serving := rig.Must(otherCA.Issue(rig.ServerSpec()))(t)
	other := f.NewProxy(t, rig.ProxyOptions{Config: fmt.Sprintf("tls: {certFile: %s, keyFile: %s, clientCAFile: %s}", serving.CertFile, serving.KeyFile, otherCA.CertFile)})
	m.expectNoChange(false, "already joined another cluster", with(with(command, "--server", "wss://"+other.Addr), "--ca-cert-hash", pinOf(otherCA.Certificate))...)

	t.Log("a run repairs the files, and changes only the setting that it is given")
	rig.Check(t, os.Remove(m.root+dropIn))
	for _, name := range []string{"ca.crt", "cluster-ca.crt"} {
		m.write("/etc/edgeproxy/"+name, string(f.CA.CertPEM[:100]))
	}
	rig.Must(m.edgeproxy("join", "--node-ip", "192.168.1.12"))(t)
	m.expectText(environment, "--site-listen 192.168.1.12:7946")
	m.expectText(dropIn, rig.GroupLabel+"=leeds")
	m.expectText("/etc/edgeproxy/ca.crt", string(f.CA.CertPEM))

	t.Log("a certificate that has expired takes a token")
	spec := rig.NodeSpec("till")
	spec.Lifetime = -time.Hour
	old := rig.Must(f.CA.Issue(spec))(t)
	rig.Check(t, old.CopyTo(certFile, keyFile))
	m.expectNoChange(false, "give --token", "join")
	if rig.Must(m.edgeproxy(command...))(t); m.read("/var/lib/edgeproxy/node.crt") == string(old.CertPEM) {
		t.Error("the certificate is still the old one")
	}

	m.write("/var/lib/edgeproxy/store.db", "the agent's")
	m.expectNoChange(true, "Would remove "+m.root+environment, "leave", "--dry-run")
	rig.Must(m.edgeproxy("leave"))(t)
	if left := m.files(); !maps.Equal(left, bare) {
		t.Errorf("leave left:\n%s", cmp.Diff(bare, left))
	}
}

func (f *fixture) joinWaitsForAVerdict(t *testing.T, command []string) {
	ctx := t.Context()
	for _, verdict := range []string{"approve", "deny"} {
		// This token may ask, and no binding approves its requests.
		account := "join-" + verdict
		user := "system:serviceaccount:default:" + account
		rig.Check(t, f.Bind(ctx, "system:node-bootstrapper", rig.User(user)))
		m, result := newMachine(t), make(chan error, 1)
		command := with(with(command, "--token", rig.Must(f.ServiceAccountToken(ctx, "default", account))(t)), "--node-name", account)
		go func() {
			_, err := m.edgeproxy(command...)
			result <- err
		}()
		rig.Eventually(t, func() error {
			name, err := f.Kubectl(ctx, "get", "csr", "-o", `jsonpath={.items[?(@.spec.username=="`+user+`")].metadata.name}`)
			if err == nil {
				_, err = f.Kubectl(ctx, "certificate", verdict, name)
			}
			return err
		})
		err := <-result
		if verdict == "approve" {
			rig.Check(t, err)
		} else if !strings.Contains(fmt.Sprint(err), "the cluster refused") || len(m.files()) > 1 {
			t.Errorf("a denied request gave %v, and the files %v", err, m.files())
		}
	}
}
