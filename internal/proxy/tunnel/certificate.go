package tunnel

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"sync/atomic"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	certificatesclient "k8s.io/client-go/kubernetes/typed/certificates/v1"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"edgeproxy.io/edgeproxy/internal/certs"
	"edgeproxy.io/edgeproxy/internal/sleep"
)

const (
	// certificateName follows system:node: in the subject, as the signer of kubelets' certificates demands.
	certificateName = "edgeproxy-tunnel"
	// certificateLife is short because the key is never stored, and the address is a pod's.
	certificateLife = 30 * 24 * time.Hour
	// issuePatience is how long a request may be pending before the log says so.
	issuePatience = 10 * time.Second
)

// servingCertificate is what the nodes' ports present: the one in the config's files, or
// else one from the cluster's signer, and a self-signed one until that has been issued.
type servingCertificate struct {
	files *certs.KeyPair // or nil

	address, signer string
	requests        certificatesclient.CertificateSigningRequestInterface
	log             *slog.Logger
	selfSigned      *tls.Certificate
	issued          atomic.Pointer[tls.Certificate]
}

func newServingCertificate(opts Options, address string) (c *servingCertificate, err error) {
	c = &servingCertificate{address: address, signer: opts.Config.SignerName, log: opts.Log}
	if opts.Config.CertFile != "" {
		if c.files, err = certs.LoadKeyPair(opts.Config.CertFile, opts.Config.KeyFile, opts.Log); err != nil {
			return nil, err
		}
		if err := c.files.Current().Leaf.VerifyHostname(address); err != nil {
			c.log.Warn("the tunnel's certificate is not for its address, so clients that check it will refuse it", "file", opts.Config.CertFile, "error", err)
		}
		return c, nil
	}
	client, err := certificatesclient.NewForConfig(opts.Cluster)
	if err != nil {
		return nil, err
	}
	c.requests = client.CertificateSigningRequests()
	certPEM, keyPEM, err := certutil.GenerateSelfSignedCertKey(address, nil, nil)
	if err == nil {
		c.selfSigned, err = certs.ParseKeyPair(certPEM, keyPEM)
	}
	return c, err
}

func (c *servingCertificate) current() *tls.Certificate {
	if c.files != nil {
		return c.files.Current()
	}
	if issued := c.issued.Load(); issued != nil && time.Now().Before(issued.Leaf.NotAfter) {
		return issued
	}
	return c.selfSigned
}

func (c *servingCertificate) isSelfSigned() bool { return c.current() == c.selfSigned }

// run gets a certificate from the signer, and a new one when two thirds of its life have passed.
func (c *servingCertificate) run(ctx context.Context) {
	if c.files != nil {
		return
	}
	if c.signer == "" {
		c.warn(errors.New("tunnel.signerName is empty"))
		return
	}
	initial := wait.Backoff{Duration: 2 * time.Second, Cap: 15 * time.Minute, Factor: 2, Jitter: 0.2, Steps: math.MaxInt}
	for backoff := initial; ; {
		issued, err := c.request(ctx)
		pause := backoff.Step()
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			c.warn(err)
		default:
			c.issued.Store(issued)
			c.log.Info("the tunnel has its certificate", "signer", c.signer, "expires", issued.Leaf.NotAfter)
			backoff, pause = initial, max(time.Until(issued.Leaf.NotAfter)*2/3, time.Second)
		}
		if !sleep.For(ctx, pause) {
			return
		}
	}
}

func (c *servingCertificate) warn(cause error) {
	if c.isSelfSigned() {
		c.log.Warn("the tunnel serves a self-signed certificate, which an API server with --kubelet-certificate-authority refuses", "cause", cause)
	} else {
		c.log.Warn("cannot renew the tunnel's certificate yet", "cause", cause)
	}
}

func (c *servingCertificate) request(ctx context.Context) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.CertificateRequest{Subject: certs.NodeSubject(certificateName), DNSNames: []string{c.address}}
	if ip := net.ParseIP(c.address); ip != nil {
		template.DNSNames, template.IPAddresses = nil, []net.IP{ip}
	}
	requestPEM, requestErr := certutil.MakeCSRFromTemplate(key, template)
	keyPEM, keyErr := keyutil.MarshalPrivateKeyToPEM(key)
	if err := errors.Join(requestErr, keyErr); err != nil {
		return nil, err
	}
	request, err := c.requests.Create(ctx, &certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{GenerateName: certificateName + "-"},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request: requestPEM, SignerName: c.signer, ExpirationSeconds: new(int32(certificateLife.Seconds())),
			Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageServerAuth},
		},
	}, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	waitingFor := fmt.Errorf("the signer %s has not answered the request %s", c.signer, request.Name)
	if err := c.approve(ctx, request); err != nil {
		waitingFor = fmt.Errorf("run `kubectl certificate approve %s`, which the proxy could not do itself: %w", request.Name, err)
	}
	defer time.AfterFunc(issuePatience, func() { c.warn(waitingFor) }).Stop()
	certPEM, err := c.awaitIssue(ctx, request.Name)
	if err != nil {
		return nil, err
	}
	return certs.ParseKeyPair(certPEM, keyPEM)
}

func (c *servingCertificate) approve(ctx context.Context, request *certificatesv1.CertificateSigningRequest) error {
	request.Status.Conditions = append(request.Status.Conditions, certificatesv1.CertificateSigningRequestCondition{
		Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue, Reason: "EdgeproxyTunnel", Message: "The replica approved its own request.",
	})
	_, err := c.requests.UpdateApproval(ctx, request.Name, request, metav1.UpdateOptions{})
	return err
}

// awaitIssue ends also when the request is deleted, as the cluster does after a day.
func (c *servingCertificate) awaitIssue(ctx context.Context, name string) (certPEM []byte, _ error) {
	poll := wait.Backoff{Duration: 100 * time.Millisecond, Cap: 5 * time.Second, Factor: 1.5, Steps: math.MaxInt}
	err := poll.DelayFunc().Until(ctx, false, true, func(ctx context.Context) (bool, error) {
		request, err := c.requests.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return false, err
		}
		for _, condition := range request.Status.Conditions {
			if condition.Type == certificatesv1.CertificateDenied || condition.Type == certificatesv1.CertificateFailed {
				return false, fmt.Errorf("the request %s is %s: %s", name, condition.Type, condition.Message)
			}
		}
		certPEM = request.Status.Certificate
		return len(certPEM) > 0, nil
	})
	return certPEM, err
}
