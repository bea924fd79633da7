package deploy

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

func TestInstall(t *testing.T) {
	s := newSite(t, rig.ClusterOptions{})

	t.Run("the pod is restricted", func(t *testing.T) {
		s.install(t)
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: s.deployment(t).Spec.Template.Spec}
		create := func() error {
			_, err := s.Client.CoreV1().Pods(namespace).Create(t.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
			return err
		}
		rig.Eventually(t, create)
		pod.Spec.SecurityContext = nil
		if err := create(); !apierrors.IsForbidden(err) {
			t.Errorf("the namespace does not enforce the level: %v", err)
		}
	})

	t.Run("a config change starts no roll-out", func(t *testing.T) {
		const restart = "rollout restart"
		s.install(t)
		before := s.deployment(t).Spec.Template
		if notes := s.install(t, "--set", "config.deniedNodes={stolen},config.filters[0].type=strip"); strings.Contains(notes, restart) {
			t.Errorf("keys that reload need no restart:\n%s", notes)
		}
		if notes := s.install(t, "--set", "config.gracePeriod=1m"); !strings.Contains(notes, restart) {
			t.Errorf("the notes do not ask for a restart:\n%s", notes)
		}
		if diff := cmp.Diff(before, s.deployment(t).Spec.Template); diff != "" {
			t.Errorf("the pod template changed:\n%s", diff)
		}
	})

	t.Run("nodes keep trusting the certificate", func(t *testing.T) {
		s.install(t, "--set", "tls.hosts={edge.example.com}")
		first := s.secret(t, name+"-tls")
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(first["ca.crt"])
		verify := func(hosts ...string) {
			t.Helper()
			secret := s.secret(t, name+"-tls")
			pair := rig.Must(tls.X509KeyPair(secret["tls.crt"], secret["tls.key"]))(t)
			for _, host := range hosts {
				rig.Must(pair.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: host}))(t)
			}
		}
		verify("edge.example.com")

		s.install(t, "--set", "tls.hosts={edge.example.com},replicas=3")
		if !bytes.Equal(first["tls.crt"], s.secret(t, name+"-tls")["tls.crt"]) {
			t.Error("an upgrade with the same hosts replaced the certificate")
		}
		s.install(t, "--set", "tls.hosts={edge.example.com,192.0.2.7,2001:db8::7}")
		verify("edge.example.com", "192.0.2.7", "2001:db8::7")

		rig.Must(helm(t, "uninstall", name, "-n", namespace, "--kubeconfig", s.Kubeconfig))(t)
		s.install(t, "--set", "tls.hosts={edge.example.com}")
		verify("edge.example.com")
	})

	t.Run("rights follow the features", func(t *testing.T) {
		const identity, certificates, nodes = "aadpodidentity.k8s.io", "certificates.k8s.io", "system:nodes"
		deletion := right{account, "delete", "", "secrets", ""}
		optional := []right{
			{account, "list", "apps", "deployments", ""},
			{account, "list", "", "replicationcontrollers", ""},
			{account, "watch", "", "limitranges", ""},
			{account, "watch", "networking.k8s.io", "ingresses", ""},
			{account, "watch", identity, "azureidentities", ""},
			{account, "create", identity, "azureassignedidentities", ""},
			{account, "update", "coordination.k8s.io", "leases", name},
			{account, "update", certificates, "certificatesigningrequests/approval", ""},
			{nodes, "request-serviceaccounts-token-audience", "", "api://AzureADTokenExchange", ""},
			{nodes, "watch", "discovery.k8s.io", "endpointslices", ""},
			{nodes, "create", certificates, "certificatesigningrequests/selfnodeclient", ""},
			{"system:bootstrappers:edge", "create", certificates, "certificatesigningrequests/nodeclient", ""},
		}
		s.install(t, "-f", everything)
		s.await(t, true, append(optional, deletion)...)
		s.await(t, false,
			right{account, "impersonate", "", "groups", "system:masters"},
			right{account, "impersonate", "", "serviceaccounts", ""},
			right{account, "update", "coordination.k8s.io", "leases", "another"},
			right{account, "create", "", "pods", ""},
			right{account, "delete", "", "nodes", ""},
			// The tunnel approves its own serving certificate, and never a client's.
			right{account, "approve", certificates, "signers", "kubernetes.io/kube-apiserver-client-kubelet"},
			right{account, "approve", certificates, "signers", "kubernetes.io/kube-apiserver-client"})

		s.install(t, "-f", everything, "--set", "config.controllers.garbageCollector.dryRun=true")
		s.await(t, false, deletion)
		s.await(t, true, optional...)

		s.install(t)
		s.await(t, false, append(optional, deletion)...)
		// The CRDs stay, or users' identities would go with them.
		if out := rig.Must(s.Kubectl(t.Context(), "get", "crd", "azureidentities."+identity, "-o", "jsonpath={.metadata.deletionTimestamp}"))(t); out != "" {
			t.Errorf("the CRD is being deleted since %s", out)
		}
	})

	t.Run("the defaults suit join", s.checkDefaultsSuitJoin)
}
