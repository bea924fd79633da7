package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"edgeproxy.io/edgeproxy/test/rig"
)

// profile runs a phase. With -profile it saves a CPU profile of that time as
// N-NAME.cpu.pprof, and the heap at its end as N-NAME.heap.pprof.
func (s *site) profile(ctx context.Context, admin rig.Admin, name string, run func() error) error {
	if s.profileDir == "" {
		return run()
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", admin.AdminAddr)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	// A phase's length is not known beforehand. The server ends a profile early
	// when the client closes its side, and still sends it.
	if _, err := io.WriteString(conn, "GET /debug/pprof/profile?seconds=86400 HTTP/1.0\r\n\r\n"); err != nil {
		return err
	}
	if err := pause(ctx, 100*time.Millisecond); err != nil {
		return err
	}
	if err := run(); err != nil {
		return err
	}
	cpu, err := finishProfile(conn.(*net.TCPConn))
	if err != nil {
		return fmt.Errorf("the CPU profile of %s: %w", name, err)
	}
	heap, err := admin.Get(ctx, "/debug/pprof/heap?gc=1")
	if err != nil {
		return err
	}
	prefix := filepath.Join(s.profileDir, fmt.Sprintf("%d-%s", len(s.nodes), name))
	if err := os.WriteFile(prefix+".cpu.pprof", cpu, 0o644); err != nil {
		return err
	}
	return os.WriteFile(prefix+".heap.pprof", []byte(heap), 0o644)
}

func finishProfile(conn *net.TCPConn) ([]byte, error) {
	if err := conn.SetDeadline(time.Now().Add(rig.Patience)); err != nil {
		return nil, err
	}
	if err := conn.CloseWrite(); err != nil {
		return nil, err
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	data, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, data)
	}
	return data, err
}
