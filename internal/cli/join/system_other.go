//go:build !linux

package join

import (
	"errors"
	"net/netip"
	"os"
)

var errNotLinux = errors.New("only a Linux machine can be a node")

func defaultAddress() (netip.Addr, bool, error) { return netip.Addr{}, false, errNotLinux }

func removeAddress(netip.Addr) error { return errNotLinux }

func lock(*os.File) error { return errNotLinux }

func inheritOwner(string) error { return errNotLinux }
