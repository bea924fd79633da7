package enrol

import (
	"context"
	"encoding/pem"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"edgeproxy.io/edgeproxy/internal/certs"
	"edgeproxy.io/edgeproxy/internal/kube/joined"
	"edgeproxy.io/edgeproxy/internal/wire/enrolment"
)

// trust offers every CA that the proxy has at hand: the rest of its chain, the
// ca.crt that the chart and cert-manager put beside a certificate, and the
// cluster's, which may have signed the proxy's certificate too.
func (h *handler) trust() enrolment.Trust {
	beside := filepath.Join(filepath.Dir(h.CertFile), "ca.crt")
	return enrolment.Trust{
		ProxyCAs:   certificatesIn(h.CertFile, beside, h.ClientCAFile),
		ClusterCAs: certificatesIn(h.ClientCAFile),
		Time:       time.Now(),
	}
}

// certificatesIn leaves out all else that the files hold, which may be a key.
func certificatesIn(paths ...string) string {
	var text []byte
	for _, path := range paths {
		data, _ := os.ReadFile(path) // A file that is missing has no certificates.
		found, _ := certs.ParseCertificates(data)
		for _, cert := range found {
			text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw})...)
		}
	}
	return string(text)
}

// describeCluster answers enrolment.ClusterPath. It creates nothing, so it also
// serves to try a token.
func (h *handler) describeCluster(ctx context.Context, w http.ResponseWriter, r *http.Request) (enrolment.Cluster, error) {
	who, err := identify(r)
	if err != nil {
		return enrolment.Cluster{}, err
	}
	if err := h.charge(w, r, who.Node); err != nil {
		return enrolment.Cluster{}, err
	}
	node := r.URL.Query().Get(enrolment.NodeParameter)
	if err := certs.CheckNodeName(node); err != nil {
		return enrolment.Cluster{}, refuse(http.StatusBadRequest, "%v", err)
	}
	if err := h.admit(who, node); err != nil {
		return enrolment.Cluster{}, err
	}
	// Whoever may enrol may read certificate requests, and is told that this one does not exist.
	_, err = h.cluster.do(ctx, who, http.MethodGet, h.cluster.collection.JoinPath("edgeproxy-token-check"), nil)
	if refused, ok := errors.AsType[*refusal](err); err != nil && (!ok || refused.code != http.StatusNotFound) {
		return enrolment.Cluster{}, err
	}
	result, err := h.findDNS(ctx)
	if err != nil {
		return enrolment.Cluster{}, err
	}
	result.Node, err = h.nodeState(ctx, node)
	return result, err
}

func (h *handler) nodeState(ctx context.Context, name string) (enrolment.NodeState, error) {
	node, err := h.core.Nodes().Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return enrolment.NodeAbsent, nil
	case err != nil:
		return "", err
	case joined.Alive(node):
		return enrolment.NodeAlive, nil
	default:
		return enrolment.NodeSilent, nil
	}
}

// searchDomain finds the cluster's domain in a pod's resolv.conf.
var searchDomain = regexp.MustCompile(`(?m)^search\s(?:.*\s)?svc\.(\S*[^\s.])`)

// findDNS prefers the reference site's DNS, which answers without the link. Then
// comes what kubeadm tells its own nodes, and then the usual Service.
func (h *handler) findDNS(ctx context.Context) (enrolment.Cluster, error) {
	var kubeadm struct {
		ClusterDNS    []string `json:"clusterDNS"`
		ClusterDomain string   `json:"clusterDomain"`
	}
	stored, err := h.core.ConfigMaps(metav1.NamespaceSystem).Get(ctx, "kubelet-config", metav1.GetOptions{})
	if err == nil {
		_ = yaml.Unmarshal([]byte(stored.Data["kubelet"]), &kubeadm) // It may not be kubeadm's.
	} else if !apierrors.IsNotFound(err) {
		return enrolment.Cluster{}, err
	}
	result := enrolment.Cluster{Domain: kubeadm.ClusterDomain}
	if result.Domain == "" {
		result.Domain = "cluster.local"
		resolver, _ := os.ReadFile("/etc/resolv.conf")
		if match := searchDomain.FindSubmatch(resolver); match != nil {
			result.Domain = string(match[1])
		}
	}
	if result.DNS, err = h.clusterIP(ctx, joined.DNSService); err != nil || result.DNS != nil {
		return result, err
	}
	if result.DNS = kubeadm.ClusterDNS; len(result.DNS) == 0 {
		result.DNS, err = h.clusterIP(ctx, "kube-dns")
	}
	return result, err
}

// clusterIP returns the address of a Service in kube-system, or nil if it has none.
func (h *handler) clusterIP(ctx context.Context, name string) ([]string, error) {
	service, err := h.core.Services(metav1.NamespaceSystem).Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return nil, nil
	case err != nil, service.Spec.ClusterIP == "", service.Spec.ClusterIP == corev1.ClusterIPNone:
		return nil, err
	default:
		return []string{service.Spec.ClusterIP}, nil
	}
}
