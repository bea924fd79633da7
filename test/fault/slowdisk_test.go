package fault

import (
	"context"
	"errors"
	"time"

	"edgeproxy.io/edgeproxy/test/fault/check"
	"edgeproxy.io/edgeproxy/test/rig"
)

// slowDisk ends with a kill once the agent has found its disk prompt again, which excuses nothing.
func (in *injection) slowDisk(ctx context.Context) (string, error) {
	defer in.take(&in.edge.processTurn)()
	disk, err := in.restartOnDisk(ctx)
	if err != nil {
		return in.edge.Node, err
	}
	began := in.now()
	in.slowDown(ctx, disk)
	disk.Restore()
	err = in.edge.Await(ctx, func() error {
		slow, err := in.edge.Metric(ctx, "edgeproxy_agent_store_slow")
		if slow != 0 {
			return errors.New("its disk still counts as slow")
		}
		return err
	})
	if err == nil {
		_, err = in.crashAgentAfterChange(ctx)
	}
	in.from = began
	return in.edge.Node, err
}

func (in *injection) killAgentOnSlowDisk(ctx context.Context) (string, error) {
	defer in.take(&in.edge.processTurn)()
	disk, err := in.restartOnDisk(ctx)
	if err != nil {
		return in.edge.Node, err
	}
	began := in.now()
	in.slowDown(ctx, disk)
	_, err = in.crashAgentAfterChange(ctx)
	kill := check.SlowKill{Span: check.Span{From: began, To: in.from + in.hold}, Agent: in.edge.Node} // it was down for that long
	in.with(func(h *check.History) { h.SlowKills = append(h.SlowKills, kill) })
	in.from = began
	return in.edge.Node, err
}

// restartOnDisk gives the agent a disk that can be slowed, until it is next killed.
func (in *injection) restartOnDisk(ctx context.Context) (*rig.Disk, error) {
	disk := rig.NewDisk(in.edge.DataDir)
	in.edge.Kill()
	in.edge.Disk = disk
	err := in.edge.Restart(ctx)
	in.edge.Disk = nil
	return disk, err
}

// slowDown leaves the disk hung, so whatever is served in the end has not waited for it.
func (in *injection) slowDown(ctx context.Context, disk *rig.Disk) {
	disk.SetDelay(in.hold / 10)
	pause(ctx, in.hold)
	disk.Hang()
	pause(ctx, time.Second) // for the churn to run into it
	in.demand(ctx, in.edge.request(check.Renewal), in.edge.request(check.StoredList))
}
