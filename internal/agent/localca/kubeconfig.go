package localca

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"

	kubeconfig "k8s.io/client-go/tools/clientcmd/api/v1"
	"sigs.k8s.io/yaml"

	"edgeproxy.io/edgeproxy/internal/atomicfile"
	"edgeproxy.io/edgeproxy/internal/certs"
)

const entryName = "edgeproxy"

// WriteKubeconfig makes path a kubeconfig that reaches serverURL as node. A
// file that is already right is not written, which spares the flash and works
// on a full disk. Earlier files stay valid for as long as the CA lives.
func (c *CA) WriteKubeconfig(path, serverURL, node string) error {
	old, _ := os.ReadFile(path) // An unreadable file is replaced like a wrong one.
	client := c.clientIn(old, node)
	if client == nil {
		var err error
		client, err = issue(&x509.Certificate{
			Subject:     certs.NodeSubject(node),
			KeyUsage:    x509.KeyUsageDigitalSignature,
			ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		}, c.pair)
		if err != nil {
			return err
		}
	}
	certPEM, keyPEM, err := encode(client)
	if err != nil {
		return err
	}
	user := certs.NodeUserPrefix + node
	data, err := yaml.Marshal(kubeconfig.Config{
		APIVersion:     "v1",
		Kind:           "Config",
		Clusters:       []kubeconfig.NamedCluster{{Name: entryName, Cluster: kubeconfig.Cluster{Server: serverURL, CertificateAuthorityData: c.PEM()}}},
		AuthInfos:      []kubeconfig.NamedAuthInfo{{Name: user, AuthInfo: kubeconfig.AuthInfo{ClientCertificateData: certPEM, ClientKeyData: keyPEM}}},
		Contexts:       []kubeconfig.NamedContext{{Name: entryName, Context: kubeconfig.Context{Cluster: entryName, AuthInfo: user}}},
		CurrentContext: entryName,
	})
	if err != nil {
		return fmt.Errorf("encode %s: %w", path, err)
	}
	if bytes.Equal(data, old) {
		return keepPrivate(path)
	}
	return atomicfile.Write(path, data, 0o600)
}

// clientIn returns the credentials in a kubeconfig if c issued them to node.
func (c *CA) clientIn(data []byte, node string) *tls.Certificate {
	var config kubeconfig.Config
	if yaml.Unmarshal(data, &config) != nil || len(config.AuthInfos) == 0 {
		return nil
	}
	user := config.AuthInfos[0].AuthInfo
	pair, err := certs.ParseKeyPair(user.ClientCertificateData, user.ClientKeyData)
	if err != nil || pair.Leaf.CheckSignatureFrom(c.pair.Leaf) != nil {
		return nil
	}
	if name, err := certs.NodeName(pair.Leaf); err != nil || name != node {
		return nil
	}
	return pair
}
