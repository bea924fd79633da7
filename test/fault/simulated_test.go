package fault

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/pkg/transport"
	"edgeproxy.io/edgeproxy/test/rig"
)

// simulatedNode subscribes to the namespace's ConfigMaps over a real link.
type simulatedNode struct {
	name string
	tls  *tls.Config

	// stall, while it is held, keeps the node from reading. The node still pings,
	// so the proxy cannot be rid of it by a timeout.
	stall sync.Mutex

	reached         atomic.Uint64 // the highest counter received
	items, connects atomic.Int64
	synced          chan struct{}
}

func newSimulatedNode(t *testing.T, cluster *rig.Cluster, name string) *simulatedNode {
	t.Helper()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(cluster.CA.CertPEM)
	cert := rig.Must(cluster.CA.Issue(rig.NodeSpec(name)))(t)
	return &simulatedNode{name: name, tls: &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{cert.TLS}}, synced: make(chan struct{}, 1)}
}

// connect starts with no objects, and waits for the sync.
func (n *simulatedNode) connect(t *testing.T, addr string) (disconnect func()) {
	t.Helper()
	client := rig.Must(transport.NewClient(transport.ClientOptions{
		Servers: []string{"wss://" + addr},
		TLS:     func() (*tls.Config, error) { return n.tls, nil },
		LinkChanged: func(err error) {
			if err == nil {
				n.connects.Add(1)
			}
		},
	}))(t)
	client.Subscribe(transport.SubscribeOptions{
		Query: transport.Query{Resource: schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}, Namespace: namespace}, Sink: n,
	})
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { client.Run(ctx) })
	disconnect = func() {
		cancel()
		running.Wait()
	}
	patience, stop := context.WithTimeout(ctx, rig.Patience)
	defer stop()
	select {
	case <-n.synced:
	case <-patience.Done():
		disconnect()
		t.Fatalf("%s did not sync", n.name)
	}
	return disconnect
}

func (n *simulatedNode) Update(u transport.Update) {
	n.stall.Lock()
	defer n.stall.Unlock()
	for _, item := range u.Items {
		n.items.Add(1)
		n.reached.Store(max(n.reached.Load(), gjson.GetBytes(item.JSON, "metadata.labels."+counterLabel).Uint()))
	}
	if u.Synced {
		select {
		case n.synced <- struct{}{}:
		default:
		}
	}
}

// Failed leaves it to the counters to show that something is missing.
func (n *simulatedNode) Failed(error) {}

// await returns the highest counter received, once that is counter or patience has run out.
func (n *simulatedNode) await(ctx context.Context, counter uint64) uint64 {
	_ = rig.Poll(ctx, func() error {
		if n.reached.Load() < counter {
			return fmt.Errorf("%s is behind", n.name)
		}
		return nil
	})
	return n.reached.Load()
}
