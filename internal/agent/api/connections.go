package api

import (
	"container/list"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync"

	"edgeproxy.io/edgeproxy/internal/agent/limits"
)

// connections bounds those of each caller but the node. Until a connection has shown
// a credential it counts for its address. At the limit the one that has gone longest
// without a request is closed, since kubelet may share its address with a pod.
type connections struct {
	limits *limits.Reporter

	mu       sync.Mutex
	byHolder map[string]*list.List // of net.Conn, the latest to be used first
	counted  map[net.Conn]countedAs
}

type countedAs struct {
	holder  string
	element *list.Element
}

type connectionKey struct{}

func addressHolder(remote string) string {
	host, _, _ := net.SplitHostPort(remote) // a TCP address always has a port
	return "address " + host
}

// opened is an http.Server's ConnContext.
func (cs *connections) opened(ctx context.Context, conn net.Conn) context.Context {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.count(conn, addressHolder(conn.RemoteAddr().String()))
	return context.WithValue(ctx, connectionKey{}, conn)
}

// changed is an http.Server's ConnState.
func (cs *connections) changed(conn net.Conn, state http.ConnState) {
	if state == http.StateClosed {
		cs.mu.Lock()
		defer cs.mu.Unlock()
		cs.forget(conn)
	}
}

func connectionOf(r *http.Request) net.Conn {
	conn, _ := r.Context().Value(connectionKey{}).(net.Conn)
	return conn
}

// usedBy counts a request's connection for its caller.
func (cs *connections) usedBy(r *http.Request, caller string) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if conn := connectionOf(r); cs.forget(conn) {
		cs.count(conn, caller)
	}
}

// usedByNode takes a request's connection out of the count.
func (cs *connections) usedByNode(r *http.Request) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.forget(connectionOf(r))
}

func (cs *connections) count(conn net.Conn, holder string) {
	if cs.byHolder[holder] == nil {
		cs.byHolder[holder] = list.New()
	}
	held := cs.byHolder[holder]
	cs.counted[conn] = countedAs{holder, held.PushFront(conn)}
	if held.Len() <= limits.MaxConnections {
		return
	}
	cs.limits.Reached(limits.Connections, holder)
	oldest := held.Back().Value.(net.Conn)
	cs.forget(oldest)
	if secure, ok := oldest.(*tls.Conn); ok {
		oldest = secure.NetConn() // TLS would wait to say goodbye
	}
	_ = oldest.Close()
}

func (cs *connections) forget(conn net.Conn) (counted bool) {
	as, counted := cs.counted[conn]
	if !counted {
		return false
	}
	delete(cs.counted, conn)
	held := cs.byHolder[as.holder]
	held.Remove(as.element)
	if held.Len() == 0 {
		delete(cs.byHolder, as.holder)
	}
	return true
}
