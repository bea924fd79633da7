//go:build !linux

package local

// BootID is empty, since only Linux identifies its boots.
func BootID() string { return "" }
