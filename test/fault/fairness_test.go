package fault

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/fault/check"
	"edgeproxy.io/edgeproxy/test/rig"
)

const (
	trialObjects = 10
	// Each update is this many new random bytes, so keeping 10,000 of them, in any
	// encoding, would take ten times check.HeapSlack.
	trialObjectSize = 2 << 10
)

// trial is a proxy with a healthy node and a troublesome one.
type trial struct {
	check.Trial
	cluster       *rig.Cluster
	proxy         *rig.Proxy
	healthy, slow *simulatedNode
	written       uint64
}

func TestOneNodeCostsBoundedMemory(t *testing.T) {
	t.Parallel()
	cluster := newReadableCluster(t)
	for i := range trialObjects {
		rig.Must(cluster.Client.CoreV1().ConfigMaps(namespace).Create(t.Context(), incompressible(trialObject(i), trialObjectSize), metav1.CreateOptions{}))(t)
	}

	t.Run("stalled during 10,000 updates", func(t *testing.T) {
		tr := newTrial(t, cluster)
		defer tr.slow.connect(t, tr.proxy.Addr)()
		tr.warmUp(t)
		tr.slow.await(t.Context(), tr.written)

		tr.slow.stall.Lock()
		resume := sync.OnceFunc(tr.slow.stall.Unlock)
		defer resume()
		stalledAt, had := tr.slow.reached.Load(), tr.slow.items.Load()
		for range 10 {
			tr.update(t, 1000)
			tr.During = append(tr.During, tr.checkpoint(t))
		}
		if reached := tr.slow.reached.Load(); reached != stalledAt {
			t.Errorf("the node went from #%d to #%d, so it was not stalled", stalledAt, reached)
		}
		resume()
		tr.finish(t)
		if sent, connects := tr.slow.items.Load()-had, tr.slow.connects.Load(); sent > 5000 || connects != 1 {
			t.Errorf("the stalled node was sent %d versions over %d connections; want it to skip most, on one", sent, connects)
		}
	})

	t.Run("1,000 reconnects", func(t *testing.T) {
		tr := newTrial(t, cluster)
		link := rig.NewLink(t, tr.proxy.Addr)
		disconnect := tr.slow.connect(t, link.Addr)
		defer func() { disconnect() }()
		tr.warmUp(t)
		for i := 1; i <= 1000; i++ {
			// A connection ends by a goodbye, by a break, or by being replaced while
			// the proxy still takes it to be alive.
			switch i % 3 {
			case 0:
				disconnect()
			case 1:
				link.Drop()
				disconnect()
			case 2:
				previous := disconnect
				disconnect = tr.slow.connect(t, link.Addr)
				previous()
				continue
			}
			disconnect = tr.slow.connect(t, link.Addr)
			if i%99 == 0 {
				tr.update(t, trialObjects)
				tr.During = append(tr.During, tr.checkpoint(t))
			}
		}
		tr.update(t, trialObjects)
		tr.finish(t)
		if connects := tr.slow.connects.Load(); connects <= 1000 {
			t.Errorf("the node connected only %d times", connects)
		}
	})
}

func trialObject(i int) string { return fmt.Sprintf("object-%d", i%trialObjects) }

func newTrial(t *testing.T, cluster *rig.Cluster) *trial {
	t.Helper()
	tr := &trial{
		cluster: cluster, healthy: newSimulatedNode(t, cluster, "healthy"), slow: newSimulatedNode(t, cluster, "slow"),
		proxy: cluster.NewProxy(t, rig.ProxyOptions{Config: "{gracePeriod: 1s, limits: {connectsPerMinute: 100000}}"}),
	}
	t.Cleanup(tr.healthy.connect(t, tr.proxy.Addr))
	tr.written = tr.healthy.reached.Load()
	return tr
}

// warmUp lets the proxy make the buffers that it keeps, and takes the baseline.
func (tr *trial) warmUp(t *testing.T) {
	t.Helper()
	tr.update(t, 100)
	tr.healthy.await(t.Context(), tr.written)
	tr.Baseline = rig.Must(measureUsage(t.Context(), tr.proxy))(t)
}

// update makes n writes. Each object has one writer, so none overtakes another.
func (tr *trial) update(t *testing.T, n int) {
	t.Helper()
	var writers errgroup.Group
	for first := range trialObjects {
		writers.Go(func() error {
			for i := first; i < n; i += trialObjects {
				object := incompressible(trialObject(i), trialObjectSize)
				object.Labels = map[string]string{counterLabel: strconv.FormatUint(tr.written+uint64(i)+1, 10)}
				if _, err := tr.cluster.Client.CoreV1().ConfigMaps(namespace).Update(t.Context(), object, metav1.UpdateOptions{}); err != nil {
					return err
				}
			}
			return nil
		})
	}
	rig.Check(t, writers.Wait())
	tr.written += uint64(n)
}

// checkpoint gives the proxy time to catch up and tidy up. If it does not, that
// is for the checker to say.
func (tr *trial) checkpoint(t *testing.T) check.Checkpoint {
	t.Helper()
	c := check.Checkpoint{Written: tr.written, Healthy: tr.healthy.await(t.Context(), tr.written), Slow: tr.slow.reached.Load()}
	if rig.Poll(t.Context(), func() error {
		c.Usage = rig.Must(measureUsage(t.Context(), tr.proxy))(t)
		if c.Heap > tr.Baseline.Heap+check.HeapSlack || c.Goroutines > tr.Baseline.Goroutines+check.GoroutineSlack {
			return fmt.Errorf("the proxy holds %+v", c.Usage)
		}
		return nil
	}) != nil || c.Healthy < c.Written {
		t.Fatal(check.Fairness(check.Trial{Baseline: tr.Baseline, During: []check.Checkpoint{c}, After: check.Checkpoint{Usage: tr.Baseline}}))
	}
	return c
}

func (tr *trial) finish(t *testing.T) {
	t.Helper()
	tr.slow.await(t.Context(), tr.written)
	tr.After = tr.checkpoint(t)
	t.Logf("baseline %+v, at the last checkpoint %+v, afterwards %+v", tr.Baseline, tr.During[len(tr.During)-1].Usage, tr.After.Usage)
	for _, violation := range check.Fairness(tr.Trial) {
		t.Error(violation.Problem)
	}
}

func measureUsage(ctx context.Context, proxy *rig.Proxy) (f check.Usage, err error) {
	var profile string
	for range 2 { // a sync.Pool outlives one collection
		if profile, err = proxy.Get(ctx, "/debug/pprof/heap?gc=1&debug=1"); err != nil {
			return f, err
		}
	}
	_, figure, _ := strings.Cut(profile, "# HeapAlloc = ")
	if _, err := fmt.Sscan(figure, &f.Heap); err != nil {
		return f, fmt.Errorf("the heap profile has no HeapAlloc: %w", err)
	}
	if profile, err = proxy.Get(ctx, "/debug/pprof/goroutine?debug=1"); err != nil {
		return f, err
	}
	_, err = fmt.Sscanf(profile, "goroutine profile: total %d", &f.Goroutines)
	return f, err
}
