package agent

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// callLog is a journal and a response that note the order of their calls.
type callLog struct {
	http.ResponseWriter
	calls []string
}

func (l *callLog) note(call string) error {
	l.calls = append(l.calls, call)
	return nil
}

func (l *callLog) AwaitJournal()                    { _ = l.note("await") }
func (l *callLog) Slow() bool                       { return false }
func (l *callLog) Write(p []byte) (int, error)      { return len(p), l.note("write") }
func (l *callLog) FlushError() error                { return l.note("flush") }
func (l *callLog) SetWriteDeadline(time.Time) error { return l.note("deadline") }

func TestNothingIsSentBeforeTheJournal(t *testing.T) {
	log := &callLog{ResponseWriter: httptest.NewRecorder()}
	afterJournal(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		control := http.NewResponseController(w)
		_, err := io.WriteString(w, "event")
		if err := errors.Join(err, control.SetWriteDeadline(time.Time{}), control.Flush()); err != nil {
			t.Error(err)
		}
	}), log, prometheus.NewRegistry()).ServeHTTP(log, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil))
	if want := []string{"await", "write", "deadline", "await", "flush", "await"}; !slices.Equal(log.calls, want) {
		t.Errorf("got %v, want %v", log.calls, want)
	}
}
