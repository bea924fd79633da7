//go:build compat

package compat

import (
	"crypto/tls"
	"crypto/x509"
	"os"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

// testStrictTLS upgrades an agent under a pod and a kubelet that go on with the
// files that the released one gave them.
func testStrictTLS(t *testing.T, c cluster, released, today build) {
	ctx, s := t.Context(), c.newSite(t)
	agent, _ := s.enrol(t, c.NewProxy(t, rig.ProxyOptions{Binary: released.binary}), released)
	pod := rig.Must(agent.WithToken(s.awaitPodToken(t, agent)))(t)
	podsCAFile := []byte(rig.Must(agent.Client.CoreV1().ConfigMaps(s.namespace).Get(ctx, "kube-root-ca.crt", metav1.GetOptions{}))(t).Data["ca.crt"])
	kubeconfig := string(rig.Must(os.ReadFile(agent.Kubeconfig))(t))

	rig.Check(t, agent.Stop(ctx))
	agent.Path, agent.Args = today.binary, append(agent.Args, "--cluster-domain", rig.OtherDomain)
	rig.Check(t, agent.Restart(ctx))
	rig.Check(t, agent.AwaitReady(ctx))

	if string(rig.Must(os.ReadFile(agent.Kubeconfig))(t)) != kubeconfig {
		t.Error("the upgrade has changed the kubeconfig")
	}
	for who, client := range map[string]struct {
		*rig.Clients
		roots []byte
	}{"the pod": {pod, podsCAFile}, "the node": {agent.Clients, agent.Config.CAData}} {
		body, err := client.GetWithRustls(ctx, "/api/v1/namespaces/"+s.namespace+"/configmaps", client.roots)
		if err != nil || !strings.Contains(body, "ConfigMapList") {
			t.Errorf("with rustls, %s gets %v: %s", who, err, body)
		}
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(podsCAFile)
	for _, domain := range []string{rig.OtherDomain, "cluster.local"} {
		dialer := tls.Dialer{Config: &tls.Config{RootCAs: roots, ServerName: "kubernetes.default.svc." + domain}}
		rig.Check(t, rig.Must(dialer.DialContext(ctx, "tcp", agent.Addr))(t).Close())
	}
}
