// Package netdial opens the agent's TCP connections to the proxy, directly or through
// a gateway. Each step has a time limit of its own, so a slow one starves no other.
package netdial

import (
	"context"
	"fmt"
	"net"
	"time"
)

const (
	// lookupTimeout only backs up the resolver's own limits. By default it gives
	// each silent nameserver 5 s, for each of the search domains.
	lookupTimeout = 2 * time.Minute
	// An address that swallows packets is given up after connectTimeout. The next
	// one is tried beside it after nextAddressAfter.
	connectTimeout   = 5 * time.Second
	nextAddressAfter = 300 * time.Millisecond
)

// Func opens a connection, as net.Dialer.DialContext does.
type Func func(ctx context.Context, network, address string) (net.Conn, error)

// Direct connects to the first of a host's addresses that answers.
func Direct(ctx context.Context, network, address string) (net.Conn, error) {
	// The link has its own pings; TCP's would only add to the bill.
	dialer := &net.Dialer{Timeout: connectTimeout, KeepAlive: -1}
	host, port, err := net.SplitHostPort(address)
	if err != nil || host == "" { // there is no name to look up
		return dialer.DialContext(ctx, network, address)
	}
	addresses, err := Lookup(ctx, host, port)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	return firstToAnswer(ctx, dialer.DialContext, network, addresses)
}

// Lookup returns a host's addresses as IP:PORT, the preferred one first.
func Lookup(ctx context.Context, host, port string) ([]string, error) {
	// Without ctx's values, a trace in it does not take a nameserver for the host.
	bare, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	ips, err := net.DefaultResolver.LookupIPAddr(bare, host)
	if err != nil {
		return nil, err
	}
	if len(ips) == 0 {
		return nil, fmt.Errorf("%s has no address", host)
	}
	addresses := make([]string, len(ips))
	for i, ip := range ips {
		addresses[i] = net.JoinHostPort(ip.String(), port)
	}
	return addresses, nil
}

// firstToAnswer takes at least one address. If all fail, the error is the first one's.
func firstToAnswer(ctx context.Context, dial Func, network string, addresses []string) (winner net.Conn, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type result struct {
		index int
		conn  net.Conn
		err   error
	}
	results := make(chan result)
	next := time.NewTimer(0)
	defer next.Stop()
	for started, ended := 0, 0; ended < len(addresses); {
		select {
		case <-next.C:
			if started == len(addresses) {
				continue
			}
			index, address := started, addresses[started]
			go func() {
				conn, err := dial(ctx, network, address)
				results <- result{index, conn, err}
			}()
			started++
			next.Reset(nextAddressAfter)
		case r := <-results:
			ended++
			switch {
			case r.err != nil:
				if r.index == 0 {
					err = r.err
				}
				next.Reset(0)
			case winner != nil:
				_ = r.conn.Close()
			default:
				winner, addresses = r.conn, addresses[:started]
				cancel()
			}
		}
	}
	if winner != nil {
		return winner, nil
	}
	return nil, err
}
