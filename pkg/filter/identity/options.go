package identity

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/util/validation"
)

// The API server's limits on a token's lifetime, in seconds.
const minExpiration, maxExpiration int64 = 600, 1 << 32

type options struct {
	CrossNamespace bool `json:"crossNamespace" doc:"Match bindings of every namespace, except those to identities annotated as namespaced."`

	Audience          string `json:"audience" doc:"The audience of the projected service-account token."`
	TokenPath         string `json:"tokenPath" doc:"The token's file in each container. Its directory is the mount point."`
	ExpirationSeconds int64  `json:"expirationSeconds" doc:"The token's lifetime, at least 600."`
	AuthorityHost     string `json:"authorityHost" doc:"The URL at which the token is exchanged."`
	TenantID          string `json:"tenantID" doc:"The tenant of identities that name none."`

	ClientIDEnv      string `json:"clientIDEnv" doc:"The variable that holds the identity's clientID. Empty leaves it out."`
	TenantIDEnv      string `json:"tenantIDEnv" doc:"The variable that holds the identity's tenantID. Empty leaves it out."`
	AuthorityHostEnv string `json:"authorityHostEnv" doc:"The variable that holds authorityHost. Empty leaves it out."`
	TokenFileEnv     string `json:"tokenFileEnv" doc:"The variable that holds tokenPath. Empty leaves it out."`
}

func defaults() options {
	return options{
		Audience:          "api://AzureADTokenExchange",
		TokenPath:         "/var/run/secrets/azure/tokens/azure-identity-token",
		ExpirationSeconds: 3600,
		AuthorityHost:     "https://login.microsoftonline.com/",
		ClientIDEnv:       "AZURE_CLIENT_ID",
		TenantIDEnv:       "AZURE_TENANT_ID",
		AuthorityHostEnv:  "AZURE_AUTHORITY_HOST",
		TokenFileEnv:      "AZURE_FEDERATED_TOKEN_FILE",
	}
}

// check stands in for the API server's validation, which the node's copy of a
// pod never passes through.
func (o options) check() error {
	if o.Audience == "" || strings.ContainsFunc(o.Audience, unicode.IsSpace) {
		return fmt.Errorf("audience is %q; use the audience that the identity provider expects, without spaces", o.Audience)
	}
	if p := o.TokenPath; !path.IsAbs(p) || path.Clean(p) != p || path.Dir(p) == "/" || strings.HasPrefix(path.Base(p), "..") {
		return fmt.Errorf("tokenPath is %q; use the absolute path of a file in a directory of its own, such as %s", p, defaults().TokenPath)
	}
	if o.ExpirationSeconds < minExpiration || o.ExpirationSeconds > maxExpiration {
		return fmt.Errorf("expirationSeconds is %d; use %d to %d", o.ExpirationSeconds, minExpiration, maxExpiration)
	}
	if u, err := url.Parse(o.AuthorityHost); o.AuthorityHostEnv != "" && (err != nil || u.Scheme == "" || u.Host == "") {
		return errors.New(`authorityHost must be a URL, such as ` + defaults().AuthorityHost + `; to leave it out, set authorityHostEnv to ""`)
	}
	usedBy := map[string]string{}
	for _, env := range []struct{ key, name string }{
		{"clientIDEnv", o.ClientIDEnv}, {"tenantIDEnv", o.TenantIDEnv},
		{"authorityHostEnv", o.AuthorityHostEnv}, {"tokenFileEnv", o.TokenFileEnv},
	} {
		if env.name == "" {
			continue
		}
		if problems := validation.IsEnvVarName(env.name); len(problems) > 0 {
			return fmt.Errorf("%s %q is not a variable's name: %s", env.key, env.name, strings.Join(problems, "; "))
		}
		if other, taken := usedBy[env.name]; taken {
			return fmt.Errorf("%s and %s are both %q; give each a name of its own", other, env.key, env.name)
		}
		usedBy[env.name] = env.key
	}
	return nil
}
