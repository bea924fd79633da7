//go:build !linux

package rig

import "syscall"

// childAttributes leaves children in the parent's process group: without a
// parent-death signal, a terminal's Ctrl-C is what ends them with it.
func childAttributes() *syscall.SysProcAttr { return nil }
