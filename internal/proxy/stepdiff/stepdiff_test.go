package stepdiff_test

import (
	"fmt"
	"strings"
	"testing"

	"edgeproxy.io/edgeproxy/internal/proxy/stepdiff"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

func diff(before, after map[string]any) string {
	return stepdiff.Of(filter.StepTrace{Name: "f", Verdict: filter.Changed, Before: cow.Object(before), After: cow.Object(after)})
}

func TestALongLineIsWholeOnlyIfItChanged(t *testing.T) {
	kept, added := strings.Repeat("k", 100_000), strings.Repeat("a", 2000)
	got := diff(map[string]any{"a": kept}, map[string]any{"a": kept, "b": added})
	if len(got) > 3000 || !strings.Contains(got, "kkk\n+b: "+added+"\n") {
		t.Errorf("got %.4000s", got)
	}
}

// The closest diff of these takes minutes.
func TestManyChangesInALargeObject(t *testing.T) {
	const keys = 60_000
	before, after := map[string]any{}, map[string]any{}
	for i := range keys {
		key := fmt.Sprintf("k%06d", i)
		if before[key] = "v"; i%2 == 0 {
			after[key] = "v"
		}
	}
	got := diff(before, after)
	if !strings.HasPrefix(got, "--- before f\n+++ after f\n@@ ") || strings.Count(got, "\n-k") != keys/2 || strings.Contains(got, "\n+k") {
		t.Errorf("got %.300s", got)
	}
}
