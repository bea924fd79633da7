package rig_test

import (
	"testing"

	"edgeproxy.io/edgeproxy/test/rig"
)

func TestMetricsSum(t *testing.T) {
	metrics := rig.Must(rig.ParseMetrics("bytes{node=\"a\"} 1\nbytes{node=\"b\"} 2\nframes{node=\"a\"} 4\n"))(t)
	got := [3]float64{metrics.Sum("bytes"), metrics.Sum("bytes", "node", "b"), metrics.Sum("bytes", "node", "c")}
	if want := [3]float64{3, 2, 0}; got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}
