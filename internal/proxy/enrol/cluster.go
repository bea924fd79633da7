package enrol

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"edgeproxy.io/edgeproxy/internal/proxy/access"
	"edgeproxy.io/edgeproxy/internal/wire/enrolment"
)

type signingRequest = certificatesv1.CertificateSigningRequest

// cluster reads and creates CertificateSigningRequests as a caller. It builds
// each request from nothing, so none of the caller's headers reach the cluster.
type cluster struct {
	collection *url.URL
	transports access.Transports
}

func newCluster(config *rest.Config) (*cluster, error) {
	base, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	transports, err := access.NewTransports(config)
	base.User = nil
	base.Path += "/"
	return &cluster{collection: base.JoinPath("apis/certificates.k8s.io/v1/certificatesigningrequests"), transports: transports}, err
}

// submit returns the state of request, which it creates if that is needed.
func (c *cluster) submit(ctx context.Context, who access.Caller, request *x509.CertificateRequest) (result enrolment.Answer, created bool, err error) {
	name := requestName(who, request)
	csr, err := c.do(ctx, who, http.MethodGet, c.collection.JoinPath(name), nil)
	if refused, ok := errors.AsType[*refusal](err); ok && refused.code == http.StatusNotFound {
		csr, err = c.create(ctx, who, name, request)
		created = err == nil
	}
	if err != nil {
		return enrolment.Answer{}, false, err
	}
	stored, err := parseRequest(csr.Spec.Request)
	if err != nil || requestName(who, stored) != name || csr.Spec.SignerName != certificatesv1.KubeAPIServerClientKubeletSignerName {
		return enrolment.Answer{}, false, refuse(http.StatusConflict, "another request has the name %s; remove it with: kubectl delete csr %[1]s", name)
	}
	return describe(csr), created, nil
}

// requestName is the same for every poll of one key. A renewal that nobody
// approves must not stand in the way of enrolling with a token, so they differ.
func requestName(who access.Caller, request *x509.CertificateRequest) string {
	purpose := "enrol"
	if who.Node != "" {
		purpose = "renew"
	}
	sum := sha256.Sum256(slices.Concat(request.RawSubject, request.RawSubjectPublicKeyInfo))
	return fmt.Sprintf("edgeproxy-%s-%x", purpose, sum[:12])
}

func (c *cluster) create(ctx context.Context, who access.Caller, name string, request *x509.CertificateRequest) (*signingRequest, error) {
	body, err := json.Marshal(signingRequest{
		TypeMeta:   metav1.TypeMeta{APIVersion: certificatesv1.SchemeGroupVersion.String(), Kind: "CertificateSigningRequest"},
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request:    pem.EncodeToMemory(&pem.Block{Type: csrBlock, Bytes: request.Raw}),
			SignerName: certificatesv1.KubeAPIServerClientKubeletSignerName,
			Usages:     []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageClientAuth},
		},
	})
	if err != nil {
		return nil, err
	}
	return c.do(ctx, who, http.MethodPost, c.collection, body)
}

func (c *cluster) do(ctx context.Context, who access.Caller, method string, target *url.URL, body []byte) (*signingRequest, error) {
	request, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Accept", "application/json")
	response, err := c.transports.As(who).RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	decoder := json.NewDecoder(io.LimitReader(response.Body, enrolment.MaxAnswerBytes))
	switch code := response.StatusCode; {
	case code == http.StatusOK || code == http.StatusCreated:
		var csr signingRequest
		return &csr, decoder.Decode(&csr)
	case code == http.StatusUnauthorized && who.Node == "":
		return nil, refuse(code, "the cluster does not accept the bootstrap token; it may have expired. Make a new one with: edgeproxy token (or kubeadm token create)")
	case code > http.StatusUnauthorized && code < http.StatusInternalServerError:
		status := metav1.Status{Message: response.Status}
		_ = decoder.Decode(&status) // Without a Status, the code has to do.
		return nil, refuse(code, "the API server refused: %s", status.Message)
	}
	return nil, fmt.Errorf("%s %s: %s", method, target, response.Status)
}

func describe(csr *signingRequest) enrolment.Answer {
	result := enrolment.Answer{Name: csr.Name, State: enrolment.Pending}
	for _, c := range csr.Status.Conditions {
		switch {
		case c.Status != corev1.ConditionTrue:
		case c.Type == certificatesv1.CertificateDenied, c.Type == certificatesv1.CertificateFailed:
			return enrolment.Answer{Name: csr.Name, State: enrolment.State(c.Type), Message: c.Reason + ": " + c.Message}
		case c.Type == certificatesv1.CertificateApproved:
			result.State = enrolment.Approved
		}
	}
	if result.State == enrolment.Approved && len(csr.Status.Certificate) > 0 {
		result.State, result.Certificate = enrolment.Issued, string(csr.Status.Certificate)
	}
	return result
}
