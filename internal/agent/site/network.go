package site

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"syscall"
	"time"

	"edgeproxy.io/edgeproxy/internal/sleep"
	"edgeproxy.io/edgeproxy/internal/wire/roster"
)

// lookupTimeout bounds the look-up of a name in --site-listen, for which the agent's start waits.
const lookupTimeout = 3 * time.Second

// Network carries the site's connections.
type Network interface {
	Listen(ctx context.Context, address netip.AddrPort) (net.Listener, error)
	Dial(ctx context.Context, from netip.Addr, to netip.AddrPort) (net.Conn, error)
	// OnLink reports whether an address is reached without a router.
	OnLink(netip.Addr) bool
}

// TCP is the machine's Network.
type TCP struct{}

// Listen implements Network.
func (TCP) Listen(ctx context.Context, address netip.AddrPort) (net.Listener, error) {
	config := net.ListenConfig{KeepAlive: -1}
	return config.Listen(ctx, "tcp", address.String())
}

// Dial implements Network.
func (TCP) Dial(ctx context.Context, from netip.Addr, to netip.AddrPort) (net.Conn, error) {
	dialer := net.Dialer{KeepAlive: -1}
	// From the address that the peer's firewall knows, where that can lead to the peer.
	if from.Is4() == to.Addr().Is4() && from.IsLoopback() == to.Addr().IsLoopback() {
		dialer.LocalAddr = &net.TCPAddr{IP: from.AsSlice()}
	}
	return dialer.DialContext(ctx, "tcp", to.String())
}

// OnLink implements Network.
func (TCP) OnLink(address netip.Addr) bool {
	own, _ := net.InterfaceAddrs() // without them, every address counts as routed
	return slices.ContainsFunc(own, func(a net.Addr) bool {
		prefix, err := netip.ParsePrefix(a.String())
		return err == nil && prefix.Contains(address)
	})
}

// CheckListen says what is wrong with a value of --site-listen, as far as its text shows.
func CheckListen(listen string) error {
	_, _, err := splitListen(listen)
	return err
}

func splitListen(listen string) (host string, port uint16, err error) {
	host, portText, splitErr := net.SplitHostPort(listen)
	number, portErr := strconv.ParseUint(portText, 10, 16)
	if splitErr != nil || portErr != nil || host == "" || number == 0 {
		return "", 0, errors.New("give it HOST:PORT, with the node's address on the site's network and a port from 1 to 65535")
	}
	if ip, notIP := netip.ParseAddr(host); notIP == nil {
		err = roster.CheckAddress(netip.AddrPortFrom(ip.Unmap(), uint16(number)))
	}
	return host, uint16(number), err
}

func resolveListen(ctx context.Context, listen string) (netip.AddrPort, error) {
	host, port, err := splitListen(listen)
	if err != nil {
		return netip.AddrPort{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	found, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return netip.AddrPort{}, err
	}
	first := max(slices.IndexFunc(found, func(ip netip.Addr) bool { return ip.Unmap().Is4() }), 0)
	address := netip.AddrPortFrom(found[first].Unmap(), port)
	return address, roster.CheckAddress(address)
}

// openPort listens, and notes the address in self. A value that has worked before
// is no error if its name does not resolve or its address is missing now: the
// site's network may be down, and kubelet needs the agent all the more.
func (s *Site) openPort(ctx context.Context, self *storedSelf) error {
	workedBefore := self.Listen == s.Listen
	address, err := resolveListen(ctx, s.Listen)
	if err != nil && workedBefore {
		address, err = self.Address, nil
	}
	if err == nil {
		s.listener, err = s.Network.Listen(ctx, address)
	}
	if workedBefore && errors.Is(err, syscall.EADDRNOTAVAIL) {
		s.Log.Warn("the machine lacks the address of --site-listen; waiting for it", "address", address)
		s.listenErr, err = err, nil
	}
	if err != nil {
		return fmt.Errorf("--site-listen %q: %w", s.Listen, err)
	}
	self.Listen, self.Address = s.Listen, address
	return nil
}

// awaitPort returns the listener once there is one, or nil when ctx ends.
func (s *Site) awaitPort(ctx context.Context) net.Listener {
	listener := s.listener
	for listener == nil && sleep.For(ctx, time.Second) {
		var err error
		listener, err = s.Network.Listen(ctx, s.self.Address)
		s.mu.Lock()
		s.listenErr = err
		s.mu.Unlock()
	}
	return listener
}
