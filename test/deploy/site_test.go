package deploy

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"edgeproxy.io/edgeproxy/test/rig"
)

func TestTheChartsSiteIsTheExample(t *testing.T) {
	byName := func(all objects) map[string]unstructured.Unstructured {
		found := map[string]unstructured.Unstructured{}
		for _, object := range all {
			if strings.HasPrefix(object.GetName(), "site-") {
				found[object.GetKind()+" "+object.GetName()] = object
			}
		}
		return found
	}
	for values, files := range map[string][]string{
		"site.enabled=false":                     nil,
		"site.enabled=true":                      {"dns", "network", "kube-proxy"},
		"site.enabled=true,site.network=false":   {"dns", "kube-proxy"},
		"site.enabled=true,site.kubeProxy=false": {"dns", "network"},
	} {
		var want objects
		for _, file := range files {
			want = append(want, parse(t, read(t, "../../examples/site", file+".yaml"))...)
		}
		if diff := cmp.Diff(byName(want), byName(render(t, chart, "--set", values))); diff != "" {
			t.Errorf("%s (-examples +chart):\n%s", values, diff)
		}
	}
}

// checkDefaultsSuitJoin needs the cluster of TestInstall.
func (s site) checkDefaultsSuitJoin(t *testing.T) {
	ctx := t.Context()
	token := func(args ...string) (string, error) {
		out, err := exec.CommandContext(ctx, rig.Must(rig.Edgeproxy())(t), append([]string{"token", "--kubeconfig", s.Kubeconfig}, args...)...).CombinedOutput()
		return string(out), err
	}
	s.install(t)
	if out, err := token(); err == nil || !strings.Contains(out, "tls.hosts") {
		t.Errorf("with no name for nodes, token printed %s", out)
	}
	s.install(t, "--set", "tls.hosts={edge.example.com,2001:db8::7},service.type=NodePort,service.nodePort=30443")
	s.await(t, true, right{"system:bootstrappers:edgeproxy", "create", "certificates.k8s.io", "certificatesigningrequests/nodeclient", ""})
	s.await(t, false, right{"system:bootstrappers", "create", "certificates.k8s.io", "certificatesigningrequests/nodeclient", ""})
	if out, err := token("--server", "wss://other.example.com:443"); err == nil || !strings.Contains(out, "tls.hosts") {
		t.Errorf("with a name that the certificate lacks, token printed %s", out)
	}
	want := regexp.MustCompile(`(?m)^edgeproxy join --server 'wss://edge.example.com:30443,wss://\[2001:db8::7\]:30443' --token \S{23} --ca-cert-hash sha256:\w{64}$`)
	if out := rig.Must(token("--no-bindings"))(t); !want.MatchString(out) || !strings.Contains(out, "warning: no binding approves each node's renewal") {
		t.Errorf("token printed %s", out)
	}
	rig.Must(token())(t)
	s.await(t, true, right{"system:nodes", "create", "certificates.k8s.io", "certificatesigningrequests/selfnodeclient", ""})

	t.Log("only a joined node is pointed at the address on which join makes its agent listen")
	ca := t.TempDir() + "/ca.crt"
	s.install(t, "--set", "tls.hosts={127.0.0.1}")
	rig.Check(t, rig.WriteFile(ca, s.secret(t, name+"-tls")["ca.crt"]))
	rig.Check(t, s.BindNodeProxier(ctx))
	proxy := s.runPod(t)
	for node, address := range map[string]string{"joined": "169.254.20.1", "by-hand": rig.AdvertiseAddress} {
		labels := map[string]string{}
		if node == "joined" {
			labels["edgeproxy.io/joined"] = "true"
		}
		rig.Check(t, s.CreateNode(ctx, node, labels))
		rig.Check(t, proxy.NewAgent(t, rig.AgentOptions{Node: node, CAFile: ca}).AwaitAddresses(ctx, "default", "kubernetes", address))
	}
}
