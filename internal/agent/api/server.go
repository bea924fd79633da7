package api

import (
	"log/slog"
	"net/http"
	"time"
)

const (
	maxStreams = 250
	// streamBuffer is how much of its body a request that waits for a seat may have sent.
	streamBuffer = 64 << 10
)

// Server returns a server with the limits of the local API. outer is h, or wraps it.
func (h *Handler) Server(outer http.Handler) *http.Server {
	return &http.Server{
		Handler: outer, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute, MaxHeaderBytes: 64 << 10,
		ConnContext: h.connections.opened, ConnState: h.connections.changed,
		// With less for a connection, the requests that wait could keep those with a seat from their bodies.
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: maxStreams, MaxReceiveBufferPerStream: streamBuffer, MaxReceiveBufferPerConnection: maxStreams * streamBuffer,
			MaxReadFrameSize: streamBuffer,
		},
		ErrorLog: slog.NewLogLogger(h.Log.Handler(), slog.LevelDebug),
	}
}
