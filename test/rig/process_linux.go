package rig

import "syscall"

// childAttributes keeps a terminal's Ctrl-C for the parent, which stops its
// children in order, and ends them if the parent dies first.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
