package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/clientcmd"

	"edgeproxy.io/edgeproxy/test/rig"
)

// mounted returns a field of an object as kubelet reads it for a pod, by a list of one name.
func (v *visitor) mounted(collection, name, field string) string {
	v.Helper()
	return v.get(v.node, collection+"?fieldSelector=metadata.name%3D"+name).is(http.StatusOK).field("items.0." + field)
}

func (v *visitor) handshake(bundle, serverName string) error {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(bundle))
	dialer := tls.Dialer{Config: &tls.Config{RootCAs: roots, ServerName: serverName}}
	conn, err := dialer.DialContext(v.Context(), "tcp", strings.TrimPrefix(v.node.Config.Host, "https://"))
	if err != nil {
		return err
	}
	return conn.Close()
}

func (v *visitor) testRustls() {
	bundle := v.mounted(v.core("configmaps"), rootCA, `data.ca\.crt`)
	v.contains("a pod's answer", rig.Must(v.pod.GetWithRustls(v.Context(), v.core("configmaps"), []byte(bundle)))(v), "ConfigMapList")
	v.contains("the node's answer", rig.Must(v.node.GetWithRustls(v.Context(), v.core("configmaps"), v.node.Config.CAData))(v), "ConfigMapList")

	stranger := rig.Must(rig.NewCA(v.TempDir()))(v)
	_, err := v.pod.GetWithRustls(v.Context(), "/version", stranger.CertPEM)
	v.contains("the error under another CA", fmt.Sprint(err), "invalid peer certificate")
}

func (v *visitor) testClusterDomain() {
	bundle := v.mounted(v.core("configmaps"), rootCA, `data.ca\.crt`)
	rig.Check(v, v.handshake(bundle, "kubernetes.default.svc."+rig.OtherDomain))
	v.contains("the error for a third domain", fmt.Sprint(v.handshake(bundle, "kubernetes.default.svc.third.example")), "certificate is valid for")
}

