package access

import (
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const (
	webhookDown = `Post "https://webhook.example/review?timeout=30s": dial tcp 192.0.2.7:443: connect: connection refused`
	missingRole = `clusterrole.rbac.authorization.k8s.io "reader" not found`
)

func TestAnEvaluationErrorIsADenialOnlyIfHarmless(t *testing.T) {
	for text, denied := range map[string]bool{
		"":                     true,
		missingRole:            true,
		"RBAC: " + missingRole: true,
		"[" + missingRole + `, role.rbac.authorization.k8s.io "a\"b" not found]`: true,
		"spec.resourceAttributes.labelSelector ignored due to parse error":       true,

		webhookDown: false,
		"[" + missingRole + ", " + webhookDown + "]": false,
		"the policy engine has no data":              false,
	} {
		run(t, func(f *fixture) {
			f.answer(answers{deny: true, evaluationError: text})
			err := f.checker.Check(f.Context(), edge1, watchSecrets)
			if Denied(err) != denied || apierrors.IsServiceUnavailable(err) == denied {
				f.Errorf("%q: got %v", text, err)
			}
			f.answer(answers{evaluationError: text})
			if err := f.checker.Check(f.Context(), edge1, watchSecrets); err != nil {
				f.Errorf("%q beside a grant: got %v", text, err)
			}
		})
	}
}

func TestATokenIsBadUnlessItsAuthenticatorFailed(t *testing.T) {
	for cause, bad := range map[string]bool{
		"":                                  true,
		"service account token has expired": true,
		"the session was closed":            true,
		"service account token has been invalidated, " + webhookDown: true,
		`serviceaccounts "app" not found, ` + webhookDown:            true,

		webhookDown: false,
		"the server is currently unable to handle the request":                      false,
		`an error on the server ("oops") has prevented the request from succeeding`: false,
		"oidc: authenticator not initialized":                                       false,
		"etcdserver: request timed out":                                             false,
	} {
		run(t, func(f *fixture) {
			f.answer(answers{tokenError: "[invalid bearer token, " + cause + "]"})
			caller := Caller{Node: "edge-1", Token: "other"}
			err := f.checker.Check(f.Context(), caller, watchSecrets)
			if apierrors.IsUnauthorized(err) != bad || apierrors.IsServiceUnavailable(err) == bad {
				f.Errorf("%q: got %v", cause, err)
			}
			if err := f.checker.AuthenticatorFailure(f.Context(), caller); (err == nil) != bad {
				f.Errorf("%q: a 401 is explained as %v", cause, err)
			}
		})
	}
}
