package inputlimit

import (
	"bytes"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
	"pgregory.net/rapid"
)

// scanned has texts with the number of values that the scanner must find.
func scanned() map[string]int {
	return map[string]int{
		"a: b\nc: [d, e, {f: g}, [], {}]\n":    8,
		"- a\n- - b\n  - c\n-\n":               5,
		"[a: b, ? c]":                          4,
		"{a, b, \"c\":d}":                      3,
		"a: x, y, [z] 'q # [1, 2]\nb: [1]":     3,
		"a: one\n  - two, 'three\nb: [1]":      3,
		"a: 'it''s [1, 2]\n  - x'\nb: [1]":     3,
		"a: \"\\\" [1, 2] \\\\\"\nb: [1]":      3,
		"a: |\n  - '[1, 2]\n\n  b: c\nb: [1]":  3,
		"a: >1-\n   x\n ' [1, 2]\nb: [1]":      3,
		"- a: |\n  b: [1]\n":                   4,
		"- &x a: |+ # '\n    \"\n  b: [1]\n":   4,
		"? |\n  '\n: [1]":                      3,
		"# '\u2028a: [1] # \"\u0085b: [1]\r\n": 4,
		"a: !!str 'b'\nc: !t,[ &d [1]\ne: *d":  4,
		"%YAML 1.1\n--- a\n--- [1]":            3,
		"\uFEFFa: |\n b: [1, 2]":               4,
	}
}

func scan(text []byte) *scanner {
	s := newScanner(Object(), text)
	s.scan()
	return s
}

func TestScannerCountsValues(t *testing.T) {
	for text, want := range scanned() {
		if s := scan([]byte(text)); s.meter.values != want || s.err != nil {
			t.Errorf("%q has %d values (%v), want %d", text, s.meter.values, s.err, want)
		}
	}
}

// count returns a tree's values, and whether it has an alias.
func count(n *yaml.Node) (values int, alias bool) {
	switch n.Kind {
	case yaml.MappingNode:
		values = len(n.Content) / 2
	case yaml.SequenceNode:
		values = len(n.Content)
	}
	alias = n.Kind == yaml.AliasNode
	for _, child := range n.Content {
		v, a := count(child)
		values, alias = values+v, alias || a
	}
	return values, alias
}

// agree fails if the scanner takes for a scalar what the parser does not, or the reverse.
func agree(t interface{ Fatalf(string, ...any) }, text []byte) {
	if bytes.HasPrefix(text, []byte{0xFF, 0xFE}) || bytes.HasPrefix(text, []byte{0xFE, 0xFF}) {
		return // Meter.YAML converts UTF-16
	}
	if bytes.Contains(text[min(1, len(text)):], []byte(byteOrderMark)) && bytes.ContainsAny(text, "\r\n\u0085\u2028\u2029") {
		return // Meter.YAML assumes the worst
	}
	var document, next yaml.Node
	documents := yaml.NewDecoder(bytes.NewReader(text))
	if documents.Decode(&document) != nil {
		return
	}
	s := scan(bytes.TrimPrefix(text, []byte("\uFEFF")))
	values, alias := count(&document)
	if s.err == nil && (s.meter.values < values || alias && !s.sawAlias) {
		t.Fatalf("%q: the scanner finds %d values and the parser %d; aliases: %t and %t", text, s.meter.values, values, s.sawAlias, alias)
	}
	// A marker counts as a value, and so does the ? of a key.
	extra := bytes.Count(text, []byte("---")) + bytes.Count(text, []byte("...")) + bytes.Count(text, []byte("?"))
	if err := documents.Decode(&next); err != nil && err.Error() == "EOF" && s.meter.values > values+extra {
		t.Fatalf("%q: the scanner finds %d values, and the parser only %d", text, s.meter.values, values)
	}
}

func TestScannerAgreesWithTheParser(t *testing.T) {
	pieces := rapid.SliceOfN(rapid.SampledFrom([]string{
		"\n", "\n ", "\n  ", "\n   ", "- ", "a: ", "b", " ", ": ", "? ", "[1, 2]", "{c: d}", "[", "]", "{", "}", ",", "'", "\"", "\\",
		"|", ">2", "|1-", " #", "#", "&x ", "*x", "!t ", "---", "\t", "\r", "\u2028", "\u0085", "\uFEFF", "é", ":", "-", "%",
	}), 1, 12)
	rapid.Check(t, func(t *rapid.T) {
		for range 200 {
			agree(t, []byte(strings.Join(pieces.Draw(t, "pieces"), "")))
		}
	})
}

func FuzzScannerAgreesWithTheParser(f *testing.F) {
	for text := range scanned() {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) { agree(t, text) })
}
