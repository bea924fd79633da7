package agent

import (
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
)

// addAddress gives the machine an address, unless it has it. The address stays
// when the agent stops, so that pods' packets for it never leave the node.
func addAddress(address netip.Addr) error {
	ip := net.IP(address.AsSlice())
	existing, err := netlink.AddrList(nil, netlink.FAMILY_V4)
	if err != nil || slices.ContainsFunc(existing, func(a netlink.Addr) bool { return a.IP.Equal(ip) }) {
		return err
	}
	loopback, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	return netlink.AddrReplace(loopback, &netlink.Addr{IPNet: &net.IPNet{IP: ip, Mask: net.CIDRMask(32, 32)}, Scope: int(netlink.SCOPE_HOST)})
}
