// Package peers carries requests between the proxy's replicas, on their admin
// ports. A replica is whoever has the key of the serving certificate, and proves
// it by mutual TLS. hmac.go serves releases that have no TLS there.
package peers

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	wire "edgeproxy.io/edgeproxy/internal/wire/adminapi"
)

// Timeout bounds the look-up of a peer's name, and then its response to GetAll.
const Timeout = 5 * time.Second

// Group is the replicas, as one of them reaches the others.
type Group struct {
	peers       []string
	certificate func() *tls.Certificate
	client      *http.Client
	lookup      func(ctx context.Context, host string) ([]string, error)
	timeout     time.Duration
}

// NewGroup takes the replicas' admin ports as HOST:PORT, and the current serving
// certificate with its Leaf.
func NewGroup(peers []string, certificate func() *tls.Certificate) *Group {
	g := &Group{peers: peers, certificate: certificate, lookup: net.DefaultResolver.LookupHost, timeout: Timeout}
	// Peers are never behind HTTP_PROXY, and are asked too seldom to keep connections.
	g.client = &http.Client{Transport: &http.Transport{TLSClientConfig: g.tlsConfig(), DisableKeepAlives: true}, CheckRedirect: wire.RefuseRedirect}
	return g
}

// Get asks the replica at address, and decodes its JSON into response.
func (g *Group) Get(ctx context.Context, address, path string, query url.Values, timeout time.Duration, response any) error {
	target := url.URL{Scheme: "https", Host: address, Path: path, RawQuery: query.Encode()}
	body, _, err := wire.Get(ctx, g.client, &target, "", timeout)
	if errors.Is(err, http.ErrSchemeMismatch) {
		body, err = g.getSigned(ctx, target, timeout)
	}
	if err != nil {
		return err
	}
	return json.Unmarshal(body, response)
}

// GetAll asks every address of every peer once, in parallel. It returns the
// responses by address.
func GetAll[T any](ctx context.Context, g *Group, path string, query url.Values) (responses map[string]T, unanswered []wire.UnansweredPeer) {
	responses = map[string]T{}
	var mu sync.Mutex
	record := func(peer, address string, response T, err error) {
		mu.Lock()
		defer mu.Unlock()
		if err != nil {
			unanswered = append(unanswered, wire.UnansweredPeer{Peer: peer, Address: address, Error: err.Error()})
			return
		}
		responses[address] = response
	}
	var requests sync.WaitGroup
	var asked sync.Map
	for _, peer := range g.peers {
		requests.Go(func() {
			addresses, err := g.resolve(ctx, peer)
			if err != nil {
				record(peer, "", *new(T), err)
			}
			for _, address := range addresses {
				_, duplicate := asked.LoadOrStore(address, true)
				if duplicate {
					continue
				}
				requests.Go(func() {
					var response T
					err := g.Get(ctx, address, path, query, g.timeout, &response)
					record(peer, address, response, err)
				})
			}
		})
	}
	requests.Wait()
	slices.SortFunc(unanswered, func(a, b wire.UnansweredPeer) int {
		return cmp.Or(cmp.Compare(a.Peer, b.Peer), cmp.Compare(a.Address, b.Address))
	})
	return responses, unanswered
}

func (g *Group) resolve(ctx context.Context, peer string) ([]string, error) {
	host, port, err := net.SplitHostPort(peer)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, g.timeout)
	defer cancel()
	addresses, err := g.lookup(ctx, host)
	for i, ip := range addresses {
		addresses[i] = net.JoinHostPort(ip, port)
	}
	return addresses, err
}

// Answer returns the body that encode makes for a request, if that came from a
// replica. It may add to the response's header.
func (g *Group) Answer(header http.Header, r *http.Request, encode func(*http.Request) ([]byte, error)) ([]byte, error) {
	if !overTLS(r) {
		return g.answerSigned(header, r, encode)
	}
	return encode(r)
}
