package forward

import (
	"testing"

	"sigs.k8s.io/yaml"
)

func TestIncludes(t *testing.T) {
	const part = `{a: 1, empty: {}, list: [{name: x}, {name: z}], text: t}`
	for whole, want := range map[string]bool{
		part: true,
		`{a: 1, list: [{name: w}, {name: x, more: 1}, {name: z}], text: t, more: 1}`: true,
		`{list: [{name: x}, {name: z}], text: t}`:                                    false,
		`{a: 2, list: [{name: x}, {name: z}], text: t}`:                              false,
		`{a: 1, list: [{name: x}], text: t}`:                                         false,
		`{a: 1, list: [{name: x}, {name: w}], text: t}`:                              false,
		`{a: 1, list: [{name: x}, {name: z}], text: {t: t}}`:                         false,
		`{a: 1, list: none, text: t}`:                                                false,
	} {
		var pair [2]any
		if err := yaml.Unmarshal([]byte("["+whole+","+part+"]"), &pair); err != nil {
			t.Fatal(err)
		}
		if includes(pair[0], pair[1]) != want {
			t.Errorf("got %t for %s", !want, whole)
		}
	}
}
