package localca

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	defaultDomain = "cluster.local"
	// apiService is the API server's name within a cluster's domain.
	apiService = "kubernetes.default.svc"
)

// ParseDomain returns a cluster's DNS domain as a certificate spells it: in lower
// case, and without a final dot.
func ParseDomain(text string) (string, error) {
	domain := strings.ToLower(strings.TrimSuffix(text, "."))
	name := apiService + "." + domain
	badLabel := func(label string) bool { return len(validation.IsDNS1123Label(label)) > 0 }
	if len(name) > validation.DNS1123SubdomainMaxLength || slices.ContainsFunc(strings.Split(domain, "."), badLabel) {
		return "", fmt.Errorf("%.80q is not a DNS domain; give kubelet's clusterDomain, such as %s", text, defaultDomain)
	}
	return domain, nil
}
