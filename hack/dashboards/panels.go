package main

import (
	"github.com/grafana/grafana-foundation-sdk/go/cog"
	"github.com/grafana/grafana-foundation-sdk/go/cog/variants"
	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/prometheus"
	"github.com/grafana/grafana-foundation-sdk/go/stat"
	"github.com/grafana/grafana-foundation-sdk/go/table"
	"github.com/grafana/grafana-foundation-sdk/go/timeseries"
)

const (
	fleetUID = "edgeproxy-fleet"
	nodeUID  = "edgeproxy-node"
)

// Grafana's names of units. Links are sold in decimal bytes.
const (
	count          = "short"
	decimalBytes   = "decbytes"
	binaryBytes    = "bytes"
	bytesPerSecond = "Bps"
	perSecond      = "ops"
	seconds        = "s"
	share          = "percentunit"
)

const savedMeaning = "Against sending each change whole and unfiltered, as JSON. That is not what a directly connected node would be sent, " +
	"which is less: it gets protobuf, and large lists compressed."

func source() common.DataSourceRef {
	return common.DataSourceRef{Type: new("prometheus"), Uid: new("${datasource}")}
}

// newBoard starts a dashboard with the data source and group variables, and a link to the other one.
func newBoard(uid, title, otherUID, otherTitle string) *dashboard.DashboardBuilder {
	group := variable("group", "Group", "label_values(edgeproxy_group_wire_bytes_total, group)").
		Multi(true).IncludeAll(true).AllValue(".*") // which also matches nodes without a group
	return dashboard.NewDashboardBuilder(title).Uid(uid).Tags([]string{"edgeproxy"}).
		Time("now-6h", "now").Refresh("1m").Tooltip(dashboard.DashboardCursorSyncCrosshair).
		Link(dashboard.NewDashboardLinkBuilder(otherTitle).Type(dashboard.DashboardLinkTypeLink).Icon("dashboard").
			Url("/d/" + otherUID + "?${datasource:queryparam}&${group:queryparam}").KeepTime(true)).
		WithVariable(dashboard.NewDatasourceVariableBuilder("datasource").Label("Data source").Type("prometheus")).
		WithVariable(group)
}

func variable(name, label, query string) *dashboard.QueryVariableBuilder {
	return dashboard.NewQueryVariableBuilder(name).Label(label).Datasource(source()).
		Query(dashboard.StringOrMap{String: &query}).
		Refresh(dashboard.VariableRefreshOnTimeRangeChanged).Sort(dashboard.VariableSortAlphabeticalAsc)
}

func nodeVariable() *dashboard.QueryVariableBuilder {
	return variable("node", "Node", `label_values(edgeproxy_node_info{group=~"$group"}, node)`)
}

// nodeURL leads to the drill-down of the node that a Grafana variable names.
func nodeURL(node string) string {
	return "/d/" + nodeUID + "?var-node=" + node + "&${datasource:queryparam}&${__url_time_range}"
}

func refID(i int) string { return string(rune('A' + i)) }

func query(i int, expr string) *prometheus.DataqueryBuilder {
	return prometheus.NewDataqueryBuilder().RefId(refID(i)).Datasource(source()).Expr(expr)
}

// number is a single figure, a sixth of a row wide.
func number(title, unit, description, expr string) *stat.PanelBuilder {
	return stat.NewPanelBuilder().Title(title).Description(description).Unit(unit).Datasource(source()).Span(4).Height(4).
		ColorMode(common.BigValueColorModeNone).GraphMode(common.BigValueGraphModeNone).
		ReduceOptions(common.NewReduceDataOptionsBuilder().Calcs([]string{"lastNotNull"})).
		WithTarget(query(0, expr).Instant())
}

// line is one query of a graph.
type line struct{ legend, expr string }

// graph is a third of a row wide.
func graph(title, unit, description string, lines ...line) *timeseries.PanelBuilder {
	var targets []cog.Builder[variants.Dataquery]
	for i, l := range lines {
		targets = append(targets, query(i, l.expr).Range().LegendFormat(l.legend))
	}
	return timeseries.NewPanelBuilder().Title(title).Description(description).Unit(unit).Datasource(source()).Span(8).Height(8).
		Min(0).FillOpacity(10).Targets(targets).
		Legend(common.NewVizLegendOptionsBuilder().ShowLegend(true).DisplayMode(common.LegendDisplayModeList).Placement(common.LegendPlacementBottom)).
		Tooltip(common.NewVizTooltipOptionsBuilder().Mode(common.TooltipDisplayModeMulti).Sort(common.SortOrderDescending))
}

// column is one query of a table.
type column struct{ title, unit, expr string }

func link(title, url string) []dashboard.DynamicConfigValue {
	return []dashboard.DynamicConfigValue{{Id: "links", Value: []map[string]string{{"title": title, "url": url}}}}
}

// nodeTable is a rankTable with a row for each node, and a link to it.
func nodeTable(title, description string, columns ...column) *table.PanelBuilder {
	return rankTable(title, description, columns...).OverrideByName("node", link("Open this node", nodeURL("${__value.raw}")))
}

// rankTable is sorted by its first column. The queries must return the same labels, so that their rows merge.
func rankTable(title, description string, columns ...column) *table.PanelBuilder {
	panel := table.NewPanelBuilder().Title(title).Description(description).Datasource(source()).Span(8).Height(8).
		SortBy([]cog.Builder[common.TableSortByFieldState]{common.NewTableSortByFieldStateBuilder().DisplayName(columns[0].title).Desc(true)})
	names := map[string]string{}
	for i, c := range columns {
		// Grafana tells the values apart only if there are several.
		field := "Value"
		if len(columns) > 1 {
			field += " #" + refID(i)
		}
		names[field] = c.title
		panel.WithTarget(query(i, c.expr).Instant().Format(prometheus.PromQueryFormatTable)).
			OverrideByName(c.title, []dashboard.DynamicConfigValue{{Id: "unit", Value: c.unit}})
	}
	return panel.
		WithTransformation(dashboard.DataTransformerConfig{Id: "merge", Options: struct{}{}}).
		WithTransformation(dashboard.DataTransformerConfig{Id: "organize", Options: map[string]any{
			"excludeByName": map[string]bool{"Time": true}, "renameByName": names,
		}})
}
