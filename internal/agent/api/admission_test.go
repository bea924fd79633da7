package api

import (
	"container/list"
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"edgeproxy.io/edgeproxy/internal/agent/limits"
)

func TestACallerWaitsOnlyBehindItself(t *testing.T) {
	a := &admission{callers: map[string]*seats{}}
	var greedy *seats
	for range limits.MaxOpenRequests {
		greedy, _ = a.open("greedy")
	}
	if _, err := a.open("greedy"); greedy == nil || !apierrors.IsTooManyRequests(err) {
		t.Fatalf("the request past the limit got %v", err)
	}
	for range limits.MaxForwarded {
		if _, err := greedy.toForward(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	if greedy.forwarded.TryAcquire(1) {
		t.Error("there was a seat past the limit")
	}
	modest, err := a.open("modest")
	if err != nil || !modest.forwarded.TryAcquire(1) || !greedy.lists.TryAcquire(1) {
		t.Errorf("another caller, or a list from the store, has no seat: %v", err)
	}
	a.close(modest)
	for range limits.MaxOpenRequests {
		a.close(greedy)
	}
	if len(a.callers) > 0 {
		t.Errorf("%d callers are kept without a request", len(a.callers))
	}
}

type fakeConn struct {
	net.Conn
	closed bool
}

func (*fakeConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }

func (c *fakeConn) Close() error {
	c.closed = true
	return nil
}

func TestAFloodOfConnectionsClosesOnlyItsOwn(t *testing.T) {
	cs := &connections{byHolder: map[string]*list.List{}, counted: map[net.Conn]countedAs{}}
	var all []*fakeConn
	open := func() (*fakeConn, *http.Request) {
		conn := &fakeConn{}
		all = append(all, conn)
		return conn, httptest.NewRequestWithContext(cs.opened(context.Background(), conn), http.MethodGet, "/", nil)
	}
	kubelet, r := open()
	cs.usedByNode(r)
	modest, r := open()
	cs.usedBy(r, "modest")
	for range 2 * limits.MaxConnections {
		_, r := open()
		cs.usedBy(r, "greedy")
		open() // and one that never shows a credential
	}
	newest, _ := open()

	left := 0
	for _, conn := range all {
		if !conn.closed {
			left++
		}
		cs.changed(conn, http.StateClosed)
	}
	if kubelet.closed || modest.closed || newest.closed || left != 2+2*limits.MaxConnections {
		t.Errorf("%d are open; closed are kubelet's: %t, a modest pod's: %t, the newest: %t", left, kubelet.closed, modest.closed, newest.closed)
	}
	if len(cs.byHolder)+len(cs.counted) > 0 {
		t.Error("closed connections are still counted")
	}
}
