package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// report gathers the figures. One that was not measured is NaN.
type report struct {
	rows              []row
	kubernetes, chain string
}

type row struct {
	measure      string
	nodes        int
	unit         func(float64) string
	edge, direct float64
	target       target
}

// target is an upper limit that holds at one number of nodes. The zero value is none.
type target struct {
	text  string
	nodes int
	limit func(direct float64) float64
}

// anyNodes is for a target that holds whatever the number of nodes.
const anyNodes = -1

func atMost(limit float64, text string, nodes int) target {
	return target{"≤ " + text, nodes, func(float64) float64 { return limit }}
}

func shareOfDirect(divisor float64, nodes int) target {
	return target{fmt.Sprintf("≤ 1/%g", divisor), nodes, func(direct float64) float64 { return direct / divisor }}
}

func timesDirect(factor float64, nodes int) target {
	return target{fmt.Sprintf("≤ %g×", factor), nodes, func(direct float64) float64 { return direct * factor }}
}

// when returns the target if a workload has the size for which it is set.
func (t target) when(applies bool) target {
	if !applies {
		return target{}
	}
	return t
}

func (s *site) compare(measure string, unit func(float64) string, edge, direct float64, t target) {
	r := row{measure, len(s.nodes), unit, edge, direct, t}
	s.rows = append(s.rows, r)
	s.bench.logf("%s", r)
}

// growthWithNodes states a time over the same measure's at N = 1,000, if that has run.
func (s *site) growthWithNodes(measure string, seconds float64, t target) {
	for _, r := range s.rows {
		if r.measure == measure && r.nodes == 1000 && len(s.nodes) > 1000 {
			s.state(measure+", over that at N = 1,000", asFactor, ratio(seconds, r.edge), t)
		}
	}
}

// ratio divides two figures. If either is below the noise, so is the result.
func ratio(a, b float64) float64 {
	if a < 0 || b <= 0 {
		return -1
	}
	return a / b
}

func (s *site) state(measure string, unit func(float64) string, edge float64, t target) {
	s.compare(measure, unit, edge, math.NaN(), t)
}

func (r row) String() string {
	show := func(value float64) string {
		if math.IsNaN(value) {
			return ""
		}
		if value < 0 { // a difference between two measurements
			return "below the noise"
		}
		return r.unit(value)
	}
	var share, goal, result string
	switch {
	case !(r.edge > 0 && r.direct > 0):
	case r.edge < r.direct:
		share = "1/" + digits(r.direct/r.edge)
	default:
		share = asFactor(r.edge / r.direct)
	}
	if r.target.nodes == r.nodes || r.target.nodes == anyNodes {
		goal = r.target.text
		switch limit := r.target.limit(r.direct); {
		case math.IsNaN(limit):
			result = "no direct run"
		case limit < 0 || r.edge < 0:
			result = "too noisy"
		case r.edge <= limit:
			result = "met"
		default:
			result = "**missed**"
		}
	}
	return "| " + strings.Join([]string{r.measure, strconv.Itoa(r.nodes), show(r.edge), show(r.direct), share, goal, result}, " | ") + " |"
}

// table puts the sizes of each measure together, to show how it grows.
func (r *report) table() string {
	rank := func(x row) int {
		return slices.IndexFunc(r.rows, func(y row) bool { return y.measure == x.measure })
	}
	titles := []string{"Fleet", "Many Services", "Large Service", "Ballast", "Slow rule", "Flip", "Broadcast", "First sync", "Reconnect", "Pods", "Storm", "Agent"}
	section := func(x row) int {
		return slices.IndexFunc(titles, func(title string) bool {
			return strings.HasPrefix(x.measure, title)
		})
	}
	lines := []string{"| Measure | N | edgeproxy | Direct | Ratio | Target | Result |", "|---|--:|--:|--:|--:|---|---|"}
	for _, x := range slices.SortedStableFunc(slices.Values(r.rows), func(a, b row) int { return cmp.Or(section(a)-section(b), rank(a)-rank(b)) }) {
		lines = append(lines, x.String())
	}
	return strings.Join(lines, "\n") + "\n"
}

func (r *report) footnotes(o options) string {
	notes := []string{
		fmt.Sprintf("Hardware: %s; kube-apiserver %s. All processes share the machine, over loopback.", hardware(), r.kubernetes),
		fmt.Sprintf("The proxy runs the filters of configs/edgeproxy.yaml: %s.", r.chain),
		fmt.Sprintf("Flip, Broadcast and Large Service make %d updates (Pods: %d), one at a time. Every node's final state was verified.", o.updates, o.updates*podUpdateFactor),
		"Bytes are TCP payload, with TLS. CPU is all of the proxy's, or the API server's less that of an unwatched write.",
		"Latency runs from sending the write to the last node that needs it. Direct nodes hash each protobuf event and do not decode it.",
		"A target is shown only at the size for which it is set.",
	}
	if o.runs("fleet") {
		notes = append(notes, fmt.Sprintf("Fleet has %d pods a node, groups of %d, %d Services and %d changes a minute to those and their slices. It ran for %s through the proxy, and for %s each without.",
			o.podsPerNode, o.groupSize, o.services[0], o.churn, o.window, o.directWindow))
		if o.window < longestRecheck {
			notes = append(notes, fmt.Sprintf("That is shorter than the longest time between access rechecks, %s, so Fleet may have missed some.", longestRecheck))
		}
	}
	if o.binary != "" {
		notes = append(notes, "The proxy and the agent were "+o.binary+".")
	}
	if o.profileDir != "" {
		notes = append(notes, "Profiling was on, which disturbs CPU, latency and memory.")
	}
	return "- " + strings.Join(notes, "\n- ") + "\n"
}

// digits shows three significant digits, and never an exponent.
func digits(value float64) string {
	if math.Abs(value) >= 100 {
		return strconv.FormatFloat(value, 'f', 0, 64)
	}
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'g', 3, 64), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

func scaled(value, step float64, units ...string) string {
	for len(units) > 1 && math.Abs(value) >= step {
		value, units = value/step, units[1:]
	}
	return digits(value) + " " + units[0]
}

func asCount(n float64) string      { return digits(n) }
func asFactor(n float64) string     { return digits(n) + "×" }
func asBytes(n float64) string      { return scaled(n, 1000, "B", "kB", "MB", "GB") }
func asByteRate(n float64) string   { return asBytes(n) + "/s" }
func asLoad(cores float64) string   { return asTime(cores) + "/s" }
func asMemory(n float64) string     { return scaled(n, 1024, "B", "KiB", "MiB", "GiB") }
func asTime(seconds float64) string { return scaled(seconds*1e6, 1000, "µs", "ms", "s") }
