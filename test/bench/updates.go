package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"runtime"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	warmUps = 5
	// gap lets the servers finish one update before the next is timed.
	gap = 10 * time.Millisecond
)

// workload is a series of updates to one resource.
type workload struct {
	name     string
	resource resource
	count    int
	// idleApart asks for a further series through the proxy, which gives netCPU.
	idleApart bool
	// next prepares an update, so that write does nothing but send it.
	next func() update
	// unwatched is the cost of the write itself, with nobody watching.
	unwatched cost
}

type update struct {
	needers []int
	write   func(context.Context) (metav1.Object, error)
}

// cost is what one update takes on average, in bytes and seconds.
type cost struct {
	sent, bytes float64
	// cpu is that of the process which serves the nodes. The proxy takes no part
	// in the write itself, so nothing is taken off its time.
	cpu float64
	// netCPU is the proxy's, less its idle work.
	netCPU float64
	// apiCPU is the API server's, less that of an unwatched write.
	apiCPU   float64
	p50, p99 float64
}

// calibrate finds the cost of the write itself. Nothing may be watching.
func (s *site) calibrate(ctx context.Context, w *workload) error {
	s.logf("%s: %d writes with nobody watching", w.name, w.count)
	if err := s.collectAPIServer(ctx); err != nil {
		return err
	}
	var before time.Duration
	var latencies []time.Duration
	for i := -warmUps; i < w.count; i++ {
		var err error
		if i == 0 {
			if before, err = cpuTime(s.cluster.APIServer); err != nil {
				return err
			}
		}
		u, began := w.next(), time.Now()
		if _, err = u.write(ctx); err != nil {
			return err
		}
		latencies = append(latencies, time.Since(began))
		if err = pause(ctx, gap); err != nil {
			return err
		}
	}
	after, err := cpuTime(s.cluster.APIServer)
	w.unwatched = cost{
		cpu: (after - before).Seconds() / float64(w.count),
		p50: percentile(latencies[warmUps:], 50).Seconds(), p99: percentile(latencies[warmUps:], 99).Seconds(),
	}
	return err
}

// collectAPIServer makes the API server collect its garbage, so that no series
// pays for what the set-up left. One collection can outweigh a whole series.
func (s *site) collectAPIServer(ctx context.Context) error {
	if _, err := s.cluster.Client.CoreV1().RESTClient().Get().AbsPath("/debug/pprof/heap").Param("gc", "1").DoRaw(ctx); err != nil {
		return fmt.Errorf("make the API server collect garbage: %w", err)
	}
	return nil
}

// counters only ever rise.
type counters struct {
	sent, bytes int64
	cpu, apiCPU time.Duration
}

func (s *site) readCounters(ctx context.Context, f fleet) (c counters, err error) {
	// The API server's clock is read first, as idle time is not in its baseline.
	if c.apiCPU, err = cpuTime(s.cluster.APIServer); err != nil {
		return c, err
	}
	if c.bytes, err = f.traffic().settled(ctx); err != nil {
		return c, err
	}
	c.sent = f.deliveries().total.Load()
	c.cpu, err = cpuTime(f.server())
	return c, err
}

