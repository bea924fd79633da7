package relay

import (
	"context"
	"io"
	"log"
	"maps"
	"net/http"

	"golang.org/x/net/http2"

	"edgeproxy.io/edgeproxy/pkg/transport"
)

// Serve answers the requests of the Client at the other end of a pipe, until that
// closes or ctx ends. upstream gets each with a path and a query but no host, and must speak HTTP/1.1.
func Serve(ctx context.Context, pipe io.ReadWriteCloser, upstream http.RoundTripper) {
	defer context.AfterFunc(ctx, func() { _ = pipe.Close() })()
	// A peer could fill the log with breaches of the protocol. It is told of each.
	config, server := &http.Server{HTTP2: flowControl(), MaxHeaderBytes: maxHeaders, ErrorLog: log.New(io.Discard, "", 0)}, &http2.Server{}
	_ = http2.ConfigureServer(config, server) // it fails only for some cipher suites
	server.ServeConn(pipeConn{pipe}, &http2.ServeConnOpts{
		Context: ctx, BaseConfig: config,
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { serveStream(w, r, upstream) }),
	})
}

func serveStream(w http.ResponseWriter, r *http.Request, upstream http.RoundTripper) {
	request := r.Clone(r.Context())
	request.RequestURI, request.Host = "", ""
	upgrade := r.Header.Get(upgradeHeader)
	if upgrade != "" {
		request.Header.Del(upgradeHeader)
		request.Header.Set("Connection", "Upgrade")
		request.Header.Set("Upgrade", upgrade)
	}
	if upgrade != "" || r.ContentLength == 0 {
		request.Body, request.ContentLength = nil, 0
	}
	response, err := upstream.RoundTrip(request)
	if err != nil {
		w.Header().Set(failedHeader, "true")
		WriteError(w, err)
		return
	}
	defer func() { _ = response.Body.Close() }()
	// After a 101 the transport no longer heeds the request's context.
	defer context.AfterFunc(r.Context(), func() { _ = response.Body.Close() })()

	maps.Copy(w.Header(), response.Header)
	for _, name := range []string{"Connection", "Upgrade", upgradeHeader, failedHeader} {
		w.Header().Del(name)
	}
	code := response.StatusCode
	input, switched := response.Body.(io.Writer)
	if code == http.StatusSwitchingProtocols && switched {
		code = http.StatusOK
		w.Header().Del("Content-Length") // that of the 101 itself
		w.Header().Set(upgradeHeader, response.Header.Get("Upgrade"))
		go func() { _, _ = io.Copy(input, r.Body) }() // it ends with the stream
	}
	w.WriteHeader(code)
	output := flusher{w}
	if _, err = output.Write(nil); err == nil {
		_, err = io.Copy(output, response.Body)
	}
	// A reset tells the caller that a body is cut short. It would also drop the last
	// bytes of a switched protocol, which can tell by itself.
	if err != nil && !switched {
		panic(http.ErrAbortHandler)
	}
}

type flusher struct{ w http.ResponseWriter }

func (f flusher) Write(p []byte) (int, error) {
	n, err := f.w.Write(p)
	if err != nil {
		return n, err
	}
	return n, http.NewResponseController(f.w).Flush()
}

// WriteError answers with an error's Status, or with a 502 if it has none.
func WriteError(w http.ResponseWriter, err error) {
	response := transport.ErrorResponse(withStatus(err))
	maps.Copy(w.Header(), response.Header)
	w.WriteHeader(response.Code)
	_, _ = w.Write(response.Body) // a caller that has left needs no answer
}
