package main

import "github.com/grafana/grafana-foundation-sdk/go/dashboard"

const (
	ofGroups = `{group=~"$group"}`
	// observed is how many seconds of the time range Prometheus has data for.
	observed = `clamp_min(time() - scalar(min(min_over_time(timestamp(edgeproxy_connected_nodes)[$__range:$__interval]))) + vector(0), 1)`
)

// aMonthOf is what a month comes to, at the rate of an amount in the time range.
func aMonthOf(amount string) string {
	return "(" + amount + ") * scalar(days_in_month()) * 86400 / scalar(" + observed + ")"
}

// named gives the nodes without a group a name, after they have been summed by group.
func named(byGroup string) string {
	return `label_replace(` + byGroup + `, "group", "(none)", "group", "")`
}

func sites(board *dashboard.DashboardBuilder) {
	const wire, byPurpose = "edgeproxy_group_wire_bytes_total" + ofGroups, "group_bytes_total" + ofGroups
	used := "sum by (group) (" + gained(wire) + ")"
	top := "topk(50, " + used + ")"
	ofTop := func(byGroup string) string { return named("(" + byGroup + ") and on (group) " + top) }
	purposes := "sum by (purpose) (" + gained("edgeproxy_"+byPurpose) + ")"
	headers := `label_replace(sum(` + gained(wire) + `) - sum(` + gained("edgeproxy_"+byPurpose) + `), "purpose", "packet headers", "", "")`
	board.WithRow(dashboard.NewRowBuilder("What the sites use, both ways and with packet headers")).
		WithPanel(number("Used", decimalBytes, "By the chosen groups in the time range. The node variable does not apply in this row.", "sum("+gained(wire)+")").Span(12)).
		WithPanel(number("A month at this rate", decimalBytes, "With the time range \"This month so far\", what this month will come to.",
			aMonthOf("sum("+gained(wire)+")")).Span(12)).
		WithPanel(rankTable("Top sites", "The 50 groups that used most in the time range.",
			column{"Used", decimalBytes, named(top)}, column{"A month at this rate", decimalBytes, ofTop(aMonthOf(used))},
			column{"Budget", decimalBytes, ofTop("max by (group) (edgeproxy_group_budget_bytes)")}).
			OverrideByName("group", link("Show this site", "/d/"+fleetUID+"?var-group=${__value.raw}&${datasource:queryparam}&${__url_time_range}")).Span(12)).
		WithPanel(rankTable("On what", "It adds up to what the chosen groups used. Overhead is handshakes, subscribing, pings and framing.",
			column{"Used", decimalBytes, purposes + " or " + headers}).Span(12)).
		WithPanel(graph("By group", bytesPerSecond, "The ten busiest groups of each moment.",
			line{"{{group}}", named("topk(10, " + rateBy("group", "group_wire_bytes_total"+ofGroups) + ")")}).Span(12)).
		WithPanel(graph("By purpose", bytesPerSecond, "Of the chosen groups, without packet headers.",
			line{"{{purpose}} {{direction}}", rateBy("purpose, direction", byPurpose)}).Span(12))
}
