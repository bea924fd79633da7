package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Process is a program that can be started, stopped and started again. Its
// fields may be changed while it is stopped.
type Process struct {
	Name    string   // in messages
	Path    string   // of the program
	Args    []string // without the program's name
	Env     []string // KEY=VALUE, added to the environment
	LogFile string   // takes both output streams of every run
	Host    Host     // where it runs; nil for here
	Disk    *Disk    // makes its disk slow at will; not with a Host

	mu  sync.Mutex
	run *run // the latest
}

type run struct {
	process *os.Process
	done    chan struct{}
	err     error // set before done is closed
}

// environment drops what would lead a child to a cluster or an HTTP proxy that
// is not the rig's.
func environment(extra []string) []string {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		key, _, _ := strings.Cut(strings.ToUpper(entry), "=")
		return slices.Contains([]string{"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "KUBECONFIG", "KUBERNETES_SERVICE_HOST"}, key)
	})
	return append(env, extra...)
}

// Start starts the program and does not wait for it to be ready.
func (p *Process) Start() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.run.alive() {
		return fmt.Errorf("%s is already running", p.Name)
	}
	log, err := os.OpenFile(p.LogFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return fmt.Errorf("start %s: %w", p.Name, err)
	}
	defer func() { _ = log.Close() }()
	cmd := exec.Command(p.Path, p.Args...)
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = environment(p.Env), log, log, childAttributes()
	if p.Host != nil {
		// Go kills a child that has a parent-death signal and cannot see its parent.
		// This one ends with its host.
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	}

	r, started := &run{done: make(chan struct{})}, make(chan error)
	go func() {
		// The parent-death signal fires when the starting thread ends, so the
		// thread is held for as long as the child lives.
		runtime.LockOSThread()
		var err error
		if p.Disk == nil {
			defer runtime.UnlockOSThread()
		} else {
			err = p.Disk.attach()
		}
		if err == nil {
			err = on(p.Host, cmd.Start)
		}
		started <- err
		if err == nil {
			r.err = cmd.Wait()
			close(r.done)
		}
	}()
	if err := <-started; err != nil {
		return fmt.Errorf("start %s: %w", p.Name, err)
	}
	r.process, p.run = cmd.Process, r
	return nil
}

func (r *run) alive() bool {
	if r == nil {
		return false
	}
	select {
	case <-r.done:
		return false
	default:
		return true
	}
}

func (p *Process) latest() *run {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.run
}

// Running reports whether the program is running.
func (p *Process) Running() bool { return p.latest().alive() }

// PID returns the process id, or 0 if the program is not running.
func (p *Process) PID() int {
	if r := p.latest(); r.alive() {
		return r.process.Pid
	}
	return 0
}

// Signal sends a signal, such as SIGHUP, or SIGSTOP to freeze the program.
func (p *Process) Signal(signal syscall.Signal) error {
	r := p.latest()
	if !r.alive() {
		return fmt.Errorf("%s is not running", p.Name)
	}
	return r.process.Signal(signal)
}

// Kill ends the program with SIGKILL, if it is running, and waits for that.
func (p *Process) Kill() {
	if r := p.latest(); r != nil {
		_ = r.process.Kill() // fails only if it has ended already
		<-r.done
	}
}

// Stop sends SIGTERM and returns what Wait does. It kills a program that stays.
func (p *Process) Stop(ctx context.Context) error {
	defer p.Kill()
	if err := p.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	return p.Wait(ctx)
}

// Wait waits for the program to end. An exit other than 0 is an *exec.ExitError.
func (p *Process) Wait(ctx context.Context) error {
	r := p.latest()
	if r == nil {
		return fmt.Errorf("%s was never started", p.Name)
	}
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	select {
	case <-r.done:
		return r.err
	case <-ctx.Done():
		return fmt.Errorf("%s did not end: %w", p.Name, ctx.Err())
	}
}

// Await is Poll for a condition that needs the program: it gives up as soon as
// the program ends, and its error holds the end of the log.
func (p *Process) Await(ctx context.Context, condition func() error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	err := Poll(ctx, func() error {
		if !p.Running() {
			cancel(errors.Join(errors.New("it has ended"), p.Wait(ctx)))
		}
		return condition()
	})
	if err != nil {
		return fmt.Errorf("%s: %w\nend of its log:\n%s", p.Name, err, p.Tail(30))
	}
	return nil
}

// AwaitLog waits until the output holds text.
func (p *Process) AwaitLog(ctx context.Context, text string) error {
	return p.Await(ctx, func() error {
		if !strings.Contains(p.Log(), text) {
			return fmt.Errorf("no %q in the output", text)
		}
		return nil
	})
}

// Log returns the output of all runs so far.
func (p *Process) Log() string {
	data, err := os.ReadFile(p.LogFile)
	if err != nil {
		return fmt.Sprintf("(no log: %v)", err)
	}
	return string(data)
}

// Tail returns the last lines of the output.
func (p *Process) Tail(lines int) string {
	all := strings.Split(strings.TrimRight(p.Log(), "\n"), "\n")
	return strings.Join(all[max(0, len(all)-lines):], "\n")
}

// Usage is what a running process has used.
type Usage struct {
	CPU time.Duration // user plus system, in steps of 10 ms
	RSS int64         // bytes
}

// Usage reads the process's use of CPU and memory from Linux's /proc.
func (p *Process) Usage() (Usage, error) {
	data, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.PID()))
	if err != nil {
		return Usage{}, fmt.Errorf("usage of %s: %w", p.Name, err)
	}
	// The second field is a name in brackets, which may hold spaces.
	stat := string(data)
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	field := func(number int) int64 {
		value, parseErr := strconv.ParseInt(fields[number-3], 10, 64)
		err = errors.Join(err, parseErr)
		return value
	}
	const utime, stime, rss, tick = 14, 15, 24, 10 * time.Millisecond // as proc(5) numbers them
	usage := Usage{CPU: time.Duration(field(utime)+field(stime)) * tick, RSS: field(rss) * int64(os.Getpagesize())}
	return usage, err
}
