package filter_test

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"edgeproxy.io/edgeproxy/pkg/filter"
)

func TestWhatAFilterSaysIsShort(t *testing.T) {
	long := strings.Repeat("é", 50_000)
	run := func(f funcFilter) filter.Outcome {
		w := newWorld(t, filter.Step{Name: "f", Filter: f})
		request := w.request(object("ns", "x", nil), "n")
		request.Explain = true
		return w.chain.Run(request)
	}
	failed := run(func(_ *unstructured.Unstructured, r *filter.Reader) (filter.Result, error) {
		r.Node().Label(long)
		r.Object(sources, "ns", long).Exists()
		r.Warn(long, "the value "+long+" is wrong; use another")
		return filter.Keep(), fmt.Errorf("%q: %w", long, io.EOF)
	})
	panicked := run(func(*unstructured.Unstructured, *filter.Reader) (filter.Result, error) { panic(long) })

	for _, c := range []struct{ text, start, end string }{
		{failed.Warnings[0].Message, "the value é", "é is wrong; use another"},
		{failed.Warnings[0].Reason, "é", "é"},
		{failed.Errors[0].Error(), `filter f: "é`, `é": EOF`},
		{failed.Trace[0].Err.Error(), `filter f: "é`, `é": EOF`},
		{failed.Trace[0].Reads[0], "this node's label é", "é is not set"},
		{failed.Trace[0].Reads[1], "sources", "é exists: false"},
		{panicked.Errors[0].Error(), "filter f: panic: é", "é"},
	} {
		if len(c.text) > 512 || !strings.HasPrefix(c.text, c.start) || !strings.HasSuffix(c.text, c.end) {
			t.Errorf("got %d bytes, want at most 512 from %q to %q: %.600s", len(c.text), c.start, c.end, c.text)
		}
	}
	if !errors.Is(failed.Errors[0], io.EOF) {
		t.Error("the error has lost its cause")
	}
}
