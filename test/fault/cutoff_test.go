package fault

import (
	"context"
	"slices"

	"edgeproxy.io/edgeproxy/test/fault/check"
)

// cutOffReplica takes the API server from a replica that has at least one node
// with two links. That replica can forward nothing, so a lease that is renewed
// meanwhile has gone through the other.
func (in *injection) cutOffReplica(ctx context.Context) (string, error) {
	defer in.take(&in.cutOffTurn)()
	defer in.take(&in.replica.turn)()
	defer in.take(&in.edge.linkTurn)()
	if !in.bringToReplica(ctx) {
		return "", errMissed
	}
	in.from = in.now()
	uplink := in.replica.uplink
	if in.variant {
		uplink.Cut()
	} else {
		uplink.Refuse()
		uplink.HalfOpen()
	}
	var owed []check.Request
	for _, e := range in.edges {
		owed = append(owed, e.request(check.Renewal))
	}
	in.demand(ctx, owed...)
	uplink.Restore()
	return "of " + in.replica.witness.Node + ", with " + in.edge.Node, in.replica.AwaitReady(ctx)
}

// bringToReplica reports whether the node has come to renew its lease through the replica.
func (in *injection) bringToReplica(ctx context.Context) bool {
	other := in.edge.links[1-slices.Index(in.replicas, in.replica)]
	other.Cut()
	defer other.Restore()
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, served := in.awaitServed(ctx, in.edge.request(check.Renewal))
	return served
}
