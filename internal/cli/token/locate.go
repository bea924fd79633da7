package token

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"edgeproxy.io/edgeproxy/internal/certs"
	"edgeproxy.io/edgeproxy/internal/wire/enrolment"
)

// secretAnnotation, on the chart's Service for nodes, names the Secret with the proxy's certificate.
const secretAnnotation = "edgeproxy.io/tls-secret"

// locate returns the proxy's addresses and the hashes of its CAs.
func locate(ctx context.Context, core corev1client.CoreV1Interface, o Options) (servers, pins []string, err error) {
	var cas []*x509.Certificate
	if o.CA != nil {
		if cas, err = certs.ParseCertificates(o.CA); err != nil {
			return nil, nil, fmt.Errorf("--ca-file: %w", err)
		}
	}
	if servers = o.Servers; len(servers) == 0 || cas == nil {
		r, err := findRelease(ctx, core, o.Namespace)
		if err != nil {
			return nil, nil, err
		}
		if servers, err = r.servers(servers); err != nil {
			return nil, nil, err
		}
		if cas == nil {
			cas = r.cas
		}
	}
	for _, ca := range cas {
		pins = append(pins, enrolment.Pin(ca))
	}
	return servers, pins, nil
}

// release is a proxy that the chart has installed.
type release struct {
	service corev1.Service
	leaf    *x509.Certificate
	cas     []*x509.Certificate
}

func findRelease(ctx context.Context, core corev1client.CoreV1Interface, namespace string) (*release, error) {
	list, err := core.Services(namespace).List(ctx, metav1.ListOptions{LabelSelector: "app.kubernetes.io/name=edgeproxy"})
	if err != nil {
		return nil, fmt.Errorf("find the proxy's Service: %w", err)
	}
	services := slices.DeleteFunc(list.Items, func(s corev1.Service) bool { return s.Annotations[secretAnnotation] == "" || len(s.Spec.Ports) == 0 })
	switch {
	case len(services) == 0:
		return nil, errors.New("found no proxy that this version's chart has installed; install or upgrade it, or give --server and --ca-file")
	case len(services) > 1:
		return nil, fmt.Errorf("found the proxies %s/%s and %s/%s; choose with --namespace, or give --server and --ca-file",
			services[0].Namespace, services[0].Name, services[1].Namespace, services[1].Name)
	}
	r := &release{service: services[0]}
	secret, err := core.Secrets(r.service.Namespace).Get(ctx, r.service.Annotations[secretAnnotation], metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("read the proxy's certificate: %w", err)
	}
	chain, err := certs.ParseCertificates(secret.Data[corev1.TLSCertKey])
	if err != nil {
		return nil, fmt.Errorf("tls.crt in the Secret %s/%s: %w", secret.Namespace, secret.Name, err)
	}
	r.leaf = chain[0]
	if r.cas, err = certs.ParseCertificates(secret.Data["ca.crt"]); err != nil {
		// A chain may end in its root. An intermediate would not outlast the next renewal.
		if last := chain[len(chain)-1]; last.CheckSignature(last.SignatureAlgorithm, last.RawTBSCertificate, last.Signature) == nil {
			r.cas = []*x509.Certificate{last}
		} else {
			return nil, fmt.Errorf("the Secret %s/%s lacks its CA; add that as ca.crt, or give --server and --ca-file", secret.Namespace, secret.Name)
		}
	}
	return r, nil
}

// servers checks the given addresses against the certificate. Without any, it
// returns the certificate's names that may lead to the proxy from outside the cluster.
func (r *release) servers(given []string) ([]string, error) {
	for _, server := range given {
		parsed, err := url.Parse(server)
		if err == nil {
			err = r.leaf.VerifyHostname(parsed.Hostname())
		}
		if err != nil {
			return nil, fmt.Errorf("--server %s: %w; add the name to the chart's tls.hosts", server, err)
		}
	}
	if len(given) > 0 {
		return given, nil
	}
	hosts := slices.DeleteFunc(slices.Clone(r.leaf.DNSNames), func(name string) bool {
		return strings.HasPrefix(name, "*") || strings.Contains(name+".", ".svc.")
	})
	for _, ip := range r.leaf.IPAddresses {
		hosts = append(hosts, ip.String())
	}
	port := r.service.Spec.Ports[0].Port
	if r.service.Spec.Type == corev1.ServiceTypeNodePort {
		port = r.service.Spec.Ports[0].NodePort
	}
	var servers []string
	for _, host := range hosts {
		servers = append(servers, "wss://"+net.JoinHostPort(host, strconv.Itoa(int(port))))
	}
	if servers == nil {
		return nil, errors.New("the proxy's certificate has no name that nodes can use; upgrade the chart with --set 'tls.hosts={NAME_OR_ADDRESS}', or give --server")
	}
	return servers, nil
}
