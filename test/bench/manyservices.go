package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
)

const (
	// sampleSize is the number of nodes on which the CPU of single events is measured.
	// With more, pings and access rechecks would drown it.
	sampleSize = 40
	// maxNodeServices bounds nodes times Services. This process needs 1 kB for each.
	maxNodeServices = 10_000_000
)

// upkeep is the proxy's CPU, per node, for events that change no object.
type upkeep struct{ reconnect, reload, housekeeping float64 }

// measureManyServices runs all that needs many Services, at each number of them.
func (s *site) measureManyServices(ctx context.Context) error {
	users := len(s.nodes)
	if !s.runs("services") {
		users = s.sample()
	}
	if err := s.issueTokens(ctx, users, func(int, caller) *authenticationv1.BoundObjectReference { return nil }); err != nil {
		return err
	}
	var smallest upkeep
	created := 0
	for i, count := range s.services {
		if i > 0 && len(s.nodes)*count > maxNodeServices {
			s.logf("leaving out %d Services, for which the simulated nodes need too much memory", count)
			break
		}
		if i > 0 && !s.runs("services", "reconnect", "agent") {
			break
		}
		if err := s.createServices(ctx, created, count); err != nil {
			return err
		}
		created = count
		if len(s.nodes) == s.sizes[0] {
			if err := s.measureFewNodes(ctx, count); err != nil {
				return err
			}
		}
		if !s.runs("services") {
			continue
		}
		u, err := s.measureViews(ctx, count)
		if err != nil {
			return fmt.Errorf("with %d Services: %w", count, err)
		}
		if i == 0 {
			smallest = u
			continue
		}
		title, flat := fmt.Sprintf("Many Services, %d over %d: CPU for ", count, s.services[0]), atMost(2, "2×", anyNodes)
		s.state(title+"an idle reconnect", asFactor, u.reconnect/smallest.reconnect, flat)
		s.state(title+"a reload of deniedNodes", asFactor, u.reload/smallest.reload, flat)
		s.state(title+"a gracePeriod", asFactor, u.housekeeping/smallest.housekeeping, flat)
	}
	return nil
}

func (s *site) sample() int { return min(sampleSize, len(s.nodes)) }

// measureFewNodes measures what does not depend on the number of nodes.
func (s *site) measureFewNodes(ctx context.Context, count int) error {
	if s.runs("slow") && count == s.services[0] {
		if err := s.measureSlowRule(ctx); err != nil {
			return fmt.Errorf("slow rule: %w", err)
		}
	}
	if !s.runs("services", "reconnect", "agent") {
		return nil
	}
	proxy, err := s.startProxy(ctx, proxySetup{})
	if err != nil {
		return err
	}
	defer proxy.Kill()
	if s.runs("reconnect") {
		if err := s.measureReconnect(ctx, proxy, count); err != nil {
			return fmt.Errorf("reconnect: %w", err)
		}
	}
	if s.runs("agent") {
		if err := s.measureAgent(ctx, proxy, count); err != nil {
			return fmt.Errorf("agent: %w", err)
		}
	}
	if !s.runs("services") {
		return nil
	}
	return s.measureWatchers(ctx, proxy, count)
}

// collectRarely lets this process use over half of the machine's memory before it
// collects garbage. The nodes make much of that, and their heap is slow to mark.
func collectRarely() (restore func(), err error) {
	total, err := machineMemory()
	if err != nil {
		return nil, err
	}
	percent, limit := debug.SetGCPercent(400), debug.SetMemoryLimit(int64(0.55*total))
	return func() {
		debug.SetGCPercent(percent)
		debug.SetMemoryLimit(limit)
		debug.FreeOSMemory()
	}, nil
}

// syncCosts are the server's CPU and the bytes for the first sync of one node.
type syncCosts struct{ cpu, bytes float64 }

