package view

import (
	"time"

	"edgeproxy.io/edgeproxy/pkg/transport"
)

// absence keeps the cohorts of a node whose link has dropped, so that its return computes
// nothing. A node has one for each resource, that of its last connection.
type absence struct {
	session *transport.Session
	// releases each end what one subscription held. They need the worker's lock.
	releases []func()
	expiry   *time.Timer
}

// releaseLater calls release when the node has been away for Linger, or at once if it is connected.
func (w *worker) releaseLater(session *transport.Session, release func()) {
	if session.Err() == nil || w.views.Linger == 0 {
		release()
		return
	}
	node := session.Node()
	earlier := w.absent[node]
	if earlier != nil && earlier.session == session {
		earlier.releases = append(earlier.releases, release)
		return
	}
	w.endAbsence(node)
	a := &absence{session: session, releases: []func(){release}}
	a.expiry = time.AfterFunc(w.views.Linger, func() {
		w.do(func() {
			if w.absent[node] == a {
				w.endAbsence(node)
			}
		})
	})
	w.absent[node] = a
}

func (w *worker) endAbsence(node string) {
	a := w.absent[node]
	if a == nil {
		return
	}
	delete(w.absent, node)
	a.expiry.Stop()
	for _, release := range a.releases {
		release()
	}
}

func (w *worker) endAbsences() {
	for node := range w.absent {
		w.endAbsence(node)
	}
}
