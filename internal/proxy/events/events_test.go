package events

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

func pod(uid string) corev1.ObjectReference {
	return corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: "shop", Name: "till", UID: types.UID(uid)}
}

func recorder(t *testing.T, host string) *Recorder {
	t.Helper()
	cluster := &rest.Config{Host: host, ContentConfig: rest.ContentConfig{ContentType: "application/json"}}
	r, err := New(cluster, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestOnlyTheFirstWarningCounts(t *testing.T) {
	r := recorder(t, "127.0.0.1")
	for i, step := range []struct {
		uid, reason, message string
		first                bool
	}{
		{"a", "Bad", "1", true},
		{"a", "Bad", "1", false},
		{"b", "Bad", "1", true},
		{"a", "Bad", "2", true},
		{"a", "Bad", "3", true},
		{"a", "Bad", "4", true},
		{"a", "Bad", "5", false},
		{"a", "Worse", "5", true},
	} {
		if got := r.Warn(pod(step.uid), step.reason, step.message); got != step.first {
			t.Errorf("step %d: first = %t, want %t", i, got, step.first)
		}
	}
	if len(r.queue) != 6 {
		t.Errorf("%d Events are queued, want 6", len(r.queue))
	}
}

func TestAFullQueueDefersAWarning(t *testing.T) {
	r := recorder(t, "127.0.0.1")
	for i := range maxQueued + 1 {
		if !r.Warn(pod(strconv.Itoa(i)), "Bad", "m") {
			t.Fatalf("warning %d was not the first", i)
		}
	}
	for range maxQueued {
		<-r.queue
	}
	if r.Warn(pod(strconv.Itoa(maxQueued)), "Bad", "m") {
		t.Error("a repeat counted as the first")
	}
	if len(r.queue) != 1 {
		t.Errorf("%d Events are queued, want the deferred one", len(r.queue))
	}
}

func TestReplicasAgreeOnTheName(t *testing.T) {
	queued := func(version, message string) *corev1.Event {
		r, object := recorder(t, "127.0.0.1"), pod("a")
		object.ResourceVersion = version
		r.Warn(object, "Bad", message)
		return <-r.queue
	}
	if a, b := queued("1", "m"), queued("2", "m"); a.Name != b.Name {
		t.Errorf("one warning has the names %s and %s", a.Name, b.Name)
	}
	if a, b := queued("1", "m"), queued("1", "n"); a.Name == b.Name {
		t.Errorf("two warnings share the name %s", a.Name)
	}
	if m := queued("1", strings.Repeat("é", maxMessage)).Message; len(m) > maxMessage || !utf8.ValidString(m) {
		t.Errorf("a long message became %q", m)
	}
}

func TestOutagesAreRetriedAndRefusalsAreNot(t *testing.T) {
	answers := make(chan int, 4)
	for _, code := range []int{http.StatusServiceUnavailable, http.StatusConflict, http.StatusForbidden, http.StatusConflict} {
		answers <- code
	}
	posted := make(chan corev1.Event, cap(answers))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		var event corev1.Event
		if err := json.NewDecoder(req.Body).Decode(&event); err != nil {
			t.Error(err)
		}
		w.WriteHeader(<-answers)
		posted <- event
	}))
	defer server.Close()

	r := recorder(t, server.URL)
	for _, message := range []string{"a", "b", "c"} {
		r.Warn(pod("a"), "Bad", message)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- r.Run(ctx) }()
	for _, want := range []string{"a", "a", "b", "c"} {
		select {
		case got := <-posted:
			if got.Message != want || got.Type != corev1.EventTypeWarning || got.Source.Component != "edgeproxy" {
				t.Errorf("got %+v, want the warning %q", got, want)
			}
		case <-time.After(time.Minute):
			t.Fatalf("%q was not posted", want)
		}
	}
	cancel()
	if err := <-done; err != nil {
		t.Error(err)
	}
}
