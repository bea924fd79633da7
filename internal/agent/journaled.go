package agent

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// journal is the part of disk.Store that responses wait for.
type journal interface {
	AwaitJournal()
	Slow() bool
}

// afterJournal sends no part of a response before the journal has the changes made
// so far, so that an agent that is killed comes back with all that it has shown.
// A handler that hijacks its connection has to wait for the journal itself.
func afterJournal(next http.Handler, journal journal, metrics prometheus.Registerer) http.Handler {
	promauto.With(metrics).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "edgeproxy_agent_store_slow", Help: "Whether the disk is so slow that responses do not wait for the journal.",
	}, func() float64 {
		if journal.Slow() {
			return 1
		}
		return 0
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(journaledWriter{w, journal}, r)
		journal.AwaitJournal() // the server sends what it has buffered on return
	})
}

// journaledWriter leaves WriteHeader alone, which sends nothing by itself.
type journaledWriter struct {
	http.ResponseWriter
	journal journal
}

func (w journaledWriter) Write(p []byte) (int, error) {
	w.journal.AwaitJournal()
	return w.ResponseWriter.Write(p)
}

// FlushError is for http.ResponseController.
func (w journaledWriter) FlushError() error {
	w.journal.AwaitJournal()
	return http.NewResponseController(w.ResponseWriter).Flush()
}

// Unwrap is for http.ResponseController.
func (w journaledWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
