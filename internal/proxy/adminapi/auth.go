package adminapi

import (
	"context"
	"crypto"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"edgeproxy.io/edgeproxy/internal/httpserver"
	"edgeproxy.io/edgeproxy/internal/proxy/access"
	wire "edgeproxy.io/edgeproxy/internal/wire/adminapi"
)

// Checker asks the cluster what a caller may do; see access.Checker.
type Checker interface {
	Check(ctx context.Context, caller access.Caller, action access.Action) error
}

// authorise admits a user. A token is judged even on loopback, so that one can
// be tried out there.
func authorise(r *http.Request, checker Checker) error {
	header := r.Header.Get("Authorization")
	if header == "" {
		if local(r) {
			return nil
		}
		return apierrors.NewUnauthorized("without a token the admin API answers only on loopback, as localhost, 127.0.0.1 or [::1]; use kubectl port-forward, or --token-file")
	}
	scheme, token, _ := strings.Cut(header, " ")
	// To the Checker, a caller without a token is a node.
	if token = strings.TrimSpace(token); token == "" || !strings.EqualFold(scheme, "Bearer") {
		return apierrors.NewUnauthorized("the Authorization header holds no bearer token")
	}
	err := checker.Check(r.Context(), access.Caller{Token: token}, access.Action{Verb: "get", Path: r.URL.Path})
	if apierrors.IsUnauthorized(err) {
		return apierrors.NewUnauthorized("the cluster does not accept the token; it may have expired")
	}
	return err
}

// local reports whether a request was made on this machine and for it. A web
// page that has pointed its own name at loopback still sends that name as Host,
// and a reverse proxy speaks for someone elsewhere.
func local(r *http.Request) bool {
	return httpserver.FromLoopback(r) && wire.LoopbackHost(r.Host) && r.Header.Get("Forwarded") == "" && r.Header.Get("X-Forwarded-For") == ""
}

const (
	// A replica sends "Authorization: Edgeproxy-Peer TIME.NONCE.MAC".
	peerScheme = "Edgeproxy-Peer "
	// answerHeader signs an answer, since a departed replica's address may by now
	// be anybody's.
	answerHeader = "Edgeproxy-Signature"
	// signatureLife also bounds how far the replicas' clocks may differ.
	signatureLife = 30 * time.Second
)

// peerKey signs what replicas say to each other.
type peerKey []byte

func derivePeerKey(tlsKey crypto.PrivateKey) (peerKey, error) {
	der, err := x509.MarshalPKCS8PrivateKey(tlsKey)
	if err != nil {
		return nil, fmt.Errorf("deriving the replicas' key from tls.keyFile: %w", err)
	}
	return hkdf.Key(sha256.New, der, nil, "edgeproxy admin peers v1", sha256.Size)
}

// mac signs content. Neither purpose nor scope can hold a line break.
func (k peerKey) mac(purpose, scope string, content []byte) string {
	h := hmac.New(sha256.New, k)
	h.Write([]byte(purpose + "\n" + scope + "\n"))
	h.Write(content)
	return hex.EncodeToString(h.Sum(nil))
}

// signRequest returns an Authorization header that is good for one path and query.
func (k peerKey) signRequest(uri string, now time.Time) string {
	stamp := strconv.FormatInt(now.Unix(), 10) + "." + rand.Text()
	return peerScheme + stamp + "." + k.mac("request", stamp, []byte(uri))
}

func (k peerKey) checkRequest(r *http.Request, now time.Time) error {
	signature, signed := strings.CutPrefix(r.Header.Get("Authorization"), peerScheme)
	parts := strings.Split(signature, ".")
	if !signed || len(parts) != 3 {
		return apierrors.NewUnauthorized("this path is for the proxy's replicas")
	}
	if !hmac.Equal([]byte(parts[2]), []byte(k.mac("request", parts[0]+"."+parts[1], []byte(r.URL.RequestURI())))) {
		return apierrors.NewUnauthorized("the signature is wrong; all replicas need the same tls.keyFile")
	}
	if seconds, err := strconv.ParseInt(parts[0], 10, 64); err != nil || now.Sub(time.Unix(seconds, 0)).Abs() > signatureLife {
		return apierrors.NewUnauthorized(fmt.Sprintf("the signature has expired; the replicas' clocks must agree within %s", signatureLife))
	}
	return nil
}

// signAnswer ties a body to the request with this Authorization header.
func (k peerKey) signAnswer(authorization string, body []byte) string {
	return k.mac("answer", authorization, body)
}
