package join

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path"
	"slices"

	"edgeproxy.io/edgeproxy/internal/kube/joined"
)

func podsAddress() netip.Addr { return netip.MustParseAddrPort(joined.PodsAddress).Addr() }

// Leave stops the node and its pods, and removes what Join made and the agent's data.
// It needs no link, and can be run again after a failure.
func Leave(ctx context.Context, target Target) error {
	p := printer{out: target.Out, warnings: target.Warnings}
	t, err := openTree(target.Root)
	if err != nil {
		return err
	}
	defer t.close()
	last, err := readRecord(t)
	if err != nil {
		return err
	}
	if last == nil {
		p.say("This machine was not set up by 'edgeproxy join', so there is nothing to undo.")
		return nil
	}
	// The record and its folders go last, so that it is there until all else has gone.
	var first, final []string
	for _, name := range slices.Backward(last.Created) {
		if name == recordFile || name == path.Dir(recordFile) || name == "/etc" {
			final = append(final, name)
		} else {
			first = append(first, name)
		}
	}
	paths := slices.DeleteFunc(slices.Concat([]string{joined.NetworkConfig}, first, final), func(name string) bool { return !t.exists(name) })
	if target.DryRun {
		p.say("Would empty %s", t.at(dataDir))
		for _, name := range paths {
			p.say("Would remove %s", t.at(name))
		}
		p.say("This was a dry run: nothing was stopped or removed. A folder that holds other files would stay.")
		return nil
	}
	if t.live() {
		if err := stop(ctx, p, t, last.Runtime); err != nil {
			return err
		}
	}
	if err := t.emptyDataDir(); err != nil {
		return err
	}
	for _, name := range paths {
		if err := t.remove(name); err != nil {
			return fmt.Errorf("%w; mend that, and run leave again", err)
		}
	}
	p.say("Node %s has left. On the cluster's side: kubectl delete node %[1]s", last.NodeName)
	if !t.live() {
		return nil
	}
	p.say("Reboot to clear the pods' firewall rules, routes and mounts.")
	return errors.Join(removeAddress(podsAddress()), systemctl(ctx, "daemon-reload"))
}

// stop ends kubelet, then the pods, whose network plugin may need the agent, and then the agent.
func stop(ctx context.Context, p printer, t *tree, pods runtime) error {
	// A unit whose files an interrupted run left out, or removed, cannot be stopped.
	if t.exists(dropInFile) {
		if err := systemctl(ctx, "stop", kubeletUnit); err != nil {
			return err
		}
	}
	if count, err := pods.removePods(ctx); err != nil {
		p.warn("some pods may run until the machine reboots: %v", err)
	} else {
		p.say("Removed %d pods.", count)
	}
	if !t.exists(agentUnitFile) {
		return nil
	}
	return systemctl(ctx, "stop", agentUnit)
}
