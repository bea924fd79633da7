package main

import (
	"fmt"

	"github.com/grafana/grafana-foundation-sdk/go/cog"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
)

// A node has series on every replica that it has visited. So counters are added
// up by node after rate or increase, which know of restarts; gauges take the
// highest value by node; and nodes are selected with "and", to which repeats
// make no difference.
const (
	chosenInfo = `edgeproxy_node_info{group=~"$group", node=~"$node"}`
	chosen     = ` and on (node) ` + chosenInfo
	// everChosen also has the nodes that a restarted replica has forgotten.
	everChosen = ` and on (node) (` + chosenInfo + ` or (last_over_time(` + chosenInfo + `[$__range]) unless on (node) edgeproxy_node_info))`

	// unlessBlind drops what it follows while a replica has nodes and no series for
	// them, as the last that was seen of those nodes is then out of date.
	unlessBlind = ` unless on () (edgeproxy_connected_nodes > 0 unless on (job, instance) edgeproxy_node_connected)`

	online  = `max by (node) (edgeproxy_node_connected) == 1` + chosen
	offline = `((max by (node) (last_over_time(edgeproxy_node_connected[$__range]))` + everChosen +
		` or max by (node) (edgeproxy_node_expected{group=~"$group", node=~"$node"})) unless on (node) edgeproxy_node_connected == 1)` + unlessBlind
	lag = `max by (node) (edgeproxy_node_lag_seconds)` + chosen
)

func nodeRate(counter string) string {
	return fmt.Sprintf(`sum by (node) (rate(edgeproxy_node_%s_total[$__rate_interval]))`, counter)
}

// gained is what a counter's series gained in the time range, for summing.
// increase misses what a series held at its first scrape, often a node's whole
// first sync. That is added where it surely falls in the range: the replica was
// being scraped when the range began, or started later.
func gained(series string) string {
	const followed = `(edgeproxy_connected_nodes offset $__range or last_over_time(process_start_time_seconds[$__range]) > time() - $__range_s)`
	// A counter's first value is its least, unless a restart has reset it since. Then it
	// is the least of the replica's first process, to within a step.
	const firstProcess = `process_start_time_seconds == min_over_time(process_start_time_seconds[$__range] @ end())`
	beforeReset := fmt.Sprintf(`min_over_time((%s and on (job, instance) %s)[$__range:$__interval]) and resets(%[1]s[$__range]) > 0`, series, firstProcess)
	first := fmt.Sprintf(`((%s or min_over_time(%s[$__range])) unless %[2]s offset $__range) and on (job, instance) %s`, beforeReset, series, followed)
	return fmt.Sprintf(`increase(%s[$__range]) or label_replace(%s, "part", "first", "", "")`, series, first)
}

func nodeIncrease(counter string) string {
	return "sum by (node) (" + gained("edgeproxy_node_"+counter+"_total") + ")"
}

// orReplicas falls back on the replicas' totals when nodes have no series.
func orReplicas(ofNodes, ofReplicas string) string {
	return fmt.Sprintf(`((%s%s) or (%s unless on () edgeproxy_node_info))`, ofNodes, unlessBlind, ofReplicas)
}

func fleetRate(counter string) string {
	return orReplicas("sum("+nodeRate(counter)+chosen+")", fmt.Sprintf(`sum(rate(edgeproxy_%s_total[$__rate_interval]))`, counter))
}

func fleetIncrease(counter string) string {
	return orReplicas("sum("+nodeIncrease(counter)+everChosen+")", "sum("+gained("edgeproxy_"+counter+"_total")+")")
}

func rateBy(labels, series string) string {
	return fmt.Sprintf(`sum by (%s) (rate(edgeproxy_%s[$__rate_interval]))`, labels, series)
}

func percentile99(label, histogram string) string {
	return "histogram_quantile(0.99, " + rateBy("le, "+label, histogram+"_bucket") + ")"
}

// ofProxy keeps a metric that every Go program has to the replicas.
func ofProxy(expr string) string {
	return "max by (instance) (" + expr + " and on (job, instance) edgeproxy_connected_nodes)"
}

func fleet() *dashboard.DashboardBuilder {
	board := newBoard(fleetUID, "edgeproxy / Fleet", nodeUID, "Node").
		WithVariable(nodeVariable().Multi(true).IncludeAll(true).AllValue(".*"))
	for _, addRow := range []func(*dashboard.DashboardBuilder){overview, sites, traffic, health, filters, requests, tunnel, controllers, replicas} {
		addRow(board)
	}
	return board
}

