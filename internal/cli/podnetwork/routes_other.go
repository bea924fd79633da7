//go:build !linux

package podnetwork

import (
	"errors"
	"net/netip"
)

func setRoutes(map[netip.Prefix]netip.Addr) error { return errors.New("the pod network needs Linux") }
