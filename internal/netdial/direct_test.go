package netdial

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

type namedConn struct {
	net.Conn
	name string
}

func TestFirstToAnswer(t *testing.T) {
	for _, c := range []struct {
		addresses []string
		want      string // the address that answers, or the error
		after     time.Duration
	}{
		{[]string{"good", "refused"}, "good", 0},
		{[]string{"refused", "refused", "good"}, "good", 0},
		{append(slices.Repeat([]string{"silent"}, 30), "good"), "good", 25 * nextAddressAfter}, // each time-out starts one early
		{[]string{"slow", "silent"}, "slow", 4 * time.Second},
		{[]string{"slow", "good"}, "good", 4 * time.Second}, // slow does not heed its context
		{[]string{"silent", "refused"}, "silent failed", connectTimeout},
	} {
		synctest.Test(t, func(t *testing.T) {
			farEnds := make(chan namedConn, len(c.addresses))
			dial := func(ctx context.Context, _, address string) (net.Conn, error) {
				switch address {
				case "silent":
					ctx, cancel := context.WithTimeout(ctx, connectTimeout)
					defer cancel()
					<-ctx.Done()
					fallthrough
				case "refused":
					return nil, errors.New(address + " failed")
				case "slow":
					time.Sleep(4 * time.Second)
				}
				near, far := net.Pipe()
				farEnds <- namedConn{far, address}
				return namedConn{near, address}, nil
			}
			began := time.Now()
			var got string
			if conn, err := firstToAnswer(t.Context(), dial, "tcp", c.addresses); err != nil {
				got = err.Error()
			} else {
				got = conn.(namedConn).name
			}
			if took := time.Since(began); got != c.want || took > c.after {
				t.Errorf("%s: got %q after %s, want %q within %s", strings.Join(c.addresses, ","), got, took, c.want, c.after)
			}
			close(farEnds)
			for far := range farEnds {
				_ = far.SetDeadline(time.Now().Add(time.Second))
				_, err := far.Read(make([]byte, 1))
				if closed := errors.Is(err, io.EOF); closed == (far.name == got) {
					t.Errorf("%s won, and reading from %s gives %v", got, far.name, err)
				}
			}
		})
	}
}
