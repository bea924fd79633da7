package adminapi

import (
	"context"
	"net/http"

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
	if r.Header.Get("Authorization") == "" {
		if local(r) {
			return nil
		}
		return apierrors.NewUnauthorized("without a token the admin API answers only on loopback, as localhost, 127.0.0.1 or [::1]; use kubectl port-forward, or --token-file")
	}
	token, _ := httpserver.BearerToken(r)
	// To the Checker, a caller without a token is a node.
	if token == "" {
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
