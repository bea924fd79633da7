//go:build !linux

package agent

import "net/netip"

// addAddress leaves the address to the operator. Listening fails if it is missing.
func addAddress(netip.Addr) error { return nil }
