package config

import (
	"strings"
	"testing"

	"edgeproxy.io/edgeproxy/internal/inputlimit/inputtest"
)

func TestAConfigThatExpandsIsRefused(t *testing.T) {
	samples := map[string]inputtest.Sample{
		"many documents": {Text: head + strings.Repeat("---\n", 1_000_000), Cause: "more than 100000 values"},
		"many filters":   {Text: head + "filters:\n" + inputtest.Numbered("- {type: strip, name: f%d}\n", 1001), Cause: "more than 1000 filters"},
		"aliases in a list of names": {
			Text: head + "deniedNodes: [&a " + strings.Repeat("a", 100_000) + strings.Repeat(", *a", 1000) + "]", Cause: "aliases add more than",
		},
	}
	for name, sample := range inputtest.YAML() {
		samples[name] = inputtest.Sample{Text: head + sample.Text, Cause: sample.Cause}
		if indented := strings.ReplaceAll(sample.Text, "\n", "\n    "); len(indented) < maxFileSize {
			samples[name+" in an option"] = inputtest.Sample{Text: head + "filters:\n- type: custom\n  free:\n    " + indented, Cause: sample.Cause}
		}
	}
	for name, sample := range inputtest.JSON() {
		samples[name+" in JSON"] = sample
	}
	types := registry(t, customType(new(customOptions)))
	for name, sample := range samples {
		var err error
		allocated := inputtest.Allocated(func() { _, err = Parse("c.yaml", []byte(sample.Text), types) })
		if err == nil || !strings.Contains(err.Error(), sample.Cause) || !strings.HasPrefix(err.Error(), "c.yaml:") {
			t.Errorf("%s: got %.200v, want %q", name, err, sample.Cause)
		}
		if allocated > 64<<20 {
			t.Errorf("%s: the refusal allocated %d MiB", name, allocated>>20)
		}
	}
}

func TestALongKeyIsNotRepeatedForEachValue(t *testing.T) {
	var got customOptions
	text := head + "filters:\n- type: custom\n  free:\n    ? " + strings.Repeat("k", 100_000) + "\n    : {" + inputtest.Numbered("a%d: b,", 20_000) + "}\n"
	if allocated := inputtest.Allocated(func() { mustParse(t, text, customType(&got)) }); allocated > 200<<20 {
		t.Errorf("%d bytes allocated %d MiB", len(text), allocated>>20)
	}
}

func TestAFaultThatQuotesALongValueIsShort(t *testing.T) {
	_, err := Parse("c.yaml", []byte(head+"listen: "+strings.Repeat("a", 100_000)), registry(t))
	if err == nil || len(err.Error()) > 2*maxProblem || !strings.HasSuffix(err.Error(), "for every interface") {
		t.Errorf("got %.5000v", err)
	}
}
