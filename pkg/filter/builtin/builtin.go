// Package builtin lists the filter types that every edgeproxy binary has.
package builtin

import (
	"edgeproxy.io/edgeproxy/pkg/filter"
)

// Types returns the built-in filter types.
func Types() []filter.Type {
	return []filter.Type{}
}
