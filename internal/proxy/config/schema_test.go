package config

import (
	"bytes"
	"flag"
	"os"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"sigs.k8s.io/yaml"
)

const schemaFile = "../../../configs/config.schema.json"

var update = flag.Bool("update", false, "rewrite configs/config.schema.json")

func TestSchemaFileIsCurrent(t *testing.T) {
	want, err := generateSchema(registry(t))
	if err != nil {
		t.Fatal(err)
	}
	if *update {
		if err := os.WriteFile(schemaFile, want, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(schemaFile); err != nil || !bytes.Equal(got, want) {
		t.Errorf("configs/config.schema.json is out of date (%v); run: go test ./internal/proxy/config -update", err)
	}
}

func TestSchemaAgreesWithLoad(t *testing.T) {
	types := registry(t, customType(new(customOptions)))
	generated, err := generateSchema(types)
	if err != nil {
		t.Fatal(err)
	}
	decode := func(text []byte) any {
		data, err := yaml.YAMLToJSON(text)
		if err != nil {
			t.Fatal(err)
		}
		value, err := jsonschema.UnmarshalJSON(bytes.NewReader(data))
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
	compiler := jsonschema.NewCompiler()
	if err := compiler.AddResource("schema.json", decode(generated)); err != nil {
		t.Fatal(err)
	}
	schema, err := compiler.Compile("schema.json")
	if err != nil {
		t.Fatal(err)
	}

	sample, err := os.ReadFile("../../../configs/edgeproxy.yaml")
	if err != nil {
		t.Fatal(err)
	}
	for _, good := range []string{head, head + "tls:\nfilters:\n", everyKey, customConfig, string(sample)} {
		if _, err := Parse("c.yaml", []byte(good), types); err != nil {
			t.Error(err)
		}
		if err := schema.Validate(decode([]byte(good))); err != nil {
			t.Errorf("the schema refuses\n%s\n%v", good, err)
		}
	}
	for _, bad := range shapeFaults() {
		if schema.Validate(decode([]byte(bad.text))) == nil {
			t.Errorf("the schema accepts\n%s", strings.TrimPrefix(bad.text, head))
		}
	}
}
