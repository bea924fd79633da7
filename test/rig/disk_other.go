//go:build !linux || !(amd64 || arm64)

package rig

import "errors"

func (d *Disk) attach() error { return errors.New("a slow disk needs Linux on amd64 or arm64") }
