package rig

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"syscall"
)

// The range lies below the ephemeral ports, so that no outgoing connection can
// take the port of a server that is restarting.
const firstPort, lastPort = 15000, 32000

// FreeAddr returns a loopback HOST:PORT that no other rig, in this program or
// another, is given while this program runs.
func FreeAddr() (string, error) {
	for range 1000 {
		port := firstPort + rand.IntN(lastPort-firstPort)
		if reserve(port) {
			return fmt.Sprintf("127.0.0.1:%d", port), nil
		}
	}
	return "", errors.New("found no free port on 127.0.0.1")
}

// reserve claims a TCP port among rigs by holding its UDP twin until exit.
func reserve(port int) bool {
	// A child forked meanwhile would keep the probe's port until its exec.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	if _, ok := bind(syscall.SOCK_DGRAM, port); !ok {
		return false
	}
	probe, ok := bind(syscall.SOCK_STREAM, port)
	return ok && syscall.Close(probe) == nil
}

func bind(kind, port int) (fd int, ok bool) {
	fd, err := syscall.Socket(syscall.AF_INET, kind, 0)
	if err != nil {
		return 0, false
	}
	syscall.CloseOnExec(fd)
	if err := syscall.Bind(fd, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}); err != nil {
		_ = syscall.Close(fd)
		return 0, false
	}
	return fd, true
}

// fillAddrs gives each empty address a free one.
func fillAddrs(addrs ...*string) (err error) {
	for _, addr := range addrs {
		if *addr == "" {
			if *addr, err = FreeAddr(); err != nil {
				return err
			}
		}
	}
	return nil
}

// Port returns the port of a HOST:PORT.
func Port(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}
