package tunnel

import (
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
)

func TestATokenIsGoodForAMoment(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCredentials()
		expect := func(what, token string, answered, valid bool) {
			review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}
			if got := c.ReviewToken(review); got != answered || review.Status.Authenticated != valid {
				t.Errorf("%s: answered is %t and the status %+v", what, got, review.Status)
			}
		}
		used, revoke := c.issue()
		slow, _ := c.issue()
		expect("a new token", used, true, true)
		revoke()
		expect("one whose request was answered", used, true, false)
		time.Sleep(tokenLife)
		expect("an old one", slow, true, false)
		expect("a guess", tokenPrefix+"guess", true, false)
		expect("a token of the cluster", "abcdef.0123456789abcdef", false, false)
	})
}

func TestANamesakeInTheClusterGetsNoRight(t *testing.T) {
	c := newCredentials()
	for uid, ours := range map[string]bool{c.uid: true, "": false, newCredentials().uid: false} {
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{User: user, UID: uid}}
		if answered := c.ReviewAccess(review); answered != ours || review.Status.Allowed != ours {
			t.Errorf("the UID %q: answered is %t and the status %+v", uid, answered, review.Status)
		}
	}
}

func TestKubeletsURL(t *testing.T) {
	for url, valid := range map[string]bool{
		DefaultKubelet: true, "https://[::1]:10250/": true, "": false, "127.0.0.1:10250": false, "http://127.0.0.1:10255": false,
		"https://:10250": false, "https://127.0.0.1:10250/pods": false, "https://u:p@127.0.0.1:10250": false,
	} {
		if _, err := New(url, slog.Default()); (err == nil) != valid {
			t.Errorf("%q: %v", url, err)
		}
	}
}