// play makes the updates one at a time, and then verifies every node. Whatever
// else the servers do meanwhile, such as pings and garbage collection, counts.
func (s *site) play(ctx context.Context, f fleet, w *workload) (c cost, err error) {
	s.logf("%s: %d updates through %s", w.name, w.count, f.server().Name)
	if err := s.collectAPIServer(ctx); err != nil {
		return c, err
	}
	runtime.GC() // so that this process is less likely to collect while it times
	for range warmUps {
		if _, err := timeUpdate(ctx, f, w); err != nil {
			return c, fmt.Errorf("%s: %w", w.name, err)
		}
	}
	var before, after counters
	latencies := make([]time.Duration, w.count)
	err = f.phase(ctx, w.name, func() (err error) {
		if before, err = s.readCounters(ctx, f); err != nil {
			return err
		}
		for i := range latencies {
			if latencies[i], err = timeUpdate(ctx, f, w); err != nil {
				return err
			}
		}
		after, err = s.readCounters(ctx, f)
		return err
	})
	if err != nil {
		return c, fmt.Errorf("%s: %w", w.name, err)
	}
	n := float64(w.count)
	c = cost{
		sent: float64(after.sent-before.sent) / n, bytes: float64(after.bytes-before.bytes) / n,
		cpu: (after.cpu - before.cpu).Seconds() / n, apiCPU: (after.apiCPU-before.apiCPU).Seconds()/n - w.unwatched.cpu,
		p50: percentile(latencies, 50).Seconds(), p99: percentile(latencies, 99).Seconds(),
	}
	if f.server() == s.cluster.APIServer {
		c.cpu = c.apiCPU
	} else if w.idleApart {
		if c.netCPU, err = netCPU(ctx, f, w); err != nil {
			return c, fmt.Errorf("%s: %w", w.name, err)
		}
	}
	return c, f.verify(ctx, w.resource)
}

// netCPU returns the server's CPU for an update, less that of an equally long
// pause after it. Idle work comes in bursts, which fall on both alike.
func netCPU(ctx context.Context, f fleet, w *workload) (float64, error) {
	var net float64
	for range w.count {
		began := time.Now()
		busy, err := cpuDuring(f.server(), func() error {
			_, err := timeUpdate(ctx, f, w)
			return err
		})
		if err != nil {
			return 0, err
		}
		idle, err := cpuDuring(f.server(), func() error { return pause(ctx, time.Since(began)) })
		if err != nil {
			return 0, err
		}
		net += busy - idle
	}
	return net / float64(w.count), nil
}

// timeUpdate returns the time from sending a write until the last node that
// needs it has it. It waits for the others that are sent it, too.
func timeUpdate(ctx context.Context, f fleet, w *workload) (time.Duration, error) {
	u := w.next()
	f.deliveries().expect(f.audience(w.resource, u.needers))
	began := time.Now()
	written, err := u.write(ctx)
	if err != nil {
		return 0, err
	}
	last, err := f.deliveries().collect(ctx, written.GetResourceVersion(), u.needers)
	if err != nil {
		return 0, err
	}
	return last.Sub(began), pause(ctx, gap)
}

// percentile goes by nearest rank.
func percentile[T cmp.Ordered](samples []T, p int) T {
	return slices.Sorted(slices.Values(samples))[(len(samples)*p+99)/100-1]
}

// unmeasured is the cost of a run that was left out.
func unmeasured() cost {
	none := math.NaN()
	return cost{none, none, none, none, none, none, none}
}

// costTargets are a workload's targets, where it has them.
type costTargets struct{ bytes, cpu target }

func (s *site) reportCost(title string, w *workload, edge, direct cost, t costTargets) {
	s.compare(title+": nodes sent each update", asCount, edge.sent, direct.sent, target{})
	s.compare(title+": bytes per update, all nodes, both ways", asBytes, edge.bytes, direct.bytes, t.bytes)
	s.compare(title+": CPU per update", asTime, edge.cpu, direct.cpu, t.cpu)
	if w.idleApart {
		s.compare(title+": CPU per update, idle work apart", asTime, edge.netCPU, direct.cpu, target{})
	}
	s.compare(title+": API server's CPU per unwatched write", asTime, math.NaN(), w.unwatched.cpu, target{})
	s.state(title+": API server's further CPU to feed the proxy", asTime, edge.apiCPU, target{})
	s.compare(title+": latency p50", asTime, edge.p50, direct.p50, target{})
	s.compare(title+": latency p99", asTime, edge.p99, direct.p99, target{})
	s.compare(title+": latency p50 of an unwatched write", asTime, math.NaN(), w.unwatched.p50, target{})
	s.compare(title+": latency p99 of an unwatched write", asTime, math.NaN(), w.unwatched.p99, target{})
}
