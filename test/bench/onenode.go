package main

import (
	"context"
	"errors"
	"fmt"

	"edgeproxy.io/edgeproxy/test/rig"
)

// measureReconnect counts the bytes of a reconnect with nothing changed, for a
// node that has one watch of Services and one of slices.
func (s *site) measureReconnect(ctx context.Context, proxy *rig.Proxy, count int) error {
	if err := s.bindNodeProxier(ctx); err != nil {
		return err
	}
	f := s.newEdgeFleet(ctx, proxy, 1)
	defer f.close()
	if err := f.watch(ctx, func(int) []watch { return []watch{{resource: services}, {resource: endpointSlices}} }); err != nil {
		return err
	}
	before, err := f.settled(ctx)
	if err != nil {
		return err
	}
	if _, err := f.resync(ctx, f.drop); err != nil {
		return err
	}
	after, err := f.settled(ctx)
	if err != nil {
		return err
	}
	upgraded := f.upgraded.Load()
	if upgraded <= before {
		return errors.New("the end of the handshakes was not seen")
	}
	if err := awaitVerified(ctx, f, services, endpointSlices); err != nil {
		return err
	}
	title := fmt.Sprintf("Reconnect with %d Services and their slices", count)
	s.state(title+": bytes after the handshakes", asBytes, float64(after-upgraded), atMost(1024, "1 KiB", anyNodes))
	s.state(title+": bytes of the handshakes", asBytes, float64(upgraded-before), target{})
	return nil
}

// measureWatchers compares the bytes of three watchers of Services with kubelet's alone.
func (s *site) measureWatchers(ctx context.Context, proxy *rig.Proxy, count int) error {
	oneSync, oneUpdate, err := s.watcherBytes(ctx, proxy, serviceWatches(0)[:1])
	if err != nil {
		return err
	}
	allSync, allUpdate, err := s.watcherBytes(ctx, proxy, serviceWatches(0))
	if err != nil {
		return err
	}
	title, goal := fmt.Sprintf("Many Services, %d: bytes of ", count), atMost(1.3, "1.3×", anyNodes).when(count >= 1000)
	s.state(title+"one Service watcher's first sync", asBytes, oneSync, target{})
	s.state(title+"three Service watchers' first sync, over one's", asFactor, allSync/oneSync, goal)
	s.state(title+"one Service watcher's update", asBytes, oneUpdate, target{})
	s.state(title+"three Service watchers' update, over one's", asFactor, allUpdate/oneUpdate, goal)
	return nil
}

// watcherBytes returns the bytes of a node's first sync after the handshakes, and of an update.
func (s *site) watcherBytes(ctx context.Context, proxy *rig.Proxy, watches []watch) (firstSync, update float64, err error) {
	f := s.newEdgeFleet(ctx, proxy, 1)
	defer f.close()
	if err := f.watch(ctx, func(int) []watch { return watches }); err != nil {
		return 0, 0, err
	}
	synced, err := f.settled(ctx)
	if err != nil {
		return 0, 0, err
	}
	// Each Service is changed once beforehand, so that both runs alter an annotation and neither adds one.
	const changed = 5
	updates, before := min(s.updates, 20), int64(0)
	for i := -changed; i < updates; i++ {
		if i == 0 {
			if before, err = f.settled(ctx); err != nil {
				return 0, 0, err
			}
		}
		written, err := s.touch(ctx, services, serviceName((i+changed)%min(changed, s.services[0])))
		if err != nil {
			return 0, 0, err
		}
		for _, replica := range f.members[0].replicas {
			if _, err := replica.awaitVersion(ctx, written.GetResourceVersion()); err != nil {
				return 0, 0, err
			}
		}
	}
	after, err := f.settled(ctx)
	if err != nil {
		return 0, 0, err
	}
	return float64(synced - f.upgraded.Load()), float64(after-before) / float64(updates), f.verify(ctx, services)
}
