//go:build compat

package compat

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"edgeproxy.io/edgeproxy/test/rig"
)

// metrics are those of one scrape, by name.
type metrics map[string]metric

type metric struct {
	kind   string
	labels []string
}

func scrape(t *testing.T, port rig.Admin) metrics {
	text := rig.Must(port.Get(t.Context(), "/metrics"))(t)
	parser := expfmt.NewTextParser(model.UTF8Validation)
	scraped := metrics{}
	for name, family := range rig.Must(parser.TextToMetricFamilies(strings.NewReader(text)))(t) {
		m := metric{kind: strings.ToLower(family.GetType().String())}
		for _, label := range family.GetMetric()[0].GetLabel() {
			m.labels = append(m.labels, label.GetName())
		}
		scraped[name] = m
	}
	return scraped
}

func compareMetrics(t *testing.T, program string, was, is metrics) {
	for name, old := range was {
		current, exists := is[name]
		if !exists {
			t.Errorf("the %s's metric %s is gone", program, name)
			continue
		}
		if current.kind != old.kind {
			t.Errorf("the %s's metric %s has changed from a %s to a %s", program, name, old.kind, current.kind)
		}
		for _, label := range old.labels {
			if !slices.Contains(current.labels, label) {
				t.Errorf("the %s's metric %s has lost its label %s", program, name, label)
			}
		}
	}
}

// requireDocumentedMetrics fails unless the scrapes have every metric in the
// release's manual. Some appear only with traffic, and would else go unchecked.
func requireDocumentedMetrics(t *testing.T, released build, proxy, agent metrics) {
	rows := regexp.MustCompile("(?m)^\\| `(edgeproxy_\\w+)").FindAllSubmatch(released.read(t, "docs/metrics.md"), -1)
	if len(rows) == 0 {
		t.Fatal("found no metric in the release's docs/metrics.md")
	}
	scraped := merged(proxy, agent)
	for _, row := range rows {
		if _, found := scraped[string(row[1])]; !found {
			t.Errorf("the release did not expose %s; make testLink cause it", row[1])
		}
	}
}
