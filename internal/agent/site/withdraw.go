package site

import (
	"context"
	"errors"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
	"edgeproxy.io/edgeproxy/internal/wire/roster"
)

// Withdraw is for an agent that has a Bucket, and no longer takes part. It has the
// proxy take the node out of its site, whose other nodes would otherwise take it
// for dead, and then erases its key. connected has a value after each new link.
func Withdraw(ctx context.Context, link Link, connected <-chan struct{}, w disk.Writer) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-connected:
		}
		// If this fails while the link lasts, the proxy withdraws the node by itself.
		response, err := post(ctx, link, roster.Request{Withdraw: true})
		if err == nil && response.Error == "" || errors.Is(err, errOldProxy) {
			w.Write(disk.Drop(Bucket), disk.Erase())
			return
		}
	}
}
