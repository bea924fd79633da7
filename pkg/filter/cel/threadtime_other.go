//go:build !linux

package cel

import "time"

// threadTime stands in with the wall clock, so here waiting counts too.
func threadTime() time.Duration { return time.Duration(time.Now().UnixNano()) }
