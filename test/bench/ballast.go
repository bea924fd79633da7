package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

// ballastSize is the size of each unused Secret, as JSON.
const ballastSize = 45_000

// createBallast creates the unused Secrets. In every second one, half of the size
// is the copy that kubectl apply keeps in an annotation.
func (s *site) createBallast(ctx context.Context) error {
	return s.each(ctx, "creating unused Secrets", s.ballast, writers, func(ctx context.Context, i int) error {
		applied := i%2 == 1
		data := make([]byte, ballastSize*3/4) // JSON has it in base64
		if applied {
			data = data[:len(data)/2]
		}
		_, _ = rand.Read(data) // it never fails
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("ballast-%05d", i)}, Data: map[string][]byte{"release": data}}
		if applied {
			manifest, err := json.Marshal(secret)
			if err != nil {
				return err
			}
			secret.Annotations = map[string]string{corev1.LastAppliedConfigAnnotation: string(manifest)}
		}
		_, err := s.client.CoreV1().Secrets(namespace).Create(ctx, secret, metav1.CreateOptions{})
		return err
	})
}

// linkedProxy is a proxy that reaches the API server over a link of its own.
type linkedProxy struct {
	*rig.Proxy
	uplink *rig.Link
}

func (s *site) startLinkedProxy(ctx context.Context) (p linkedProxy, err error) {
	if p.uplink, err = rig.StartLink(s.cluster.Addr); err != nil {
		return p, err
	}
	clients, err := s.cluster.Through(p.uplink.Addr)
	if err == nil {
		p.Proxy, err = s.startProxy(ctx, proxySetup{kubeconfig: clients.Kubeconfig})
	}
	if err != nil {
		p.uplink.Close()
	}
	return p, err
}

func (p linkedProxy) close() {
	p.Kill()
	p.uplink.Close()
}

func smallSecretWatch(int) []watch {
	return []watch{{resource: secrets, namespace: namespace, name: appName(0)}}
}

// measureBallast has a node watch one small Secret among many that nobody uses.
// Then a second node moves to its replica, and that loses its API server connection.
func (s *site) measureBallast(ctx context.Context) error {
	if !s.runs("ballast") {
		return nil
	}
	const resident, mover = 0, 1
	if err := s.createBallast(ctx); err != nil {
		return err
	}
	if err := s.createApps(ctx, 1); err != nil {
		return err
	}
	if err := s.createPods(ctx, 2, func(i int) placement { return placement{serial: i, node: i, account: "default"} }); err != nil {
		return err
	}
	proxy, err := s.startLinkedProxy(ctx)
	if err != nil {
		return err
	}
	defer proxy.close()
	f := s.newEdgeFleet(ctx, proxy.Proxy, 2)
	defer f.close()
	if err := s.measureGrowth(ctx, f, proxy, resident); err != nil {
		return err
	}

	// A replica that lists later, after any write, gives its nodes a position that
	// the first has not seen.
	if _, err := s.touch(ctx, configMaps, appName(0)); err != nil {
		return err
	}
	other, err := s.startLinkedProxy(ctx)
	if err != nil {
		return err
	}
	defer other.close()
	balancer, err := rig.StartLink(other.Addr)
	if err != nil {
		return err
	}
	defer balancer.Close()
	f.members[mover].addr = balancer.Addr
	if err := f.watchOn(ctx, mover, mover+1, smallSecretWatch); err != nil {
		return err
	}
	moved := f.members[mover].replicas[0]
	err = s.measureRecovery(ctx, f, proxy, moved, "failover", "a node's failover", func() error {
		began := time.Now()
		balancer.SetTarget(proxy.Addr)
		balancer.Drop()
		// A change before the sync would bring the replica past the node's position.
		_, err := moved.awaitSyncAfter(ctx, began)
		return err
	})
	if err != nil {
		return err
	}
	other.Kill()
	return s.measureRecovery(ctx, f, proxy, moved, "reset", "a reset of the API server's connection", func() error {
		proxy.uplink.Drop()
		return nil
	})
}

func (s *site) measureGrowth(ctx context.Context, f *edgeFleet, proxy linkedProxy, node int) error {
	if err := f.watchOn(ctx, node, node+1, pods.alone); err != nil {
		return err
	}
	before, err := readFootprint(ctx, f.proxy)
	if err != nil {
		return err
	}
	read, began := proxy.uplink.Down(), time.Now()
	var took time.Duration
	err = f.phase(ctx, "ballast", func() error {
		if err := f.watchOn(ctx, node, node+1, smallSecretWatch); err != nil {
			return err
		}
		took = time.Since(began)
		return pause(ctx, s.rest)
	})
	if err != nil {
		return err
	}
	after, err := readFootprint(ctx, f.proxy)
	if err != nil {
		return err
	}
	goal := atMost(25<<20, "25 MiB", anyNodes).when(s.ballast == 5000)
	s.state("Ballast: growth of the proxy's RSS", asMemory, max(0, after.rss-before.rss), goal)
	s.state("Ballast: growth of the proxy's live heap", asMemory, max(0, after.heap-before.heap), goal)
	s.state("Ballast: growth of the proxy's peak RSS", asMemory, after.peakRSS-before.peakRSS, target{})
	s.state("Ballast: first sync: bytes read from the API server", asBytes, float64(proxy.uplink.Down()-read), target{})
	s.state("Ballast: first sync: until the node has its Secret", asTime, took.Seconds(), target{})
	return nil
}

// measureRecovery causes a fault and then changes the small Secret. It states the time
// from the fault until a replica has the change, and what the proxy reads until it is quiet.
func (s *site) measureRecovery(ctx context.Context, f *edgeFleet, proxy linkedProxy, r *replica, phase, title string, fault func() error) error {
	if err := pause(ctx, s.rest); err != nil {
		return err
	}
	s.logf("ballast: %s", title)
	read := proxy.uplink.Down()
	var took time.Duration
	err := f.phase(ctx, "ballast-"+phase, func() error {
		began := time.Now()
		if err := fault(); err != nil {
			return err
		}
		written, err := s.touch(ctx, secrets, appName(0))
		if err != nil {
			return err
		}
		at, err := r.awaitVersion(ctx, written.GetResourceVersion())
		if err != nil {
			return err
		}
		took = at.Sub(began)
		// A list may follow the change, or still be under way.
		for seen := int64(-ballastSize); proxy.uplink.Down()-seen >= ballastSize && err == nil; {
			seen = proxy.uplink.Down()
			err = pause(ctx, s.rest)
		}
		return err
	})
	if err != nil {
		return err
	}
	bytes := float64(proxy.uplink.Down() - read)
	if err := awaitVerified(ctx, f, secrets); err != nil {
		return err
	}
	full := s.ballast == 5000
	noBodies := atMost(float64(s.ballast*ballastSize)/100, "1% of the Secrets", anyNodes)
	s.state("Ballast: "+title+": bytes read from the API server", asBytes, bytes, noBodies.when(full))
	s.state("Ballast: "+title+": until a change flows", asTime, took.Seconds(), atMost(2, "2 s", anyNodes).when(full))
	return nil
}
