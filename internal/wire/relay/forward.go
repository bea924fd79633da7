package relay

import (
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"time"
)

const (
	// outputStall ends a stream whose caller takes none of its output.
	outputStall = 2 * time.Minute
	// inputStall ends one whose command takes none of its input. That can be at work
	// meanwhile, but a caller who has left is not noticed behind the unread input.
	inputStall = 30 * time.Minute
	// lingering is how long a caller has to hang up after the far end has.
	lingering = 30 * time.Second
)

// RoundTripperFunc is a function as an http.RoundTripper.
type RoundTripperFunc func(*http.Request) (*http.Response, error)

// RoundTrip calls f.
func (f RoundTripperFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// Forward passes a caller's request on with its Headers, and returns when the stream
// has ended. It returns an error only if it has written nothing. Like any handler it
// panics with http.ErrAbortHandler to cut a response short.
func Forward(w http.ResponseWriter, r *http.Request, via http.RoundTripper) (failure error) {
	caller, answered := http.NewResponseController(w), false
	proxy := &httputil.ReverseProxy{
		Transport: via, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(p *httputil.ProxyRequest) { p.Out.Header = Headers(p.Out.Header) },
		ModifyResponse: func(response *http.Response) error {
			answered = true
			output := &watchedOutput{response.Body, caller}
			if input, switched := response.Body.(io.Writer); switched {
				response.Body = duplex{output, watchedInput{input, output}}
			} else {
				response.Body = output
			}
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			if !answered {
				failure = err
				return
			}
			panic(http.ErrAbortHandler) // the switch failed half-way
		},
	}
	proxy.ServeHTTP(w, r)
	return failure
}

// watchedOutput gives the caller outputStall to take what each Read returns.
type watchedOutput struct {
	io.ReadCloser
	caller *http.ResponseController // every server connection supports deadlines
}

func (o *watchedOutput) Read(p []byte) (int, error) {
	_ = o.caller.SetWriteDeadline(time.Time{}) // HTTP/2 would heed it while nothing is written
	n, err := o.ReadCloser.Read(p)
	_ = o.caller.SetWriteDeadline(time.Now().Add(outputStall))
	if err != nil {
		_ = o.caller.SetReadDeadline(time.Now().Add(lingering))
	}
	return n, err
}

// watchedInput closes a stream on which a Write takes inputStall.
type watchedInput struct {
	io.Writer
	stream io.Closer
}

func (i watchedInput) Write(p []byte) (int, error) {
	stalled := time.AfterFunc(inputStall, func() { _ = i.stream.Close() })
	defer stalled.Stop()
	return i.Writer.Write(p)
}
