package peers

// Release ca5b228 has no TLS between replicas. It signs plain HTTP with an HMAC,
// and in a rolling upgrade it both asks and is asked. This file, and one call each
// in Get and Answer, can go when no release without TLS is supported.

import (
	"context"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	wire "edgeproxy.io/edgeproxy/internal/wire/adminapi"
)

const (
	// A request has "Authorization: Edgeproxy-Peer TIME.NONCE.MAC".
	hmacScheme = "Edgeproxy-Peer "
	// signatureHeader signs a response, since a departed replica's address may by
	// now be anybody's.
	signatureHeader = "Edgeproxy-Signature"
	// signatureLife also bounds how far the replicas' clocks may differ.
	signatureLife = 30 * time.Second
	// fallbackParameter, which is signed with the query, says that the sender tried
	// TLS first. A replica without TLS ignores it and one with TLS refuses it, so
	// nobody between two of those can make them answer in plain text.
	fallbackParameter = "tlsFallback"
)

type hmacKey []byte

func (g *Group) hmacKey() (hmacKey, error) {
	der, err := x509.MarshalPKCS8PrivateKey(g.certificate().PrivateKey)
	if err != nil {
		return nil, fmt.Errorf("deriving the replicas' key from tls.keyFile: %w", err)
	}
	return hkdf.Key(sha256.New, der, nil, "edgeproxy admin peers v1", sha256.Size)
}

// mac signs content. Neither purpose nor scope can hold a line break.
func (k hmacKey) mac(purpose, scope string, content []byte) string {
	h := hmac.New(sha256.New, k)
	h.Write([]byte(purpose + "\n" + scope + "\n"))
	h.Write(content)
	return hex.EncodeToString(h.Sum(nil))
}

// signRequest returns an Authorization header that is good for one path and query.
func (k hmacKey) signRequest(uri string, now time.Time) string {
	stamp := strconv.FormatInt(now.Unix(), 10) + "." + rand.Text()
	return hmacScheme + stamp + "." + k.mac("request", stamp, []byte(uri))
}

func (g *Group) getSigned(ctx context.Context, target url.URL, timeout time.Duration) ([]byte, error) {
	key, err := g.hmacKey()
	if err != nil {
		return nil, err
	}
	target.Scheme, target.RawQuery = "http", target.RawQuery+"&"+fallbackParameter
	authorization := key.signRequest(target.RequestURI(), time.Now())
	body, header, err := wire.Get(ctx, g.client, &target, authorization, timeout)
	if err == nil && !hmac.Equal([]byte(header.Get(signatureHeader)), []byte(key.mac("answer", authorization, body))) {
		return nil, errors.New("what listens there did not sign its answer with the replicas' key")
	}
	return body, err
}

func (g *Group) answerSigned(header http.Header, r *http.Request, encode func(*http.Request) ([]byte, error)) ([]byte, error) {
	key, err := g.hmacKey()
	if err != nil {
		return nil, err
	}
	authorization := r.Header.Get("Authorization")
	signature, signed := strings.CutPrefix(authorization, hmacScheme)
	parts := strings.Split(signature, ".")
	seconds, err := strconv.ParseInt(parts[0], 10, 64)
	switch {
	case !signed || len(parts) != 3 || err != nil:
		return nil, apierrors.NewUnauthorized("this path is for the proxy's replicas")
	case !hmac.Equal([]byte(parts[2]), []byte(key.mac("request", parts[0]+"."+parts[1], []byte(r.URL.RequestURI())))):
		return nil, apierrors.NewUnauthorized("the signature is wrong; all replicas need the same tls.keyFile")
	case time.Since(time.Unix(seconds, 0)).Abs() > signatureLife:
		return nil, apierrors.NewUnauthorized(fmt.Sprintf("the signature has expired; the replicas' clocks must agree within %s", signatureLife))
	case r.URL.Query().Has(fallbackParameter):
		return nil, apierrors.NewUnauthorized("both replicas speak TLS, but something between them does not pass it on; exclude the admin port from HTTP proxies and service meshes")
	}
	body, err := encode(r)
	if err == nil {
		header.Set(signatureHeader, key.mac("answer", authorization, body))
	}
	return body, err
}
