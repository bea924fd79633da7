package relay

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// memoryListener hands a server the far ends of in-memory connections. They have no
// buffers, and their deadlines follow synctest's clock.
type memoryListener struct {
	conns chan net.Conn
	done  <-chan struct{}
}

func (l memoryListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.done:
		return nil, net.ErrClosed
	}
}

func (memoryListener) Close() error   { return nil }
func (memoryListener) Addr() net.Addr { return pipeConn{}.LocalAddr() }

func serveInMemory(t *testing.T, handler http.HandlerFunc) (dial func(context.Context, string, string) (net.Conn, error)) {
	l := memoryListener{make(chan net.Conn), t.Context().Done()}
	go func() { _ = (&http.Server{Handler: handler}).Serve(l) }()
	return func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		context.AfterFunc(t.Context(), func() { _ = near.Close() })
		l.conns <- far
		return near, nil
	}
}

// rig is a caller's way through Forward, a Client and Serve to a far server.
type rig struct {
	*testing.T
	dial  func(context.Context, string, string) (net.Conn, error)
	pipes atomic.Int32 // that were opened
	open  atomic.Int32 // requests at the far server
	sent  atomic.Int64 // by its endless responses
}

func newRig(t *testing.T) *rig {
	r := &rig{T: t}
	upstream := &http.Transport{DialContext: serveInMemory(t, r.far)}
	client := NewClient(func() (io.ReadWriteCloser, error) {
		r.pipes.Add(1)
		near, far := net.Pipe()
		go Serve(t.Context(), far, RoundTripperFunc(func(request *http.Request) (*http.Response, error) {
			if request.URL.Path == "/unreachable" {
				return nil, errors.New("nothing listens there")
			}
			request.URL.Scheme, request.URL.Host = "http", "far"
			return upstream.RoundTrip(request)
		}))
		return near, nil
	})
	r.dial = serveInMemory(t, func(w http.ResponseWriter, request *http.Request) {
		if err := Forward(w, request, client); err != nil {
			WriteError(w, err)
		}
	})
	return r
}

func (r *rig) far(w http.ResponseWriter, request *http.Request) {
	r.open.Add(1)
	defer r.open.Add(-1)
	var stream io.Writer = flusher{w}
	var input io.Reader
	if protocol := request.Header.Get("Upgrade"); protocol != "" {
		conn, buffered, _ := http.NewResponseController(w).Hijack()
		defer func() { _ = conn.Close() }()
		_, _ = fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nContent-Length: 0\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", protocol)
		stream, input = conn, buffered
	}
	switch request.URL.Path {
	case "/headers":
		_ = request.Header.Write(stream)
	case "/echo":
		_, _ = io.Copy(stream, input)
	case "/deaf":
		<-r.Context().Done()
	case "/quiet":
		_, _ = io.WriteString(stream, "first\n")
		time.Sleep(3 * outputStall)
		_, _ = io.WriteString(stream, "second\n")
	case "/broken":
		_, _ = io.WriteString(stream, "half")
		panic(http.ErrAbortHandler)
	case "/endless":
		for chunk := make([]byte, 4<<10); ; r.sent.Add(int64(len(chunk))) {
			if _, err := stream.Write(chunk); err != nil {
				return
			}
		}
	}
}

// call returns once the response's header has come. After a 101 the stream is the connection.
func (r *rig) call(path string, headers ...string) (code int, stream io.Reader, conn net.Conn) {
	r.Helper()
	conn, _ = r.dial(r.Context(), "", "")
	_, _ = fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: near\r\n%s\r\n", path, strings.Join(append(headers, ""), "\r\n"))
	buffered := bufio.NewReader(conn)
	response, err := http.ReadResponse(buffered, nil) //nolint:bodyclose // closing would read it to its end
	if err != nil {
		r.Fatal(err)
	}
	if response.StatusCode == http.StatusSwitchingProtocols {
		return response.StatusCode, buffered, conn
	}
	return response.StatusCode, response.Body, conn
}

func (r *rig) expectOpen(want int32, when string) {
	r.Helper()
	if synctest.Wait(); r.open.Load() != want {
		r.Errorf("%s the far server has %d requests, want %d", when, r.open.Load(), want)
	}
}

func upgrade() []string { return []string{"Connection: Upgrade", "Upgrade: SPDY/3.1"} }

func inBubble(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Hour) }) // for the timers of what is closing
		test(newRig(t))
	})
}

func TestNoCredentialIsRelayed(t *testing.T) {
	inBubble(t, func(r *rig) {
		_, stream, _ := r.call("/headers", "Authorization: Bearer secret", "Cookie: secret", "Impersonate-User: secret", "X-Remote-User: secret",
			"Edgeproxy-Upgrade: secret", "Sec-WebSocket-Protocol: v5.channel.k8s.io, base64url.bearer.authorization.k8s.io.secret", "Accept: text/plain")
		seen, _ := io.ReadAll(stream)
		if text := string(seen); strings.Contains(text, "secret") || !strings.Contains(text, "v5.channel.k8s.io") || !strings.Contains(text, "text/plain") {
			r.Errorf("the far server saw\n%s", text)
		}
	})
}

