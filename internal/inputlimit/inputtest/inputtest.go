// Package inputtest has input that expands, for the tests of everything that reads it.
package inputtest

import (
	"fmt"
	"runtime"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	kruntime "k8s.io/apimachinery/pkg/runtime"
)

// Sample is a text of at most 3 MiB that passes a limit on one object.
type Sample struct {
	Text string
	// Cause is part of the refusal.
	Cause string
}

const (
	values  = "values"
	aliases = "aliases add more than"
	depth   = "256 levels"
)

// Numbered joins n copies of format, which takes the number of each.
func Numbered(format string, n int) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

// JSON returns objects that have the key x.
func JSON() map[string]Sample {
	return map[string]Sample{
		"empty maps":   {`{"x":[` + strings.Repeat("{},", 1_000_000) + "{}]}", values},
		"numbers":      {`{"x":[` + strings.Repeat("1,", 1_500_000) + "1]}", values},
		"keys":         {`{"x":{` + Numbered(`"%d":1,`, 250_000) + `"a":1}}`, values},
		"nested lists": {`{"x":` + strings.Repeat("[", 1_000_000) + strings.Repeat("]", 1_000_000) + "}", depth},
		"nested maps":  {strings.Repeat(`{"x":`, 9000) + "1" + strings.Repeat("}", 9000), depth},
	}
}

// YAML returns the entries of a map in block style, each with the key x.
func YAML() map[string]Sample {
	large, manyKeys := strings.Repeat("a", 100_000), "{"+Numbered("k%d: v,", 1000)+"}"
	laughs, merges, stairs, chain := "x:\n- &a0 [a, a]\n", "x:\n- &a0 {a: a}\n", "x:\n", "x:\n- &a0 []\n"
	for i := range 300 {
		laughs += fmt.Sprintf("- &a%d [*a%d, *a%[2]d]\n", i+1, i)
		merges += fmt.Sprintf("- &a%d {<<: [*a%d, *a%[2]d]}\n", i+1, i)
		stairs += strings.Repeat(" ", i+1) + "a:\n"
		chain += fmt.Sprintf("- &a%d [*a%d]\n", i+1, i)
	}
	return map[string]Sample{
		"aliases of a scalar": {"x: [&a " + large + strings.Repeat(", *a", 1000) + "]\n", aliases},
		"aliases as keys":     {"x: [&a " + large + strings.Repeat(", {*a : 1}", 1000) + "]\n", aliases},
		"aliases of a map":    {"x: [&a " + manyKeys + strings.Repeat(", *a", 1000) + "]\n", aliases},
		"merge keys":          {"x: [&a " + manyKeys + strings.Repeat(", {<<: *a}", 1000) + "]\n", aliases},
		"nested aliases":      {laughs, aliases},
		"nested merge keys":   {merges, aliases},
		"an alias of itself":  {"x: &a [*a]\n", "refers to itself"},
		"a chain of aliases":  {chain, depth},
		"nested flow lists":   {"x: " + strings.Repeat("[", 9000) + strings.Repeat("]", 9000) + "\n", depth},
		"nested block lists":  {"x:\n" + strings.Repeat("- ", 9000) + "a\n", depth},
		"nested block maps":   {stairs, depth},
		"empty maps":          {"x: [" + strings.Repeat("{},", 1_000_000) + "]\n", values},
		"pairs in a list":     {"x: [" + strings.Repeat("a: ,", 700_000) + "]\n", values},
		"empty items":         {"x:\n" + strings.Repeat("-\n", 1_500_000), values},
		"keys":                {"x:\n" + Numbered(" k%d: v\n", 250_000), values},
	}
}

// Field returns a protobuf field that holds a string or a message.
func Field(number protowire.Number, content string) string {
	return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), content))
}

// Envelope returns a message of the core group as a body.
func Envelope(kind, message string) string {
	// Writing to memory cannot fail.
	data, _ := (&kruntime.Unknown{TypeMeta: kruntime.TypeMeta{APIVersion: "v1", Kind: kind}, Raw: []byte(message)}).Marshal()
	return "k8s\x00" + string(data)
}

// Protobuf returns bodies.
func Protobuf() map[string]Sample {
	podSpec := func(fields string) string { return Envelope("Pod", Field(2, fields)) }
	managed := func(text string) string { return Envelope("Pod", Field(1, Field(17, Field(7, Field(1, text))))) }
	return map[string]Sample{
		"empty containers":      {podSpec(strings.Repeat(Field(2, ""), 1_500_000)), values},
		"fewer, but large":      {Envelope("PodList", strings.Repeat(Field(2, ""), 9000)), values},
		"empty strings":         {podSpec(Field(2, strings.Repeat(Field(3, ""), 1_500_000))), values},
		"entries of a map":      {Envelope("ConfigMap", strings.Repeat(Field(2, ""), 1_500_000)), values},
		"packed numbers":        {podSpec(Field(14, Field(4, strings.Repeat("\x01", 3_000_000)))), values},
		"JSON in managedFields": {managed(JSON()["empty maps"].Text), values},
		"a quantity":            {podSpec(Field(32, Field(1, "cpu")+Field(2, Field(1, "1e-999999999")))), "digits"},
	}
}

// Allocated returns the bytes that the process allocated while f ran.
func Allocated(f func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int(min(after.TotalAlloc-before.TotalAlloc, 1<<31-1))
}
