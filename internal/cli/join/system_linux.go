package join

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// defaultAddress returns the machine's address on the interface of its best
// default route, IPv4 first, and whether that address has a limited life.
func defaultAddress() (address netip.Addr, leased bool, err error) {
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		routes, err := netlink.RouteList(nil, family)
		if err != nil {
			return netip.Addr{}, false, fmt.Errorf("list the machine's routes: %w", err)
		}
		slices.SortStableFunc(routes, func(a, b netlink.Route) int { return a.Priority - b.Priority })
		for _, route := range routes {
			if route.Dst != nil && !route.Dst.IP.IsUnspecified() {
				continue
			}
			if len(route.MultiPath) > 0 {
				route.LinkIndex = route.MultiPath[0].LinkIndex
			}
			own, _ := netlink.AddrList(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: route.LinkIndex}}, family)
			for _, a := range own {
				if ip, ok := netip.AddrFromSlice(a.IP); ok && a.IP.IsGlobalUnicast() && (route.Src == nil || route.Src.Equal(a.IP)) {
					return ip.Unmap(), a.Flags&unix.IFA_F_PERMANENT == 0, nil
				}
			}
		}
	}
	return netip.Addr{}, false, errors.New("this machine has no default route, without which pods cannot reach cluster IPs; add one")
}

// removeAddress takes an address that the agent has added off the loopback interface.
func removeAddress(address netip.Addr) error {
	loopback, err := netlink.LinkByName("lo")
	if err == nil {
		err = netlink.AddrDel(loopback, &netlink.Addr{IPNet: &net.IPNet{IP: address.AsSlice(), Mask: net.CIDRMask(32, 32)}})
	}
	if errors.Is(err, unix.EADDRNOTAVAIL) {
		return nil
	}
	return err
}

// lock keeps a second join or leave out until the folder is closed.
func lock(folder *os.File) error {
	err := unix.Flock(int(folder.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return errors.New("another join or leave is running on this machine")
	}
	return err
}

// inheritOwner gives a file its folder's owner, so that the agent can read what root puts in its data folder.
func inheritOwner(path string) error {
	folder, err := os.Stat(filepath.Dir(path))
	if err != nil || os.Geteuid() != 0 {
		return err
	}
	owner := folder.Sys().(*syscall.Stat_t)
	return os.Chown(path, int(owner.Uid), int(owner.Gid))
}
