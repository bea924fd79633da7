package adminapi

import (
	"cmp"
	"context"
	"crypto/hmac"
	"encoding/json"
	"errors"
	"maps"
	"net"
	"net/url"
	"slices"
	"sync"
	"time"

	wire "edgeproxy.io/edgeproxy/internal/wire/adminapi"
)

// peerTimeout bounds the look-up of a peer's name, and then its report.
const peerTimeout = 5 * time.Second

// report is what one replica knows of the nodes.
type report struct {
	Instance string      `json:"instance"`
	Replica  string      `json:"replica"`
	Nodes    []wire.Node `json:"nodes"`

	address string // at which it answered
}

// report describes one node or, if only is empty, all.
func (h *handler) report(only string) report {
	r := report{Instance: h.instance, Replica: h.Replica}
	statements, _ := h.Statements()
	for _, s := range statements {
		if only == "" || s.Node == only {
			r.Nodes = append(r.Nodes, wire.Node{
				Name: s.Node, Connected: s.Connected, Since: s.Since.UTC(), Group: s.Group, Subscriptions: s.Subscriptions, Totals: s.Totals,
				Backlog: s.Backlog, LagSeconds: s.Lag.Seconds(), RoundTripSeconds: s.RoundTrip.Seconds(), ResourceBytes: s.ResourceBytes,
			})
		}
	}
	return r
}

// survey returns one report from each replica that answers, this one's first,
// under names that differ.
func (h *handler) survey(ctx context.Context, only string) (reports []report, unanswered []wire.Silence) {
	reports = []report{h.report(only)}
	var mu sync.Mutex
	note := func(peer string, r report, err error) {
		mu.Lock()
		defer mu.Unlock()
		if err != nil {
			unanswered = append(unanswered, wire.Silence{Peer: peer, Address: r.address, Error: err.Error()})
		} else if !slices.ContainsFunc(reports, func(other report) bool { return other.Instance == r.Instance }) {
			reports = append(reports, r)
		}
	}
	var asking sync.WaitGroup
	var asked sync.Map
	for _, peer := range h.Peers {
		asking.Go(func() {
			addresses, err := h.resolve(ctx, peer)
			if err != nil {
				note(peer, report{}, err)
			}
			for _, address := range addresses {
				if _, again := asked.LoadOrStore(address, true); again {
					continue
				}
				asking.Go(func() {
					r := report{address: address}
					err := h.ask(ctx, address, wire.PeerNodesPath, url.Values{"from": {h.instance}, "node": {only}}, h.patience, &r)
					note(peer, r, err)
				})
			}
		})
	}
	asking.Wait()

	named := map[string]int{}
	for _, r := range reports {
		named[r.Replica]++
	}
	for i, r := range reports {
		if named[r.Replica] > 1 {
			reports[i].Replica += "/" + r.Instance[:min(len(r.Instance), 8)]
		}
	}
	slices.SortFunc(unanswered, func(a, b wire.Silence) int {
		return cmp.Or(cmp.Compare(a.Peer, b.Peer), cmp.Compare(a.Address, b.Address))
	})
	return reports, unanswered
}

func (h *handler) resolve(ctx context.Context, peer string) ([]string, error) {
	host, port, err := net.SplitHostPort(peer)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, h.patience)
	defer cancel()
	hosts, err := h.lookup(ctx, host)
	addresses := make([]string, len(hosts))
	for i, host := range hosts {
		addresses[i] = net.JoinHostPort(host, port)
	}
	return addresses, err
}

// ask sends a peer a signature, and no other credential.
func (h *handler) ask(ctx context.Context, address, path string, query url.Values, timeout time.Duration, answer any) error {
	key, err := derivePeerKey(h.Key())
	if err != nil {
		return err
	}
	target := &url.URL{Scheme: "http", Host: address, Path: path, RawQuery: query.Encode()}
	authorization := key.signRequest(target.RequestURI(), time.Now())
	body, header, err := wire.Get(ctx, h.client, target, authorization, timeout)
	if err != nil {
		return err
	}
	if !hmac.Equal([]byte(header.Get(answerHeader)), []byte(key.signAnswer(authorization, body))) {
		return errors.New("what listens there did not sign its answer with the replicas' key")
	}
	return json.Unmarshal(body, answer)
}

// merge gives each node one entry, in order of name.
func merge(reports []report) *wire.NodeList {
	list := &wire.NodeList{Items: []wire.Node{}}
	nodes := map[string]wire.Node{}
	for _, r := range reports {
		list.Replicas = append(list.Replicas, r.Replica)
		for _, n := range r.Nodes {
			n.Replica = r.Replica
			other, seen := nodes[n.Name]
			if seen && !supersedes(n, other) {
				n, other = other, n
			}
			n.Add(other.Totals)
			sums := map[string]int64{}
			maps.Copy(sums, n.ResourceBytes)
			for resource, bytes := range other.ResourceBytes {
				sums[resource] += bytes
			}
			n.ResourceBytes = sums
			nodes[n.Name] = n
		}
	}
	slices.Sort(list.Replicas)
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		list.Items = append(list.Items, nodes[name])
	}
	return list
}

// supersedes reports whether n is the better account of a node's state. Two
// replicas can both take it for connected, until the older connection times out.
func supersedes(n, other wire.Node) bool {
	if n.Connected != other.Connected {
		return n.Connected
	}
	return n.Since.After(other.Since)
}