func connectedCount() string {
	return orReplicas("count("+online+")", "sum(edgeproxy_connected_nodes)") + " or vector(0)"
}

func overview(board *dashboard.DashboardBuilder) {
	sent, saved := fleetIncrease("sent_bytes"), fleetIncrease("saved_bytes")
	board.WithRow(dashboard.NewRowBuilder("Overview")).
		WithPanel(number("Connected", count, "Nodes that are connected to any replica.", connectedCount())).
		WithPanel(number("Offline", count, "Nodes that have the edge label or were known in the time range, and are connected to no replica. It needs metrics.perNode.",
			"count("+offline+") or (vector(0) and on () edgeproxy_node_info)")).
		WithPanel(number("Sent", decimalBytes, "To nodes in the time range, TLS included.", sent)).
		WithPanel(number("Received", decimalBytes, "From nodes in the time range, TLS included.", fleetIncrease("received_bytes"))).
		WithPanel(number("Saved", decimalBytes, savedMeaning, saved)).
		WithPanel(number("Saved share", share, "Saved, as a share of saved and sent.", fmt.Sprintf("%s / (%[1]s + %s)", saved, sent)))
}

func traffic(board *dashboard.DashboardBuilder) {
	top := "topk(20, " + nodeIncrease("wire_bytes") + everChosen + ")"
	ofTop := func(title, unit, counter string) column {
		return column{title, unit, nodeIncrease(counter) + " and on (node) " + top}
	}
	board.WithRow(dashboard.NewRowBuilder("Nodes' traffic")).
		WithPanel(nodeTable("Top nodes", "The 20 nodes with the most traffic in the time range. Used is both ways, and alone has packet headers.",
			column{"Used", decimalBytes, top}, column{"A month at this rate", decimalBytes, aMonthOf(top)},
			ofTop("Sent", decimalBytes, "sent_bytes"), ofTop("Received", decimalBytes, "received_bytes"),
			ofTop("Saved", decimalBytes, "saved_bytes"), ofTop("Objects", count, "sent_objects")).Span(12)).
		WithPanel(graph("Busiest nodes", bytesPerSecond, "Sent to the ten busiest nodes of each moment.",
			line{"{{node}}", "topk(10, " + nodeRate("sent_bytes") + chosen + ")"}).Span(12).
			DataLinks([]cog.Builder[dashboard.DashboardLink]{
				dashboard.NewDashboardLinkBuilder("Open this node").Type(dashboard.DashboardLinkTypeLink).Url(nodeURL("${__field.labels.node}")),
			})).
		WithPanel(graph("Traffic and savings", bytesPerSecond, "Of the chosen nodes together.",
			line{"sent", fleetRate("sent_bytes")}, line{"received", fleetRate("received_bytes")}, line{"saved", fleetRate("saved_bytes")}).Span(24))
}

func health(board *dashboard.DashboardBuilder) {
	const lastSeen = `max by (node) (max_over_time(timestamp(edgeproxy_node_connected == 1)[$__range:$__interval]))`
	behind := "topk(20, " + lag + ")"
	board.WithRow(dashboard.NewRowBuilder("Offline and behind")).
		WithPanel(nodeTable("Offline nodes", "The time is at most the time range.",
			column{"Offline for", seconds, "(time() - " + lastSeen + " and on (node) (" + offline + ")) or (" + offline + ") * 0 + $__range_s"}).
			MaxDataPoints(200).NoValue("None known")).
		WithPanel(nodeTable("Furthest behind", "The 20 nodes with the oldest unsent changes.",
			column{"Lag", seconds, behind},
			column{"Backlog", count, "max by (node) (edgeproxy_node_backlog_objects) and on (node) " + behind},
			column{"Round trip", seconds, "max by (node) (edgeproxy_node_round_trip_seconds) and on (node) " + behind})).
		WithPanel(nodeTable("Most reconnects", "In the time range. A node's first connection to each replica does not count.",
			column{"Reconnects", count, "topk(20, round(" + nodeIncrease("reconnects") + ") > 0" + everChosen + ")"}).NoValue("None known")).
		WithPanel(graph("Connected nodes", count, "Each node counts once.", line{"connected", connectedCount()}).Span(12)).
		WithPanel(graph("Longest lag", seconds, "The age of the oldest change that waits for any chosen node.",
			line{"lag", orReplicas("max("+lag+")", "max(edgeproxy_max_lag_seconds)")}).Span(12))
}

