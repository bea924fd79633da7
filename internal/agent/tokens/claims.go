package tokens

import (
	"encoding/base64"
	"strings"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
)

const ownerPrefix = "token "

// Owner names a token's user. It can never equal the node's owner, which has no prefix.
func Owner(user, uid string) string { return ownerPrefix + user + " " + uid }

// AccountOf returns the service account that an owner stands for, if it is one.
func AccountOf(owner string) (account types.NamespacedName, ok bool) {
	rest, hasToken := strings.CutPrefix(owner, ownerPrefix)
	user, _, _ := strings.Cut(rest, " ")
	namespace, name, err := serviceaccount.SplitUsername(user)
	return types.NamespacedName{Namespace: namespace, Name: name}, hasToken && err == nil
}

// Claims are what a service account's token says of itself.
type Claims struct {
	// Owner is empty if the token is of another kind.
	Owner string
	// PodName and PodUID are empty unless it is bound to a pod.
	PodName, PodUID string
}

// ClaimsOf does not check the signature. Believe it only for a token that the
// API server has issued or accepted.
func ClaimsOf(token string) Claims {
	payload := payloadOf(token)
	user, private := gjson.GetBytes(payload, "sub"), gjson.GetBytes(payload, `kubernetes\.io`)
	uid := private.Get("serviceaccount.uid")
	if !user.Exists() || !uid.Exists() {
		return Claims{}
	}
	return Claims{Owner: Owner(user.String(), uid.String()), PodName: private.Get("pod.name").String(), PodUID: private.Get("pod.uid").String()}
}

// issuedAt returns a token's claim of that in seconds, or 0.
func issuedAt(token string) int64 { return gjson.GetBytes(payloadOf(token), "iat").Int() }

// payloadOf returns nil for anything but a JWT.
func payloadOf(token string) []byte {
	parts := strings.Split(token, ".")
	if len(parts) != 3 {
		return nil
	}
	payload, err := base64.RawURLEncoding.DecodeString(parts[1])
	if err != nil {
		return nil
	}
	return payload
}
