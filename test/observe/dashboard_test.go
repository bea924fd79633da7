package observe

import (
	"encoding/json"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"edgeproxy.io/edgeproxy/test/rig"
)

// board is a dashboard with a choice of group and node.
type board struct {
	Panels []struct {
		Title   string
		Targets []struct{ Expr string }
	}
	Templating struct {
		List []struct{ Name, Type, Query string }
	}
	choice *strings.Replacer
}

func openBoard(t *testing.T, name, group, node string) *board {
	t.Helper()
	b := &board{choice: strings.NewReplacer("$group", group, "$node", node,
		"$__range_s", "600", "$__range", "600s", "$__rate_interval", "5m", "$__interval", "1s")}
	rig.Check(t, json.Unmarshal([]byte(read(t, "configs/grafana/edgeproxy-"+name+".json")), b))
	return b
}

// queries returns the queries of every panel.
func (b *board) queries() (all []string) {
	for _, panel := range b.Panels {
		for _, target := range panel.Targets {
			all = append(all, b.choice.Replace(target.Expr))
		}
	}
	return all
}

// query returns the first query of the first panel with a title.
func (b *board) query(t *testing.T, title string) string {
	t.Helper()
	for _, panel := range b.Panels {
		if panel.Title == title && len(panel.Targets) > 0 {
			return b.choice.Replace(panel.Targets[0].Expr)
		}
	}
	t.Fatalf("no panel is called %q", title)
	return ""
}

// variables returns the values that each variable offers, which it asks for as Grafana does.
func (b *board) variables(t *testing.T, s server) map[string]string {
	t.Helper()
	offered := map[string]string{}
	for _, v := range b.Templating.List {
		if v.Type != "query" {
			continue
		}
		parts := regexp.MustCompile(`^label_values\((.+), (\w+)\)$`).FindStringSubmatch(b.choice.Replace(v.Query))
		if parts == nil {
			t.Fatalf("the variable %s is not a label_values query: %s", v.Name, v.Query)
		}
		offered[v.Name] = fmt.Sprint(rig.Must(call[[]string](t, s, "label/"+parts[2]+"/values", url.Values{"match[]": {parts[1]}}))(t))
	}
	return offered
}
