package main

import (
	"fmt"

	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
)

func node() *dashboard.DashboardBuilder {
	series := func(name string) string { return fmt.Sprintf(`edgeproxy_node_%s{node="$node"}`, name) }
	rate := func(counter string) string { return "sum(rate(" + series(counter+"_total") + "[$__rate_interval]))" }
	increase := func(counter string) string { return "sum(" + gained(series(counter+"_total")) + ")" }
	// The replicas that a node has left report zeros, which are not measurements.
	gauge := func(name string) string { return "max(" + series(name) + " and " + series("connected") + " == 1)" }
	// A restarted replica has no series for a node that is offline.
	connected := "max(" + series("connected") + ") or vector(0)"

	states := []dashboard.ValueMapping{{ValueMap: &dashboard.ValueMap{
		Type:    dashboard.MappingTypeValueToText,
		Options: map[string]dashboard.ValueMappingResult{"0": {Text: new("Offline")}, "1": {Text: new("Connected")}},
	}}}
	sent, saved := increase("sent_bytes"), increase("saved_bytes")
	return newBoard(nodeUID, "edgeproxy / Node", fleetUID, "Fleet").WithVariable(nodeVariable()).
		WithRow(dashboard.NewRowBuilder("Overview")).
		WithPanel(number("State", count, "Whether any replica has the node.", connected).Mappings(states)).
		WithPanel(number("Sent", decimalBytes, "To the node in the time range, TLS included.", sent)).
		WithPanel(number("Received", decimalBytes, "From the node in the time range, TLS included.", increase("received_bytes"))).
		WithPanel(number("Saved", decimalBytes, savedMeaning, saved)).
		WithPanel(number("Saved share", share, "Saved, as a share of saved and sent.", fmt.Sprintf("%s / (%[1]s + %s)", saved, sent))).
		WithPanel(number("Reconnects", count, "In the time range. The first connection to each replica does not count.", "round("+increase("reconnects")+")")).
		WithPanel(number("Used", decimalBytes, "Both ways in the time range, with packet headers.", increase("wire_bytes")).Span(8)).
		WithPanel(number("A month at this rate", decimalBytes, "With the time range \"This month so far\", what this month will come to.", aMonthOf(increase("wire_bytes"))).Span(8)).
		WithPanel(number("Certificate expires in", seconds, "By the agent's last word.", "max("+series("certificate_expiry_timestamp_seconds")+") - time()").Span(8)).
		WithRow(dashboard.NewRowBuilder("Traffic")).
		WithPanel(graph("Traffic and savings", bytesPerSecond, "TLS included.",
			line{"sent", rate("sent_bytes")}, line{"received", rate("received_bytes")}, line{"saved", rate("saved_bytes")})).
		WithPanel(graph("Objects", perSecond, "Objects, deltas and deletions sent.", line{"objects", rate("sent_objects")})).
		WithPanel(graph("Its group, by purpose", bytesPerSecond, "Both ways, for all nodes of this node's group. `edgeproxy nodes` splits one node's traffic.",
			line{"{{purpose}}", "sum by (purpose) (rate(edgeproxy_group_bytes_total[$__rate_interval]) and on (group) " + series("info") + ")"})).
		WithPanel(graph("Tunnel", bytesPerSecond, "The part of the traffic that logs, exec, port-forward and scrapes take.",
			line{"sent", rate("tunnel_sent_bytes")}, line{"received", rate("tunnel_received_bytes")}).Span(24)).
		WithRow(dashboard.NewRowBuilder("Link")).
		WithPanel(graph("Lag", seconds, "The age of the oldest unsent change.", line{"lag", gauge("lag_seconds")})).
		WithPanel(graph("Backlog", count, "Changed objects that wait to be sent.", line{"objects", gauge("backlog_objects")})).
		WithPanel(graph("Round trip", seconds, "As last measured.", line{"round trip", gauge("round_trip_seconds")})).
		WithPanel(graph("Replica", count, "1 for the replica that has the node.",
			line{"{{instance}}", "max by (instance) (" + series("connected") + ")"}).Span(12).Max(1).Decimals(0)).
		WithPanel(graph("Subscriptions", count, "Lists and watches that the node holds.", line{"subscriptions", gauge("subscriptions")}).Span(12))
}
