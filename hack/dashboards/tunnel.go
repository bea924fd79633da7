package main

import "github.com/grafana/grafana-foundation-sdk/go/dashboard"

func tunnel(board *dashboard.DashboardBuilder) {
	bothWays := nodeIncrease("tunnel_sent_bytes") + " + " + nodeIncrease("tunnel_received_bytes")
	board.WithRow(dashboard.NewRowBuilder("Tunnel")).
		WithPanel(nodeTable("Top nodes by streams", "The 20 nodes whose logs, execs, port-forwards and scrapes took the most in the time range.",
			column{"Both ways", decimalBytes, "topk(20, " + bothWays + everChosen + ")"})).
		WithPanel(graph("Streams' traffic", bytesPerSecond, "After compression. It is part of the traffic above.",
			line{"sent", fleetRate("tunnel_sent_bytes")}, line{"received", fleetRate("tunnel_received_bytes")})).
		WithPanel(graph("Requests for kubelets", perSecond, "Of all nodes, by result.", line{"{{result}}", rateBy("result", "tunnel_requests_total")}))
}
