package podnetwork

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
)

// routeProtocol marks this program's routes, so that it removes no others. No routing daemon has the number.
const routeProtocol netlink.RouteProtocol = 201

// setRoutes makes this program's routes exactly these. It may change the map.
func setRoutes(gateways map[netip.Prefix]netip.Addr) error {
	existing, err := netlink.RouteListFiltered(netlink.FAMILY_V4, &netlink.Route{Protocol: routeProtocol}, netlink.RT_FILTER_PROTOCOL)
	if err != nil {
		return fmt.Errorf("list routes: %w", err)
	}
	for _, route := range existing {
		to, _ := netip.ParsePrefix(route.Dst.String())
		if gateway, wanted := gateways[to]; wanted && route.Gw.Equal(gateway.AsSlice()) {
			delete(gateways, to)
		} else {
			err = errors.Join(err, netlink.RouteDel(&route))
		}
	}
	for _, to := range slices.SortedFunc(maps.Keys(gateways), netip.Prefix.Compare) {
		destination := &net.IPNet{IP: to.Addr().AsSlice(), Mask: net.CIDRMask(to.Bits(), 32)}
		if addErr := netlink.RouteAdd(&netlink.Route{Dst: destination, Gw: gateways[to].AsSlice(), Protocol: routeProtocol}); addErr != nil {
			err = errors.Join(err, fmt.Errorf("route %s through %s, which must be on this node's LAN: %w", to, gateways[to], addErr))
		}
	}
	return err
}
