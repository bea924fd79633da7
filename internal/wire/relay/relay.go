// Package relay carries HTTP requests whose responses stream, or that switch
// protocols, over a pipe of the link:
//
//	caller ─▶ Forward ─▶ Client ══ HTTP/2 in a pipe ══▶ Serve ─▶ kubelet, or the API server
//
// HTTP/2 gives each request a stream with flow control, and a reset when it is
// abandoned. It cannot switch protocols, so upgradeHeader stands in for that.
package relay

import (
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// MaxStreams is how many streams each end of a link may have open.
	MaxStreams = 32
	// window is how much of one stream its receiver holds at most.
	window = 256 << 10
	// servedStreams leaves room for streams whose reset is still on its way.
	servedStreams = MaxStreams * 3 / 2

	// BearerProtocol starts a websocket's subprotocol that is a token, from a client that cannot set headers.
	BearerProtocol = "base64url.bearer.authorization.k8s.io."

	// upgradeHeader has the value of Upgrade. On a response it means 101, and the two
	// bodies are then the two directions of the new protocol.
	upgradeHeader = "Edgeproxy-Upgrade"
	// failedHeader marks a response as the relay's own, with a Status as its body.
	failedHeader = "Edgeproxy-Failed"
)

// BadGateway is an error whose message kubectl shows. It hides that of a 503.
func BadGateway(message string) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: http.StatusBadGateway, Message: message}}
}

// withStatus makes an error that has no Status a 502.
func withStatus(err error) error {
	if errors.As(err, new(apierrors.APIStatus)) {
		return err
	}
	return BadGateway(err.Error())
}

// CheckPath refuses a path that a server further on might resolve to another than was authorised.
func CheckPath(path string) error {
	for segment := range strings.SplitSeq(path, "/") {
		if segment == "." || segment == ".." {
			return apierrors.NewBadRequest("the path has relative parts")
		}
	}
	if !strings.HasPrefix(path, "/") || strings.HasPrefix(path, "//") {
		return apierrors.NewBadRequest("the path must start with one slash")
	}
	return nil
}

// Headers returns those of a request's headers that are relayed. None of them says who the caller is.
func Headers(from http.Header) http.Header {
	to := http.Header{}
	for _, name := range []string{
		"Accept", "Accept-Encoding", "Content-Encoding", "Content-Type", "User-Agent", "Range", "If-Modified-Since", "If-None-Match",
		"Connection", "Upgrade", "X-Stream-Protocol-Version", "Sec-Websocket-Key", "Sec-Websocket-Version", "Sec-Websocket-Extensions",
	} {
		if values := from[name]; values != nil {
			to[name] = values
		}
	}
	const protocols = "Sec-Websocket-Protocol"
	var offered []string
	for protocol := range strings.SplitSeq(strings.Join(from[protocols], ","), ",") {
		if protocol = strings.TrimSpace(protocol); protocol != "" && !strings.HasPrefix(protocol, BearerProtocol) {
			offered = append(offered, protocol)
		}
	}
	if offered != nil {
		to.Set(protocols, strings.Join(offered, ", "))
	}
	return to
}

// pipeConn is a pipe as net/http wants it. It needs no deadlines, since it ends with its link.
type pipeConn struct{ io.ReadWriteCloser }

func (pipeConn) LocalAddr() net.Addr              { return &net.UnixAddr{Name: "link", Net: "pipe"} }
func (c pipeConn) RemoteAddr() net.Addr           { return c.LocalAddr() }
func (pipeConn) SetDeadline(time.Time) error      { return os.ErrNoDeadline }
func (pipeConn) SetReadDeadline(time.Time) error  { return os.ErrNoDeadline }
func (pipeConn) SetWriteDeadline(time.Time) error { return os.ErrNoDeadline }

// flowControl gives the connection room for every stream's window, so that a
// stream which nobody reads holds up no other.
func flowControl() *http.HTTP2Config {
	return &http.HTTP2Config{
		MaxConcurrentStreams: servedStreams, MaxReadFrameSize: 16 << 10,
		MaxReceiveBufferPerStream: window, MaxReceiveBufferPerConnection: servedStreams * window,
	}
}
