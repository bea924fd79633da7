package nodegroup

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"
)

func parse(t *testing.T, text string) *Group {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	g, err := Parse(data)
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func TestGroupOf(t *testing.T) {
	const (
		listsIt   = "spec: {nodes: [till]}"
		matchesIt = "spec: {matchLabels: {town: leeds}}"
		old       = `, creationTimestamp: "2020-01-01T00:00:00Z"`
		young     = `, creationTimestamp: "2021-01-01T00:00:00Z"`
		deleting  = `, deletionTimestamp: "2021-01-01T00:00:00Z"`
		hadIt     = ", status: {nodeStatuses: [{nodeName: till, selectionStatus: Succeeded}]}"
	)
	group := func(metadata, body string) string { return fmt.Sprintf("{metadata: {name: %s}, %s}", metadata, body) }
	type labels = map[string]string
	leeds := labels{"town": "leeds", "floor": ""}
	in := func(name string) labels { return Node{Labels: leeds}.In(name).Labels }
	for name, tt := range map[string]struct {
		groups []string
		labels labels
		want   string
	}{
		"listed":                    {[]string{group("a", listsIt)}, nil, "a"},
		"matched":                   {[]string{group("a", matchesIt)}, leeds, "a"},
		"either field is enough":    {[]string{group("a", "spec: {nodes: [other], matchLabels: {town: leeds}}")}, leeds, "a"},
		"every label must match":    {[]string{group("a", "spec: {matchLabels: {town: leeds, floor: one}}")}, leeds, ""},
		"an empty value matches":    {[]string{group("a", "spec: {matchLabels: {floor: ''}}")}, leeds, "a"},
		"but not an absent label":   {[]string{group("a", "spec: {matchLabels: {town: leeds, aisle: ''}}")}, leeds, ""},
		"empty matchLabels":         {[]string{group("a", "spec: {matchLabels: {}}"), group("b", "spec: null")}, leeds, ""},
		"an empty key is no name":   {[]string{group("a", "spec: {matchLabels: {'': till}}")}, leeds, ""},
		"it stays where it is":      {[]string{group("a"+old, listsIt), group("z"+young, matchesIt)}, in("z"), "z"},
		"it moves once it is free":  {[]string{group("a", listsIt), group("z", "spec: {}")}, in("z"), "a"},
		"a removed label returns":   {[]string{group("a", listsIt), group("z", listsIt)}, labels{RecordLabel: "z"}, "z"},
		"a name beats a label":      {[]string{group("a"+old, matchesIt), group("z"+young, listsIt)}, leeds, "z"},
		"its last group beats age":  {[]string{group("a"+old, listsIt), group("z"+young, listsIt+hadIt)}, nil, "z"},
		"the older wins":            {[]string{group("a"+young, listsIt), group("z"+old, listsIt)}, nil, "z"},
		"a manifest is youngest":    {[]string{group("a", listsIt), group("z"+young, listsIt)}, nil, "z"},
		"then the name":             {[]string{group("z"+old, listsIt), group("a"+old, listsIt)}, nil, "a"},
		"a group that is going":     {[]string{group("a"+deleting, listsIt)}, in("a"), ""},
		"a name of 63 characters":   {[]string{group(strings.Repeat("a", 63), listsIt)}, nil, strings.Repeat("a", 63)},
		"a longer one never wins":   {[]string{group(strings.Repeat("a", 64), listsIt), group("z", listsIt)}, nil, "z"},
		"a label set by hand":       {[]string{group("a", listsIt)}, labels{Label: "mine"}, "mine"},
		"an empty one set by hand":  {[]string{group("a", listsIt)}, labels{Label: ""}, ""},
		"ours, changed by hand":     {[]string{group("a", listsIt)}, labels{Label: "mine", RecordLabel: "a"}, "mine"},
		"our label is not matched":  {[]string{group("a", "spec: {matchLabels: {"+Label+": z}}")}, in("z"), ""},
		"our record is not matched": {[]string{group("a", "spec: {matchLabels: {"+RecordLabel+": a}}")}, in("a"), ""},
	} {
		var groups Set
		for _, text := range tt.groups {
			g := parse(t, text)
			groups.Replace(g.Name, g)
		}
		node := Node{Name: "till", Labels: tt.labels}
		got := groups.GroupOf(node)
		if got != tt.want {
			t.Errorf("%s: got %q, want %q", name, got, tt.want)
		}
		if again := groups.GroupOf(node.In(got)); again != got {
			t.Errorf("%s: the node moves on from %q to %q", name, got, again)
		}
	}
}

func TestOnlyOurLabelIsChanged(t *testing.T) {
	type labels = map[string]string
	for _, tt := range []struct {
		from  labels
		group string
		want  labels
	}{
		{nil, "a", labels{Label: "a", RecordLabel: "a"}},
		{labels{Label: "a", RecordLabel: "a", "x": "y"}, "", labels{"x": "y"}},
		{labels{Label: "a"}, "a", labels{Label: "a"}},
		{labels{Label: "a"}, "", labels{Label: "a"}},
		{labels{Label: ""}, "a", labels{Label: ""}},
		{labels{Label: "mine", RecordLabel: "a"}, "a", labels{Label: "mine"}},
	} {
		if diff := cmp.Diff(tt.want, Node{Labels: tt.from}.In(tt.group).Labels); diff != "" {
			t.Errorf("%v in %q (-want +got):\n%s", tt.from, tt.group, diff)
		}
	}
}

func TestTheIndexStaysSmall(t *testing.T) {
	var groups Set
	const count = 300
	for i := range count {
		g := parse(t, fmt.Sprintf("{metadata: {name: g%d}, spec: {nodes: [n%[1]d], matchLabels: {edge: 'true', site: s%[1]d}}}", i))
		groups.Replace(g.Name, g)
	}
	for term, found := range groups.byTerm {
		if len(found) != 1 {
			t.Errorf("%v leads to %d groups", term, len(found))
		}
	}
	for i := range count {
		groups.Replace(fmt.Sprint("g", i), nil)
	}
	if len(groups.byTerm) > 0 {
		t.Errorf("%d terms are left", len(groups.byTerm))
	}
}
