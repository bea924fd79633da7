//go:build amd64 || arm64

package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// notification and notificationReply are seccomp_notif and seccomp_notif_resp of seccomp_unotify(2).
type notification struct {
	id     uint64
	thread uint32
	_      uint32
	call   int32
	_      uint32
	_      uint64
	args   [6]uint64
}

type notificationReply struct {
	id    uint64
	_     int64
	_     int32
	flags uint32
}

// callsOnDescriptors have a file descriptor as their first argument.
func callsOnDescriptors() []int32 {
	return []int32{unix.SYS_WRITE, unix.SYS_PWRITE64, unix.SYS_FSYNC, unix.SYS_FDATASYNC, unix.SYS_FTRUNCATE}
}

// callsOnPaths have a path as their second argument.
func callsOnPaths() []int32 {
	return []int32{unix.SYS_OPENAT, unix.SYS_NEWFSTATAT, unix.SYS_RENAMEAT, unix.SYS_UNLINKAT}
}

// diskFilter is a seccomp program that reports those calls, and allows the rest.
func diskFilter() []unix.SockFilter {
	const (
		load, ifEqual, finish = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, unix.BPF_RET | unix.BPF_K
		call, thirdArgument   = 0, 32 // offsets in seccomp_data
	)
	allow, report := unix.SockFilter{Code: finish, K: unix.SECCOMP_RET_ALLOW}, unix.SockFilter{Code: finish, K: unix.SECCOMP_RET_USER_NOTIF}
	program := []unix.SockFilter{
		// Go's scheduler wakes its poller by a write of 8 bytes. If the starting
		// thread waited there for a goroutine of this process, the two could deadlock.
		{Code: load, K: call},
		{Code: ifEqual, K: unix.SYS_WRITE, Jf: 3},
		{Code: load, K: thirdArgument},
		{Code: ifEqual, K: 8, Jf: 1},
		allow,
		{Code: load, K: call},
	}
	for _, number := range slices.Concat(callsOnDescriptors(), callsOnPaths()) {
		program = append(program, unix.SockFilter{Code: ifEqual, K: uint32(number), Jf: 1}, report)
	}
	return append(program, allow)
}

// attach puts the calling thread, and the processes that it starts, on the disk.
// That cannot be undone, so the thread must stay locked until its goroutine ends.
func (d *Disk) attach() error {
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("give up new privileges, for a slow disk: %w", err)
	}
	filter := diskFilter()
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	listener, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return fmt.Errorf("ask for seccomp notifications, for a slow disk: %w", errno)
	}
	go d.serve(int(listener))
	return nil
}

// serve lets each reported call go on, at once or after its delay. It returns
// when the thread and its processes have ended.
func (d *Disk) serve(listener int) {
	defer func() { _ = unix.Close(listener) }()
	var waiting sync.WaitGroup
	defer waiting.Wait()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	for {
		ready := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
		_, err := unix.Poll(ready, -1)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil || ready[0].Revents&unix.POLLHUP != 0 {
			return
		}
		var n notification
		if ready[0].Revents&unix.POLLIN == 0 || ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, &n) != 0 {
			continue // a signal has interrupted the call, or this poll
		}
		if delay, _ := d.current(); delay == 0 || !d.contains(n.path()) {
			n.proceed(listener)
			continue
		}
		waiting.Go(func() {
			d.wait(ctx)
			n.proceed(listener)
		})
	}
}

// proceed has no effect on a call that a signal has interrupted. That is reported anew.
func (n *notification) proceed(listener int) {
	reply := notificationReply{id: n.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
	for ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, &reply) == unix.EINTR {
		continue
	}
}

// path returns the file that a call is about, or "" if its process has gone.
func (n *notification) path() string {
	if slices.Contains(callsOnDescriptors(), n.call) {
		path, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", n.thread, n.args[0]))
		return path
	}
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", n.thread))
	if err != nil {
		return ""
	}
	defer func() { _ = memory.Close() }()
	path := make([]byte, unix.PathMax)
	_, _ = memory.ReadAt(path, int64(n.args[1])) // the mapping may end soon after the path
	return unix.ByteSliceToString(path)
}

func ioctl[T notification | notificationReply](fd int, request uintptr, argument *T) unix.Errno {
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(argument)))
	return errno
}