func (v *visitor) testCASources() {
	encode := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	decode := func(text string) string { return string(rig.Must(base64.StdEncoding.DecodeString(text))(v)) }
	inKubeconfig := func(text string) string {
		return string(rig.Must(clientcmd.Load([]byte(text)))(v).Clusters["c"].CertificateAuthorityData)
	}
	ca, other := string(cluster.CA.CertPEM), string(rig.Must(rig.NewCA(v.TempDir()))(v).CertPEM)
	chain := string(v.issue(rig.ServerSpec("web")).CertPEM) + ca
	kubeconfig := "clusters:\n- name: c\n  cluster:\n    certificate-authority-data: " + encode(ca) + "\n"
	v.apply(`
apiVersion: v1
kind: ConfigMap
metadata: {namespace: NAMESPACE, name: copy}
data: {roots.pem: %[1]q, kubeconfig: %[2]q, other.pem: %[3]q, chain.pem: %[4]q}
binaryData: {raw.pem: %[5]s}
---
apiVersion: v1
kind: Secret
metadata: {namespace: NAMESPACE, name: token, annotations: {kubernetes.io/service-account.name: default}}
type: kubernetes.io/service-account-token
data: {ca.crt: %[5]s}
---
apiVersion: v1
kind: Secret
metadata: {namespace: NAMESPACE, name: access}
stringData: {kubeconfig: %[2]q, roots.pem: %[1]q}
---
apiVersion: certificates.k8s.io/v1beta1
kind: ClusterTrustBundle
metadata: {name: NAMESPACE}
spec: {trustBundle: %[6]q}`, "# Ours and theirs\n"+ca+other, kubeconfig, other, chain, encode(ca), ca)

	const trustBundles = "/apis/certificates.k8s.io/v1beta1/clustertrustbundles"
	configMaps, secrets := v.core("configmaps"), v.core("secrets")
	v.await(v.node, trustBundles+"?fieldSelector=metadata.name%3D"+v.namespace, http.StatusOK, v.namespace)
	for source, bundle := range map[string]string{
		"a ConfigMap":                 v.mounted(configMaps, "copy", `data.roots\.pem`),
		"a ConfigMap's binaryData":    decode(v.mounted(configMaps, "copy", `binaryData.raw\.pem`)),
		"a kubeconfig in a ConfigMap": inKubeconfig(v.mounted(configMaps, "copy", "data.kubeconfig")),
		"a token's Secret":            decode(v.mounted(secrets, "token", `data.ca\.crt`)),
		"that Secret, got by a pod":   decode(v.get(v.pod, secrets+"/token").field(`data.ca\.crt`)),
		"a Secret":                    decode(v.get(v.node, secrets+"/access").field(`data.roots\.pem`)),
		"a kubeconfig in a Secret":    inKubeconfig(decode(v.mounted(secrets, "access", "data.kubeconfig"))),
		"a ClusterTrustBundle":        v.mounted(trustBundles, v.namespace, "spec.trustBundle"),
	} {
		if err := v.handshake(bundle, "kubernetes.default.svc"); err != nil {
			v.Errorf("with the CA from %s: %v", source, err)
		}
	}
	v.same("another CA", v.mounted(configMaps, "copy", `data.other\.pem`), other)
	v.same("a server's chain", v.mounted(configMaps, "copy", `data.chain\.pem`), chain)

	// Whatever was added on the way stays out of the cluster.
	const content = "[data,binaryData,spec]"
	for _, path := range []string{configMaps + "/copy", secrets + "/token", secrets + "/access", trustBundles + "/" + v.namespace} {
		want, got := v.get(cluster.Clients, path).field(content), v.get(v.node, path)
		v.send(v.node, http.MethodPut, path, got.body).is(http.StatusOK)
		v.patch(v.node, path, jsonPatch, `[{"op":"replace","path":"","value":`+v.get(v.node, path).body+`}]`).is(http.StatusOK)
		v.same("the content of "+path, v.get(cluster.Clients, path).field(content), want)
	}
	client := v.typed(v.node, runtime.ContentTypeProtobuf).CoreV1().Secrets(v.namespace)
	rig.Must(client.Update(v.Context(), rig.Must(client.Get(v.Context(), "token", metav1.GetOptions{}))(v), metav1.UpdateOptions{}))(v)
	v.same("the CA after a write in protobuf", decode(v.get(cluster.Clients, secrets+"/token").field(`data.ca\.crt`)), ca)
}

func TestABadClusterDomainIsRefused(t *testing.T) {
	s := newSite(t, "")
	agent := s.proxy.NewAgent(t, rig.AgentOptions{Node: unique("node"), Flags: []string{"--cluster-domain", "*.example"}, NoWait: true})
	rig.Eventually(t, func() error {
		if !strings.Contains(agent.Log(), `--cluster-domain: "*.example" is not a DNS domain`) {
			return fmt.Errorf("the log has no refusal: %s", agent.Log())
		}
		return nil
	})
}

// In some distributions one CA signs the nodes' certificates, and another the API server's.
func TestTheClustersCAIsKnownFromItsRootConfigMap(t *testing.T) {
	s := newSite(t, "")
	e, serverCA := s.joinWriter(nil), string(rig.Must(rig.NewCA(t.TempDir()))(t).CertPEM)
	for _, name := range []string{rootCA, "copy"} {
		s.apply("apiVersion: v1\nkind: ConfigMap\nmetadata: {namespace: NAMESPACE, name: %s}\ndata: {ca.crt: %q}", name, serverCA)
		mounted := s.await(e.Clients, s.core("configmaps?fieldSelector=metadata.name%3D"+name), http.StatusOK, "ca.crt")
		s.same("the bundle in "+name, mounted.field(`items.0.data.ca\.crt`), serverCA+string(e.Config.CAData))
	}
	// To these it would be a change that someone else has made.
	for _, header := range [][]string{{"User-Agent", "Helm/4.2.0"}, {"Kubectl-Command", "kubectl diff"}} {
		s.same("the bundle for "+header[1], s.get(e.Clients, s.core("configmaps/copy"), header...).field(`data.ca\.crt`), serverCA)
	}
}
