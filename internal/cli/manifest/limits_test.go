package manifest

import (
	"strings"
	"testing"

	"edgeproxy.io/edgeproxy/internal/inputlimit/inputtest"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

func TestAManifestThatExpandsIsRefused(t *testing.T) {
	// Each of these documents is within the limits by itself.
	document := nodeYAML + "x: [&a " + strings.Repeat("a", 1000) + strings.Repeat(",*a", 1000) + "]\n---\n"
	pod := `{"apiVersion":"v1","kind":"Pod","metadata":{"name":"p"},"spec":`
	samples := map[string]inputtest.Sample{
		"aliases in many documents": {Text: strings.Repeat(document, 500), Cause: "aliases add more than"},
		"many YAML documents":       {Text: strings.Repeat("---\na\n", 500_000), Cause: "more than 100000 documents"},
		"many JSON documents":       {Text: strings.Repeat("{}", 1_000_000), Cause: "more than 100000 documents"},
		"many large structs":        {Text: pod + `{"containers":[` + strings.Repeat("{},", 40_000) + "{}]}}", Cause: "the Pod is too large"},
		"a quantity":                {Text: pod + `{"overhead":{"cpu":"1e-999999999"}}}`, Cause: "more than 1000 digits"},
	}
	for name, sample := range inputtest.YAML() {
		samples[name] = inputtest.Sample{Text: nodeYAML + sample.Text, Cause: sample.Cause}
	}
	for name, sample := range inputtest.JSON() {
		samples[name+" in JSON"] = sample
	}
	for name, sample := range samples {
		var err error
		allocated := inputtest.Allocated(func() { _, _, err = read(sample.Text) })
		if err == nil || !strings.Contains(err.Error(), sample.Cause) || !strings.HasPrefix(err.Error(), "standard input") {
			t.Errorf("%s: got %v, want %q", name, err, sample.Cause)
		}
		if allocated > 200<<20 {
			t.Errorf("%s: the refusal allocated %d MiB", name, allocated>>20)
		}
	}
}

// Comparing each key with every other would outlast the test's deadline.
func TestManyKeysAreRead(t *testing.T) {
	objects, _, err := read(mapYAML + inputtest.Numbered("  k%d: v\n", 150_000))
	if err != nil || cow.String(objects[0].Object, "data", "k149999") != "v" {
		t.Errorf("got %v", err)
	}
}

func TestAListMayHoldMoreThanAnObject(t *testing.T) {
	item := `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"c%d"},"data":{` + inputtest.Numbered(`"key%d":"v",`, 100) + `"a":"b"}},`
	objects, _, err := read(`{"apiVersion":"v1","kind":"List","items":[` + inputtest.Numbered(item, 3000) + "null]}")
	if err != nil || len(objects) != 3000 {
		t.Errorf("got %d objects, %v", len(objects), err)
	}
}

func TestMessagesAreShort(t *testing.T) {
	long := strings.Repeat("x", 100_000)
	_, warnings, err := read(nodeYAML + "  labels:\n    a: " + long + "\n" + inputtest.Numbered("    _%d: b\n", 20_000))
	if err != nil || len(warnings) != 1 || len(warnings[0]) > maxMessage {
		t.Errorf("got %.2000q, %v", warnings, err)
	}
	if _, _, err := read("{apiVersion: v1, metadata: {}, kind: " + long + "}"); err == nil || len(err.Error()) > maxMessage {
		t.Errorf("got %.2000v", err)
	}
}