func filters(board *dashboard.DashboardBuilder) {
	by := func(counter string) string { return rateBy("filter", "filter_"+counter+"_total") }
	board.WithRow(dashboard.NewRowBuilder("Filters, for all nodes")).
		WithPanel(graph("Runs", perSecond, "Times that each filter ran.", line{"{{filter}}", by("runs")})).
		WithPanel(graph("Shared results", share, "How often a result was used again in place of a run.",
			line{"{{filter}}", fmt.Sprintf("%s / (%[1]s + %s > 0)", by("shared_hits"), by("runs"))}).Max(1)).
		WithPanel(graph("Run time", seconds, "The 99th percentile of one run.", line{"{{filter}}", percentile99("filter", "filter_duration_seconds")})).
		WithPanel(graph("Changes and drops", perSecond, "Runs that changed or hid an object.",
			line{"{{filter}} changed", by("changes")}, line{"{{filter}} hid", by("drops")})).
		WithPanel(graph("Errors and warnings", perSecond, "After an error, a node keeps the copy that it has.",
			line{"{{filter}} errors", by("errors")}, line{"{{filter}} warnings", by("warnings")})).
		WithPanel(graph("Errors so far", count, "Since each replica started. A rate misses those of a new rule's first runs.",
			line{"{{filter}}", "sum by (filter) (edgeproxy_filter_errors_total)"}))
}

func requests(board *dashboard.DashboardBuilder) {
	board.WithRow(dashboard.NewRowBuilder("Requests, for all nodes")).
		WithPanel(graph("Forwarded requests", perSecond, "Writes and live reads.", line{"{{verb}} {{code}}", rateBy("verb, code", "forwarded_requests_total")})).
		WithPanel(graph("Request time", seconds, "The 99th percentile at the proxy, without the link.",
			line{"{{verb}}", percentile99("verb", "forwarded_request_duration_seconds")})).
		WithPanel(graph("Refusals", perSecond, "Connections, subscriptions and requests.", line{"{{reason}}", rateBy("reason", "refusals_total")}))
}

func controllers(board *dashboard.DashboardBuilder) {
	board.WithRow(dashboard.NewRowBuilder("Controllers")).
		WithPanel(graph("Garbage collector", count, "Sweeps and deletions in the hour before each moment.",
			line{"sweeps: {{result}}", `round(sum by (result) (increase(edgeproxy_gc_sweeps_total[1h])))`},
			line{"deleted {{resource}}", `round(sum by (resource) (increase(edgeproxy_gc_deleted_total{dry_run="false"}[1h])))`})).
		WithPanel(graph("Collectable objects", count, "At the leader's last sweep. Empty if no controller runs.",
			line{"{{verdict}}", `max by (verdict) (edgeproxy_gc_objects and on (job, instance) edgeproxy_controller_leader == 1)`})).
		WithPanel(graph("Identity sync", perSecond, "Checks of pods, and writes of assignments.",
			line{"checks: {{result}}", rateBy("result", "identity_syncs_total")}, line{"{{verb}}", rateBy("verb", "identity_writes_total")}))
}

func replicas(board *dashboard.DashboardBuilder) {
	board.WithRow(dashboard.NewRowBuilder("Replicas")).
		WithPanel(number("Replicas", count, "Those that answer Prometheus.", "count(edgeproxy_connected_nodes)").Span(4)).
		WithPanel(number("Cut off", count, "Replicas that cannot reach the API server.", "sum(1 - edgeproxy_api_server_reachable)").Span(4)).
		WithPanel(number("Config rejected", count, "Replicas that did not load their changed config.", "sum(1 - edgeproxy_config_last_reload_successful)").Span(5)).
		WithPanel(number("Stale resources", count, "Resources that a replica cannot watch.", "max(edgeproxy_informers_failing)").Span(5)).
		WithPanel(number("Certificate expires in", seconds, "The serving certificate.", "min(edgeproxy_certificate_expiry_timestamp_seconds) - time()").Span(6)).
		WithPanel(graph("Nodes by replica", count, "How the connections are spread.", line{"{{instance}}", "max by (instance) (edgeproxy_connected_nodes)"})).
		WithPanel(graph("CPU", count, "Cores in use.", line{"{{instance}}", ofProxy("rate(process_cpu_seconds_total[$__rate_interval])")})).
		WithPanel(graph("Memory", binaryBytes, "Resident.", line{"{{instance}}", ofProxy("process_resident_memory_bytes")}))
}
