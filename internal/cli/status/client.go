// Package status is `edgeproxy status`: it asks the agent of this node for its
// state, and prints that.
package status

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"path/filepath"
	"syscall"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"edgeproxy.io/edgeproxy/internal/textfile"
	"edgeproxy.io/edgeproxy/internal/wire/adminapi"
	"edgeproxy.io/edgeproxy/internal/wire/agentstatus"
)

const (
	timeout       = 10 * time.Second
	maxKubeconfig = 1 << 20
)

// Fetch asks the agent whose data folder is dataDir. The report and the error are
// safe to print.
func Fetch(ctx context.Context, dataDir string) (*agentstatus.Report, error) {
	report, err := fetch(ctx, dataDir)
	if err != nil {
		return nil, errors.New(printable(err.Error()))
	}
	makePrintable(report)
	return report, nil
}

func fetch(ctx context.Context, dataDir string) (*agentstatus.Report, error) {
	path := filepath.Join(dataDir, "kubeconfig")
	data, err := textfile.ReadRaw(path, maxKubeconfig)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
		return nil, fmt.Errorf("there is no %s; give --data-dir the folder of an agent that has started", path)
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("cannot read %s: %w; run this as the agent's user, usually with sudo", path, err)
	case err != nil:
		return nil, fmt.Errorf("cannot read %s: %w", path, err)
	}
	client, server, err := newClient(data)
	if err != nil {
		return nil, fmt.Errorf("%s is not an agent's kubeconfig: %w", path, err)
	}
	defer client.CloseIdleConnections()

	body, _, err := adminapi.Get(ctx, client, server.JoinPath(agentstatus.Path), "", timeout)
	if err != nil {
		return nil, explain(err, server.Host, dataDir)
	}
	report := &agentstatus.Report{}
	if json.Unmarshal(body, report) != nil || report.Node == "" {
		return nil, fmt.Errorf("the answer from %s is not an agent's status", server.Host)
	}
	return report, nil
}

// newClient takes only the address and the certificates from a kubeconfig. So it
// runs no credential plugin, and HTTPS_PROXY, which is for the link, does not apply.
func newClient(kubeconfig []byte) (*http.Client, *url.URL, error) {
	file, err := clientcmd.Load(kubeconfig)
	if err != nil {
		return nil, nil, err
	}
	current := file.Contexts[file.CurrentContext]
	if current == nil {
		return nil, nil, errors.New("it has no current context")
	}
	cluster, user := file.Clusters[current.Cluster], file.AuthInfos[current.AuthInfo]
	if cluster == nil || user == nil || len(user.ClientCertificateData) == 0 {
		return nil, nil, errors.New("it lacks a server or a client certificate")
	}
	server, err := url.Parse(cluster.Server)
	if err != nil || server.Scheme != "https" {
		return nil, nil, fmt.Errorf("its server %q is not an https URL", cluster.Server)
	}
	config, err := rest.TLSConfigFor(&rest.Config{TLSClientConfig: rest.TLSClientConfig{
		CAData: cluster.CertificateAuthorityData, CertData: user.ClientCertificateData, KeyData: user.ClientKeyData,
	}})
	if err != nil {
		return nil, nil, err
	}
	return &http.Client{Transport: &http.Transport{TLSClientConfig: config}, CheckRedirect: adminapi.RefuseRedirect}, server, nil
}

// explain says what a failed request means to someone at the node.
func explain(err error, address, dataDir string) error {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("the agent is not running: nothing listens at %s. Start it, or read its log (journalctl -u edgeproxy-agent)", address)
	case untrusted, apierrors.IsUnauthorized(err):
		return fmt.Errorf("what listens at %s is not the agent of %s; check --data-dir (%w)", address, dataDir, err)
	// An older agent passes the request to the cluster, which refuses it or is out of reach.
	case apierrors.IsForbidden(err), apierrors.IsNotFound(err), apierrors.IsServiceUnavailable(err):
		return fmt.Errorf("the agent at %s is of an older release, which reports no status; restart it with this binary (it answered: %w)", address, err)
	default:
		return fmt.Errorf("no status from the agent at %s: %w. It may be stopped, stuck, or of an older release", address, err)
	}
}
