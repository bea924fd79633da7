package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"edgeproxy.io/edgeproxy/test/rig"
)

// cpuTime returns a process's user and system time. It reads the clock that
// clock_getcpuclockid(3) names on Linux, which counts in nanoseconds.
func cpuTime(p *rig.Process) (time.Duration, error) {
	pid := p.PID()
	if pid == 0 {
		return 0, fmt.Errorf("%s has ended; the end of its log:\n%s", p.Name, p.Tail(30))
	}
	const schedulerClock = 2
	var t unix.Timespec
	if err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &t); err != nil {
		return 0, fmt.Errorf("read the CPU time of %s, which needs Linux: %w", p.Name, err)
	}
	return time.Duration(t.Nano()), nil
}

// cpuDuring returns the seconds of CPU that a process uses while run does.
func cpuDuring(p *rig.Process, run func() error) (float64, error) {
	before, err := cpuTime(p)
	if err != nil {
		return 0, err
	}
	if err := run(); err != nil {
		return 0, err
	}
	after, err := cpuTime(p)
	return (after - before).Seconds(), err
}

// cpuUntilQuiet is cpuDuring with the work that run leaves behind. That is over
// when the process has used less than a twentieth of a core for a moment.
func cpuUntilQuiet(ctx context.Context, p *rig.Process, run func() error) (float64, error) {
	const moment = 200 * time.Millisecond
	total, err := cpuDuring(p, run)
	for began := time.Now(); err == nil; {
		var more float64
		more, err = cpuDuring(p, func() error { return pause(ctx, moment) })
		total += more
		if more < moment.Seconds()/20 {
			break
		}
		if time.Since(began) > patience {
			return 0, fmt.Errorf("%s is still busy after %s", p.Name, patience)
		}
	}
	return total, err
}

// memory is resident memory, in bytes. The anonymous part leaves out mapped files,
// such as the program, whose pages the kernel can drop and read again.
type memory struct{ rss, peakRSS, anonymous float64 }

func readMemory(p *rig.Process) (memory, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	if err != nil {
		return memory{}, fmt.Errorf("read the memory of %s: %w", p.Name, err)
	}
	read := func(key string) float64 {
		size, parseErr := procSize(status, key)
		err = errors.Join(err, parseErr)
		return size
	}
	m := memory{read("VmRSS"), read("VmHWM"), read("RssAnon")}
	return m, err
}

// peakAnonymous returns the most anonymous memory that a process has until ctx
// ends. It takes samples, since Linux records a peak only for the whole RSS.
func peakAnonymous(ctx context.Context, p *rig.Process) (peak float64, _ error) {
	const interval = 5 * time.Millisecond
	for {
		used, err := readMemory(p)
		if err != nil {
			return 0, err
		}
		peak = max(peak, used.anonymous)
		select {
		case <-ctx.Done():
			return peak, nil
		case <-time.After(interval):
		}
	}
}

// procValue finds a line of the form "key: value".
func procValue(text []byte, key string) string {
	for line := range strings.Lines(string(text)) {
		if name, value, _ := strings.Cut(line, ":"); strings.TrimSpace(name) == key {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

func procSize(text []byte, key string) (float64, error) {
	size, err := strconv.ParseFloat(strings.TrimSuffix(procValue(text, key), " kB"), 64)
	return size * 1024, err
}

// liveHeap collects garbage twice, since pools survive once, and returns the heap.
func liveHeap(ctx context.Context, admin rig.Admin) (float64, error) {
	for range 2 {
		if _, err := admin.Get(ctx, "/debug/pprof/heap?gc=1"); err != nil {
			return 0, err
		}
	}
	// The Go collector's figure would include the garbage of the scrape itself,
	// which is large with a series for each node.
	text, err := admin.Get(ctx, "/debug/pprof/heap?gc=1&debug=1")
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(text, "\n# HeapAlloc = ")
	value, _, _ := strings.Cut(rest, "\n")
	heap, err := strconv.ParseFloat(value, 64)
	if err != nil {
		return 0, fmt.Errorf("find HeapAlloc in the heap profile: %w", err)
	}
	return heap, nil
}

// footprint is a proxy's memory.
type footprint struct {
	memory
	heap float64
}

// readFootprint reads the resident memory first, as reading the heap collects garbage.
func readFootprint(ctx context.Context, proxy *rig.Proxy) (f footprint, err error) {
	if f.memory, err = readMemory(proxy.Process); err != nil {
		return f, err
	}
	f.heap, err = liveHeap(ctx, proxy.Admin)
	return f, err
}

func machineMemory() (float64, error) {
	info, err := os.ReadFile("/proc/meminfo")
	if err != nil {
		return 0, err
	}
	return procSize(info, "MemTotal")
}

// hardware describes the machine, as far as it tells.
func hardware() string {
	parts := []string{fmt.Sprintf("%d cores", runtime.NumCPU())}
	cpus, _ := os.ReadFile("/proc/cpuinfo")
	if model := procValue(cpus, "model name"); model != "" {
		parts[0] += " of " + model
	}
	if total, err := machineMemory(); err == nil {
		parts = append(parts, asMemory(total))
	}
	return strings.Join(append(parts, runtime.GOOS+"/"+runtime.GOARCH, runtime.Version()), ", ")
}
