package traffic

import (
	"net"

	"golang.org/x/sys/unix"
)

const (
	ipv4Header, ipv6Header, tcpHeader = 20, 40, 20
	// timestampsOption is on every segment of a connection that has the flag in TCP_INFO.
	timestampsOption, timestampsFlag = 12, 1
)

func segmentsOf(conn net.Conn) (_ segments, ok bool) {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return segments{}, false
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return segments{}, false
	}
	var info *unix.TCPInfo
	read := func(fd uintptr) { info, err = unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO) }
	if raw.Control(read) != nil || err != nil {
		return segments{}, false
	}
	counts := segments{sent: info.Segs_out, received: info.Segs_in, resentBytes: info.Bytes_retrans, header: ipv4Header + tcpHeader}
	if tcp.RemoteAddr().(*net.TCPAddr).IP.To4() == nil {
		counts.header = ipv6Header + tcpHeader
	}
	if info.Options&timestampsFlag != 0 {
		counts.header += timestampsOption
	}
	return counts, true
}
