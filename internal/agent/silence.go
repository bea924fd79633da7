package agent

import (
	"context"
	"time"

	"edgeproxy.io/edgeproxy/pkg/transport"
)

const (
	// A call that hears nothing for pingDelay sends a ping, and takes the link for
	// silent after pongWait more. Both grow with the link's round trip.
	pingDelay = 250 * time.Millisecond
	pongWait  = time.Second
	// abandonedFor is how long a call goes on without its caller.
	abandonedFor = time.Minute
)

// DoUnlessSilent is Do for a caller that cannot wait the 30 s in which a silent
// link is given up. While bytes arrive, it waits as long as Do does. When none do,
// it fails, and so do later calls until one arrives.
//
// A request that is under way stays so, because the link may be merely slow.
func (l *link) DoUnlessSilent(ctx context.Context, request transport.Request) (transport.Response, error) {
	if l.silentAt.Load() == l.received.Load() {
		return transport.Response{}, transport.ErrOffline
	}
	type result struct {
		response transport.Response
		err      error
	}
	done := make(chan result, 1)
	go func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abandonedFor)
		defer cancel()
		began := time.Now()
		response, err := l.Do(ctx, request)
		if err == nil {
			l.roundTrip.Store(int64(time.Since(began)))
		}
		done <- result{response, err}
	}()

	roundTrip := time.Duration(l.roundTrip.Load())
	for pinged := false; ; {
		received, wait := l.received.Load(), max(pingDelay, 2*roundTrip)
		if pinged {
			wait = max(pongWait, 3*roundTrip)
		}
		select {
		case r := <-done:
			return r.response, r.err
		case <-ctx.Done():
			return transport.Response{}, context.Cause(ctx)
		case <-time.After(wait):
		}
		switch {
		case l.received.Load() != received:
			pinged = false
		case !pinged:
			l.Ping()
			pinged = true
		default:
			l.silentAt.Store(received)
			return transport.Response{}, transport.ErrUnknownOutcome
		}
	}
}