// measureViews connects one node, then the rest of its group, a sample, and all.
func (s *site) measureViews(ctx context.Context, count int) (u upkeep, err error) {
	title, phase := fmt.Sprintf("Many Services, %d: ", count), fmt.Sprintf("services-%d-", count)
	group := min(s.perGroup, s.sample())
	direct, err := s.directSync(ctx, min(group, 5))
	if err != nil {
		return u, err
	}
	if u.housekeeping, err = s.measureHousekeeping(ctx, phase+"housekeeping"); err != nil {
		return u, err
	}
	restore, err := collectRarely()
	if err != nil {
		return u, err
	}
	defer restore()
	var first, further syncCosts
	var withOne, withAll footprint
	err = s.throughProxy(ctx, 0, proxySetup{}, func(f *edgeFleet) (err error) {
		if first, err = f.syncMore(ctx, phase+"first-node", 1); err != nil {
			return err
		}
		if withOne, err = readFootprint(ctx, f.proxy); err != nil {
			return err
		}
		if further, err = f.syncMore(ctx, phase+"same-view", group); err != nil {
			return err
		}
		if err := f.grow(ctx, s.sample(), serviceAndSliceWatches); err != nil {
			return err
		}
		if u.reconnect, err = f.medianCPU(ctx, phase+"reconnect", func(int) error {
			_, err := f.resync(ctx, f.drop)
			return err
		}); err != nil {
			return err
		}
		if u.reload, err = f.medianCPU(ctx, phase+"reload", func(round int) error { return f.reload(ctx, round) }); err != nil {
			return err
		}
		if err := f.phase(ctx, phase+"all-nodes", func() error { return f.grow(ctx, len(s.nodes), serviceAndSliceWatches) }); err != nil {
			return err
		}
		if err := pause(ctx, s.rest); err != nil {
			return err
		}
		if withAll, err = readFootprint(ctx, f.proxy); err != nil {
			return err
		}
		return awaitVerified(ctx, f, services, endpointSlices)
	})
	if err != nil {
		return u, err
	}
	syncTargets := map[int]target{1000: atMost(0.0058, "5.8 ms", anyNodes), 10000: atMost(0.064, "64 ms", anyNodes)}
	s.state(title+"live heap per further node", asMemory, (withAll.heap-withOne.heap)/float64(len(s.nodes)-1), atMost(100<<10, "100 KiB", 1000))
	s.state(title+"the proxy's live heap with one node", asMemory, withOne.heap, target{})
	s.state(title+"the proxy's live heap", asMemory, withAll.heap, target{})
	s.state(title+"the proxy's RSS", asMemory, withAll.rss, atMost(1.5*(1<<30), "1.5 GiB", 10000).when(count == 1000))
	s.state(title+"the proxy's peak RSS", asMemory, withAll.peakRSS, target{})
	s.compare(title+"bytes of a first sync", asBytes, first.bytes, direct.bytes, target{})
	s.compare(title+"CPU for the first node's first sync", asTime, first.cpu, direct.cpu, target{})
	s.compare(title+"CPU for the first sync of a further node with that view", asTime, further.cpu, direct.cpu, syncTargets[count].when(group > 1))
	s.state(title+"CPU per node for an idle reconnect", asTime, u.reconnect, target{})
	s.state(title+"CPU per node for a reload of deniedNodes", asTime, u.reload, target{})
	s.state(title+"CPU per node for a gracePeriod", asTime, u.housekeeping, target{})
	return u, nil
}

func (s *site) directSync(ctx context.Context, n int) (syncCosts, error) {
	if err := s.collectAPIServer(ctx); err != nil {
		return syncCosts{}, err
	}
	f := s.newDirectFleet(ctx, n)
	defer f.close()
	cpu, err := cpuDuring(f.server(), func() error { return f.watch(ctx, serviceAndSliceWatches) })
	if err != nil {
		return syncCosts{}, err
	}
	return syncCosts{cpu / float64(n), float64(f.bytes.Load()) / float64(n)}, awaitVerified(ctx, f, services, endpointSlices)
}

// syncMore grows the fleet to total nodes, and returns the costs for each new one.
func (f *edgeFleet) syncMore(ctx context.Context, phase string, total int) (c syncCosts, err error) {
	added, before := float64(total-len(f.members)), f.bytes.Load()
	if added == 0 {
		return syncCosts{math.NaN(), math.NaN()}, nil
	}
	err = f.phase(ctx, phase, func() (err error) {
		c.cpu, err = cpuUntilQuiet(ctx, f.server(), func() error { return f.grow(ctx, total, serviceAndSliceWatches) })
		return err
	})
	return syncCosts{c.cpu / added, float64(f.bytes.Load()-before) / added}, err
}

// medianCPU repeats an event, and returns the proxy's CPU for it, per node.
func (f *edgeFleet) medianCPU(ctx context.Context, phase string, event func(round int) error) (float64, error) {
	f.logf("%s", phase)
	samples := make([]float64, f.rounds)
	err := f.phase(ctx, phase, func() (err error) {
		for i := range samples {
			if samples[i], err = cpuUntilQuiet(ctx, f.server(), func() error { return event(i) }); err != nil {
				return err
			}
		}
		return nil
	})
	return percentile(samples, 50) / float64(len(f.members)), err
}

// reload denies a node that does not exist. It follows the log, since a scrape of
// the metrics could cost more than the reload.
func (f *edgeFleet) reload(ctx context.Context, round int) error {
	reloads := func() int { return strings.Count(f.proxy.Log(), "reloaded the config") }
	before := reloads()
	config, err := f.proxyConfig(proxySetup{DeniedNodes: []string{fmt.Sprintf("stolen-%d", round)}})
	if err != nil {
		return err
	}
	if err := errors.Join(f.proxy.WriteConfig(config), f.proxy.Signal(syscall.SIGHUP)); err != nil {
		return err
	}
	return f.proxy.Await(ctx, func() error {
		if reloads() == before {
			return errors.New("the config has not been reloaded")
		}
		return nil
	})
}

// measureHousekeeping returns all of a proxy's CPU in a gracePeriod, per node. In each
// one a subscription ends, as some always do in a fleet, so there is something to collect.
func (s *site) measureHousekeeping(ctx context.Context, phase string) (cpu float64, err error) {
	period := max(s.rest/2, time.Second)
	setup := proxySetup{GracePeriod: period.String(), AccessRecheck: time.Hour.String()}
	err = s.throughProxy(ctx, 0, setup, func(f *edgeFleet) (err error) {
		if err := f.grow(ctx, s.sample(), serviceAndSliceWatches); err != nil {
			return err
		}
		cpu, err = f.medianCPU(ctx, phase, func(int) error {
			brief, subscription := f.subscribe(0, watch{resource: nodes, name: nodeName(0)})
			_, err := brief.awaitSyncAfter(ctx, time.Time{})
			subscription.Close()
			return errors.Join(err, pause(ctx, period))
		})
		if err != nil {
			return err
		}
		return awaitVerified(ctx, f, services, endpointSlices)
	})
	return cpu, err
}
