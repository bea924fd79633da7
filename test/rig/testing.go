package rig

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"
)

// Patience bounds every wait. It is sized for a loaded machine under the race
// detector; a wait that succeeds never takes it.
const Patience = 2 * time.Minute

// Poll calls condition until it returns nil. When Patience or ctx runs out
// first, it returns the condition's last error.
func Poll(ctx context.Context, condition func() error) error {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		err := condition()
		if err == nil {
			return nil
		}
		if !sleep(ctx, pause) {
			return fmt.Errorf("gave up waiting (%w): %w", context.Cause(ctx), err)
		}
	}
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	if d <= 0 {
		return ctx.Err() == nil
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}

// Eventually fails the test unless condition comes to return nil.
func Eventually(t testing.TB, condition func() error) {
	t.Helper()
	Check(t, Poll(t.Context(), condition))
}

// Check fails the test if err is not nil.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Must unwraps a result in a test: value := rig.Must(call())(t).
func Must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		Check(t, err)
		return value
	}
}

// Report fails the test if the process logged a data race, and prints the end
// of its log if the test has failed.
func (p *Process) Report(t testing.TB) {
	t.Helper()
	log := p.Log()
	if at := strings.Index(log, "WARNING: DATA RACE"); at >= 0 {
		t.Errorf("%s has a data race:\n%s", p.Name, log[at:min(at+8000, len(log))])
	}
	if t.Failed() {
		t.Logf("end of the log of %s:\n%s", p.Name, p.Tail(40))
	}
}

// NewProcess starts a process that ends with the test.
func NewProcess(t testing.TB, p *Process) *Process {
	t.Helper()
	Check(t, p.Start())
	t.Cleanup(func() {
		p.Kill()
		p.Report(t)
	})
	return p
}

// NewCluster starts a cluster that ends with the test.
func NewCluster(t testing.TB, options ClusterOptions) *Cluster {
	t.Helper()
	c := Must(StartCluster(t.Context(), options))(t)
	t.Cleanup(func() {
		c.APIServer.Report(t)
		if c.ControllerManager != nil {
			c.ControllerManager.Report(t)
		}
		if c.Scheduler != nil {
			c.Scheduler.Report(t)
		}
		if err := c.Close(); err != nil {
			t.Error(err)
		}
	})
	return c
}

// NewProxy starts a proxy that ends with the test.
func (c *Cluster) NewProxy(t testing.TB, options ProxyOptions) *Proxy {
	t.Helper()
	p := Must(c.StartProxy(t.Context(), options))(t)
	t.Cleanup(func() {
		p.Kill()
		p.Report(t)
	})
	return p
}

// NewAgent starts an agent that ends with the test.
func (p *Proxy) NewAgent(t testing.TB, options AgentOptions) *Agent {
	t.Helper()
	a := Must(p.StartAgent(t.Context(), options))(t)
	t.Cleanup(func() {
		a.Kill()
		a.Report(t)
	})
	return a
}

// NewLink starts a link that ends with the test.
func NewLink(t testing.TB, target string) *Link {
	t.Helper()
	l := Must(StartLink(target))(t)
	t.Cleanup(l.Close)
	return l
}

// NewConnectProxy starts an HTTP CONNECT proxy that ends with the test.
func NewConnectProxy(t testing.TB, target string) *ConnectProxy {
	t.Helper()
	p := Must(StartConnectProxy(target))(t)
	t.Cleanup(p.Close)
	return p
}
