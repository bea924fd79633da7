package api

import (
	"testing"

	"github.com/tidwall/gjson"

	"edgeproxy.io/edgeproxy/internal/agent/tokens"
)

func TestOwners(t *testing.T) {
	owner := func(user string) string { return ownerOfReviewed(gjson.Parse(user)) }
	if admin := owner(`{"username":"ann","groups":["admins"]}`); admin == owner(`{"username":"ann","groups":["guests"]}`) {
		t.Errorf("tokens with different groups share the owner %q", admin)
	}
	// An issued token's owner is worked out without its groups.
	const account = "system:serviceaccount:ns:app"
	if got := owner(`{"username":"` + account + `","uid":"1","groups":["system:serviceaccounts"]}`); got != tokens.Owner(account, "1") {
		t.Errorf("a service account's owner is %q", got)
	}
}