func TestASwitchedProtocolGoesBothWaysAndEndsWithItsCaller(t *testing.T) {
	inBubble(t, func(r *rig) {
		code, stream, conn := r.call("/echo", upgrade()...)
		time.Sleep(2 * inputStall) // a shell may be idle
		_, _ = io.WriteString(conn, "hello\n")
		if echo, err := bufio.NewReader(stream).ReadString('\n'); code != http.StatusSwitchingProtocols || echo != "hello\n" {
			r.Errorf("got %d, %q and %v", code, echo, err)
		}
		_ = conn.Close()
		r.expectOpen(0, "after the caller has left")
	})
}

func TestAStreamThatIsNeverReadIsBoundedHoldsUpNoOtherAndEnds(t *testing.T) {
	for _, headers := range [][]string{nil, upgrade()} {
		inBubble(t, func(r *rig) {
			const streams = MaxStreams - 1
			for range streams {
				r.call("/endless", headers...)
			}
			r.expectOpen(streams, "at first")
			if each := r.sent.Load() / streams; each < window/2 || each > 2*window {
				r.Errorf("each stream holds %d bytes, want about %d", each, window)
			}
			_, other, conn := r.call("/endless")
			if _, err := io.CopyN(io.Discard, other, 20*window); err != nil {
				r.Errorf("another stream: %v", err)
			}
			_ = conn.Close()
			time.Sleep(outputStall + time.Second)
			r.expectOpen(0, "after the stall")
		})
	}
}

func TestAQuietStreamIsNotStalled(t *testing.T) {
	inBubble(t, func(r *rig) {
		_, stream, _ := r.call("/quiet")
		if got, err := io.ReadAll(stream); string(got) != "first\nsecond\n" || err != nil {
			r.Errorf("got %q and %v", got, err)
		}
	})
}

func TestAStreamWhoseInputIsNeverReadEnds(t *testing.T) {
	inBubble(t, func(r *rig) {
		_, stream, conn := r.call("/deaf", upgrade()...)
		go func() { _, _ = io.Copy(io.Discard, stream) }()
		began := time.Now()
		taken, err := conn.Write(make([]byte, 10*window))
		if err == nil || taken > 2*window || time.Since(began) < inputStall {
			r.Errorf("the write ended after %s and %d bytes, with %v", time.Since(began), taken, err)
		}
	})
}

func TestStreamsHaveALimit(t *testing.T) {
	inBubble(t, func(r *rig) {
		conns := make([]net.Conn, MaxStreams)
		var calls sync.WaitGroup
		for i := range conns {
			calls.Go(func() { _, _, conns[i] = r.call("/echo", upgrade()...) })
		}
		calls.Wait()
		code, stream, _ := r.call("/headers")
		if reason, _ := io.ReadAll(stream); code != http.StatusTooManyRequests || !strings.Contains(string(reason), "limit of 32 streams") {
			r.Errorf("one too many gets %d: %s", code, reason)
		}
		_ = conns[0].Close()
		synctest.Wait()
		if code, _, _ := r.call("/headers"); code != http.StatusOK || r.pipes.Load() != 1 {
			r.Errorf("after one has ended, the next gets %d, and %d pipes were opened", code, r.pipes.Load())
		}
	})
}

func TestAnIdlePipeIsClosedAndOpenedAgain(t *testing.T) {
	inBubble(t, func(r *rig) {
		for want := range int32(3) {
			code, stream, _ := r.call("/headers")
			if _, err := io.ReadAll(stream); err != nil || code != http.StatusOK || r.pipes.Load() != want+1 {
				r.Fatalf("got %d and %v on pipe %d, want pipe %d", code, err, r.pipes.Load(), want+1)
			}
			time.Sleep(idleTimeout + time.Second)
		}
	})
}

func TestFailuresReachTheCaller(t *testing.T) {
	inBubble(t, func(r *rig) {
		code, stream, _ := r.call("/unreachable", upgrade()...)
		if reason, _ := io.ReadAll(stream); code != http.StatusBadGateway || !strings.Contains(string(reason), `"message":"nothing listens there"`) {
			r.Errorf("got %d: %s", code, reason)
		}
		_, stream, _ = r.call("/broken")
		if got, err := io.ReadAll(stream); err == nil {
			r.Errorf("a response that was cut short after %q looks whole", got)
		}
	})
}

func TestCheckPath(t *testing.T) {
	for path, valid := range map[string]bool{
		"/logs/": true, "/logs/a..b": true, "/proxy/a//b": true, "/metrics/../exec/x": false, "/./metrics": false, "//metrics": false, "*": false, "/logs/..": false,
	} {
		if err := CheckPath(path); (err == nil) != valid {
			t.Errorf("%s: %v", path, err)
		}
	}
}
