package api

import (
	"context"
	"encoding/base64"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gorilla/websocket"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"edgeproxy.io/edgeproxy/internal/wire/relay"
)

const (
	// lengthPrefix precedes each event of a stream in protobuf. A message needs none.
	lengthPrefix = 4
	closeTimeout = time.Second
)

// websocketToken returns the token among a websocket request's subprotocols, or "".
func websocketToken(r *http.Request) string {
	if !websocket.IsWebSocketUpgrade(r) {
		return ""
	}
	for _, protocol := range websocket.Subprotocols(r) {
		if encoded, ok := strings.CutPrefix(protocol, relay.BearerProtocol); ok {
			token, _ := base64.RawURLEncoding.DecodeString(encoded) // the cluster refuses what is left of a bad one
			return string(token)
		}
	}
	return ""
}

// watchOverWebsocket makes a watch send each event as a message, if the client asks
// for that. The context ends when the client leaves. finish must be called.
func (q *request) watchOverWebsocket(ctx context.Context) (_ context.Context, finish func()) {
	if q.info.Verb != "watch" || !websocket.IsWebSocketUpgrade(q.r) {
		return ctx, func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	w := &websocketWriter{ResponseWriter: q.w, request: q, clientLeft: cancel}
	q.w = w
	return ctx, w.close
}

// websocketWriter upgrades the connection for a 200, and passes any other answer on.
// It takes each Write for one event.
type websocketWriter struct {
	http.ResponseWriter
	request    *request
	clientLeft context.CancelFunc

	conn       *websocket.Conn // nil until the upgrade
	upgradeErr error
	isText     bool
	reading    sync.WaitGroup
}

func (w *websocketWriter) WriteHeader(code int) {
	if code != http.StatusOK {
		w.ResponseWriter.WriteHeader(code)
		return
	}
	offered := websocket.Subprotocols(w.request.r)
	upgrader := websocket.Upgrader{
		HandshakeTimeout: writeTimeout,
		Subprotocols:     slices.DeleteFunc(offered, func(protocol string) bool { return strings.HasPrefix(protocol, relay.BearerProtocol) }),
		// As on the API server: credentials are not cookies, which a browser would add by itself.
		CheckOrigin: func(*http.Request) bool { return true },
		Error: func(plain http.ResponseWriter, _ *http.Request, _ int, reason error) {
			relay.WriteError(plain, apierrors.NewBadRequest(reason.Error()))
		},
	}
	w.isText = w.Header().Get("Content-Type") == runtime.ContentTypeJSON
	if w.conn, w.upgradeErr = upgrader.Upgrade(w.ResponseWriter, w.request.r, w.Header()); w.upgradeErr == nil {
		w.reading.Go(w.discardMessages)
	}
}

// discardMessages also answers pings and the client's close.
func (w *websocketWriter) discardMessages() {
	defer w.clientLeft()
	for {
		if _, _, err := w.conn.NextReader(); err != nil {
			return
		}
	}
}

func (w *websocketWriter) Write(event []byte) (int, error) {
	switch {
	case w.upgradeErr != nil:
		return 0, w.upgradeErr
	case w.conn == nil:
		return w.ResponseWriter.Write(event)
	}
	w.request.AwaitJournal()
	if w.isText {
		return len(event), w.conn.WriteMessage(websocket.TextMessage, event)
	}
	return len(event), w.conn.WriteMessage(websocket.BinaryMessage, event[lengthPrefix:])
}

// FlushError is for http.ResponseController. Each message is sent at once.
func (w *websocketWriter) FlushError() error { return w.upgradeErr }

// SetWriteDeadline is for http.ResponseController.
func (w *websocketWriter) SetWriteDeadline(deadline time.Time) error {
	if w.conn == nil {
		return http.NewResponseController(w.ResponseWriter).SetWriteDeadline(deadline)
	}
	return w.conn.SetWriteDeadline(deadline)
}

func (w *websocketWriter) close() {
	defer w.clientLeft()
	if w.conn != nil {
		goodbye := websocket.FormatCloseMessage(websocket.CloseNormalClosure, "")
		_ = w.conn.WriteControl(websocket.CloseMessage, goodbye, time.Now().Add(closeTimeout)) // the client may have left
		_ = w.conn.Close()
		w.reading.Wait()
	}
	if w.conn != nil || w.upgradeErr != nil {
		// The server does not report the end of a connection that it has given up.
		w.request.connections.changed(connectionOf(w.request.r), http.StateClosed)
	}
}
