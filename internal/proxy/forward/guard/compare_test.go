package guard

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"
)

func parse(t *testing.T, text string) (object map[string]any) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(text), &object); err != nil {
		t.Fatal(err)
	}
	return object
}

func TestDifferences(t *testing.T) {
	got := differences(nil,
		parse(t, `{same: 1, list: [1, 2], data: {kept: a, hidden: b}, metadata: {}, gone: {x: 1}}`),
		parse(t, `{same: 1, list: [1], data: {kept: a}, metadata: {annotations: {added: c}}}`))
	if want := "[[data hidden] [gone x] [list] [metadata annotations added]]"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}

func TestEquivalent(t *testing.T) {
	for _, c := range []struct {
		a, b string
		want bool
	}{
		{`{a: [{b: 1}]}`, `{a: [{b: 1, resources: {}, time: null, list: []}]}`, true},
		{`{a: [1, 2]}`, `{a: [2, 1]}`, false},
		{`{a: ""}`, `{}`, false},
		{`{a: {}}`, `{a: 1}`, false},
		{`{a: []}`, `{a: [null]}`, false},
	} {
		if a, b := parse(t, c.a), parse(t, c.b); equivalent(a, b) != c.want || equivalent(b, a) != c.want {
			t.Errorf("%s and %s: want %t", c.a, c.b, c.want)
		}
	}
}

func TestRestore(t *testing.T) {
	for name, c := range map[string]struct{ before, after, body, want string }{
		"a map that went with its last key": {
			`{metadata: {annotations: {last: x}}}`, `{metadata: {}}`, `{metadata: {name: a}}`, `{metadata: {name: a, annotations: {last: x}}}`,
		},
		"the writer's own value wins":              {`{metadata: {}, a: 1}`, `{metadata: {}}`, `{a: 2}`, `{a: 2}`},
		"the writer's removal stands":              {`{metadata: {}, m: {a: 1, b: 2}}`, `{metadata: {}, m: {a: 1}}`, `{m: {}}`, `{m: {b: 2}}`},
		"managedFields are left to the API server": {`{metadata: {managedFields: [1]}}`, `{metadata: {}}`, `{a: 1}`, `{a: 1}`},
		"items are found by name": {
			`{metadata: {}, l: [{name: a, s: 1}, {name: b, s: 2}]}`, `{metadata: {}, l: [{name: a}, {name: b}]}`,
			`{l: [{name: c}, {name: b, v: 1}]}`, `{l: [{name: c}, {name: b, v: 1, s: 2}]}`,
		},
		"items are found by content, then place": {
			`{metadata: {}, l: [{v: 1, s: 1}, {v: 2, s: 2}]}`, `{metadata: {}, l: [{v: 1}, {v: 2}]}`,
			`{l: [{v: 1}, {v: 3}]}`, `{l: [{v: 1, s: 1}, {v: 3, s: 2}]}`,
		},
		"removed items come back": {`{metadata: {}, l: [1, 2]}`, `{metadata: {}, l: []}`, `{}`, `{l: [1, 2]}`},
	} {
		body := parse(t, c.body)
		got, changed := restoreObject(parse(t, c.before), parse(t, c.after), body)
		if diff := cmp.Diff(parse(t, c.want), got); diff != "" || changed == (c.body == c.want) {
			t.Errorf("%s: changed is %t: %s", name, changed, diff)
		}
		if !cmp.Equal(body, parse(t, c.body)) {
			t.Errorf("%s: the body was changed in place", name)
		}
	}
}

func TestRestoringAListCostsInProportionToTheBody(t *testing.T) {
	var before, after, body []any
	for i := range 1000 {
		before = append(before, map[string]any{"ip": fmt.Sprint(i), "stripped": true})
		after = append(after, map[string]any{"ip": fmt.Sprint(i)})
		body = append(body, map[string]any{"ip": "other"}, map[string]any{"ip": fmt.Sprint(i), "empty": []any{}})
	}
	var restored []any
	if allocations := testing.AllocsPerRun(1, func() { restored, _ = restoreList(before, after, body) }); allocations > 100*float64(len(body)) {
		t.Errorf("%d items took %.0f allocations", len(body), allocations)
	}
	if got, want := fmt.Sprint(restored[1998:]), "[map[ip:other] map[empty:[] ip:999 stripped:true]]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
