package rig

import (
	"context"
	"net"
)

// Host is a set of namespaces that stands for another machine with the same
// files. Package noderig makes them.
type Host interface {
	// Do calls f on a thread that is in the namespaces, where the processes that
	// f starts and the sockets that it opens then stay.
	Do(f func() error) error
}

// on calls f on host, or here if host is nil.
func on(host Host, f func() error) error {
	if host == nil {
		return f()
	}
	return host.Do(f)
}

// Dialer returns a function that connects from host, or from here if host is
// nil. Give it IP addresses: a name would be looked up here.
func Dialer(host Host) func(ctx context.Context, network, address string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (conn net.Conn, err error) {
		err = on(host, func() (err error) {
			conn, err = new(net.Dialer).DialContext(ctx, network, address)
			return err
		})
		return conn, err
	}
}
