package agent

import (
	"context"
	"fmt"
	"net"
	"net/netip"
)

// ports are the agent's listeners.
type ports struct {
	api   []net.Listener
	admin net.Listener
	// url reaches the first of api from this node.
	url string
}

func (p *ports) close() {
	for _, l := range append(p.api, p.admin) {
		if l != nil {
			_ = l.Close()
		}
	}
}

// listen opens the ports. The result must be closed also after an error.
func (a *agent) listen(ctx context.Context) (*ports, error) {
	p := &ports{}
	var config net.ListenConfig
	for _, address := range a.Listen {
		if parsed, err := netip.ParseAddrPort(address); err == nil && parsed.Addr().Is4() && parsed.Addr().IsLinkLocalUnicast() {
			if err := addAddress(parsed.Addr()); err != nil {
				return p, fmt.Errorf("--listen %s: adding the address to the loopback interface, which takes CAP_NET_ADMIN: %w", address, err)
			}
		}
		l, err := config.Listen(ctx, "tcp", address)
		if err != nil {
			return p, fmt.Errorf("--listen: %w", err)
		}
		p.api = append(p.api, l)
	}
	first := *p.api[0].Addr().(*net.TCPAddr)
	if first.IP.IsUnspecified() {
		first.IP = net.IPv4(127, 0, 0, 1)
	}
	p.url = "https://" + first.String()

	if a.Admin != "" {
		l, err := config.Listen(ctx, "tcp", a.Admin)
		if err != nil {
			return p, fmt.Errorf("--admin: %w", err)
		}
		p.admin = l
	}
	return p, nil
}
