//go:build !linux

package traffic

import "net"

// segmentsOf has no counts, so wire bytes are those of the stream.
func segmentsOf(net.Conn) (_ segments, ok bool) { return segments{}, false }
