// Package builtin lists the filter types that every edgeproxy binary has.
package builtin

import (
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/apiserveraddress"
	"edgeproxy.io/edgeproxy/pkg/filter/cel"
	"edgeproxy.io/edgeproxy/pkg/filter/identity"
	"edgeproxy.io/edgeproxy/pkg/filter/launchpriority"
	"edgeproxy.io/edgeproxy/pkg/filter/sidecar"
	"edgeproxy.io/edgeproxy/pkg/filter/strip"
	"edgeproxy.io/edgeproxy/pkg/filter/topology"
)

// Types returns the built-in filter types.
func Types() []filter.Type {
	return []filter.Type{
		topology.Type(),
		launchpriority.Type(),
		sidecar.Type(),
		identity.Type(),
		apiserveraddress.Type(),
		strip.Type(),
		cel.Type(),
	}
}
