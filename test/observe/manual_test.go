package observe

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"edgeproxy.io/edgeproxy/test/rig"
)

// checkManual compares the tables in docs/metrics.md with what some processes
// expose, by name, type and labels.
func checkManual(t *testing.T, ports ...rig.Admin) {
	t.Helper()
	exposed := map[string]string{}
	for _, port := range ports {
		text := rig.Must(port.Get(t.Context(), "/metrics"))(t)
		for _, problem := range rig.Must(promlint.New(strings.NewReader(text)).Lint())(t) {
			t.Errorf("%s: %s", problem.Metric, problem.Text)
		}
		parser := expfmt.NewTextParser(model.UTF8Validation)
		for name, family := range rig.Must(parser.TextToMetricFamilies(strings.NewReader(text)))(t) {
			exposed[name] = strings.ToLower(family.GetType().String())
			for _, label := range family.GetMetric()[0].GetLabel() {
				exposed[name] += " " + label.GetName()
			}
		}
	}
	maps.DeleteFunc(exposed, func(name, _ string) bool {
		return strings.HasPrefix(name, "go_") || strings.HasPrefix(name, "process_")
	})

	documented := map[string]string{}
	for _, row := range regexp.MustCompile("(?m)^\\| `(edgeproxy_\\w+)(?:\\{(.*)\\})?` \\| (\\w+) \\|").FindAllStringSubmatch(read(t, "docs/metrics.md"), -1) {
		labels := strings.Fields(strings.ReplaceAll(row[2], ",", " "))
		slices.Sort(labels)
		documented[row[1]] = strings.Join(append([]string{row[3]}, labels...), " ")
	}
	if diff := cmp.Diff(documented, exposed); diff != "" {
		t.Errorf("(-docs/metrics.md +exposed):\n%s", diff)
	}
}
