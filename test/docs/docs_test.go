package docs

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"edgeproxy.io/edgeproxy/internal/proxy/config"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/builtin"
	"edgeproxy.io/edgeproxy/test/rig"
)

const (
	root   = "../.."
	header = "apiVersion: " + config.APIVersion + "\nkind: " + config.Kind + "\n"
)

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(root, path))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// block is a fenced block of a Markdown page.
type block struct{ language, text string }

func blocks(page string) []block {
	var all []block
	indent, inside := "", false
	for line := range strings.Lines(page) {
		before, language, fence := strings.Cut(line, "```")
		switch fence = fence && strings.TrimSpace(before) == ""; {
		case fence && !inside:
			all = append(all, block{language: strings.TrimSpace(language)})
			indent, inside = before, true
		case fence:
			inside = false
		case inside:
			all[len(all)-1].text += strings.TrimPrefix(line, indent)
		}
	}
	return all
}

// asConfig completes a config, some of its sections or a list of filters into a
// whole file. Anything else is not a config example.
func asConfig(text string) (string, bool) {
	switch {
	case regexp.MustCompile(`(?m)^kind: ProxyConfig\b`).MatchString(text):
		return text, true
	case regexp.MustCompile(`\A(#.*\n)*(filters|controllers|deniedNodes|limits|peers):`).MatchString(text):
		return header + text, true
	case regexp.MustCompile(`\A(#.*\n)* *- type: `).MatchString(text):
		return header + "filters:\n" + text, true
	default:
		return "", false
	}
}

func registry(t *testing.T) *filter.Registry {
	t.Helper()
	r, err := filter.NewRegistry(builtin.Types()...)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestEveryConfigExampleLoads(t *testing.T) {
	// The custom filter's own test loads its config, which needs its binary.
	custom := read(t, "examples/custom-filter/config.yaml")
	var loaded []string
	err := fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		top, _, _ := strings.Cut(path, "/")
		wanted := slices.Contains([]string{".", "README.md", "docs", "configs"}, top)
		var examples []block
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (!wanted || entry.Name() == "templates"):
			return fs.SkipDir
		case wanted && strings.HasSuffix(path, ".md"):
			examples = blocks(read(t, path))
		case wanted && strings.HasSuffix(path, ".yaml"):
			examples = []block{{"yaml", read(t, path)}}
		}
		for _, b := range examples {
			if text, ok := asConfig(b.text); ok && b.language == "yaml" && text != custom {
				if _, err := config.Parse(path, []byte(text), registry(t)); err != nil {
					t.Errorf("%v\nin the example\n%s", err, text)
				}
				loaded = append(loaded, path)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{"configs/edgeproxy.yaml", "docs/configuration.md", "docs/cookbook.md", "docs/filters/cel.md"} {
		if !slices.Contains(loaded, path) {
			t.Errorf("found no example in %s", path)
		}
	}
}

// TestCookbook saves each YAML block under the name in its first line, and runs
// each console block.
func TestCookbook(t *testing.T) {
	page := blocks(read(t, "docs/cookbook.md"))
	binary := rig.Must(rig.Edgeproxy())(t)
	t.Chdir(t.TempDir())
	unused := map[string]bool{}
	for _, b := range page {
		first, rest, _ := strings.Cut(b.text, "\n")
		if name, ok := strings.CutPrefix(first, "# "); ok && b.language == "yaml" {
			if err := os.WriteFile(name, []byte(rest), 0o600); err != nil {
				t.Fatal(err)
			}
			unused[name] = true
			continue
		}
		if b.language != "console" {
			t.Fatalf("this block is neither a named file nor a session:\n%s", b.text)
		}
		for _, run := range strings.Split("\n"+b.text, "\n$ edgeproxy ")[1:] {
			line, want, _ := strings.Cut(run, "\n")
			out, err := exec.CommandContext(t.Context(), binary, strings.Fields(line)...).CombinedOutput()
			if err != nil {
				t.Errorf("%s: %v", line, err)
			}
			if diff := cmp.Diff(strings.TrimSpace(want), strings.TrimSpace(string(out))); diff != "" {
				t.Errorf("%s (-page +got):\n%s", line, diff)
			}
			for _, arg := range strings.Fields(line) {
				delete(unused, arg)
			}
		}
	}
	if len(page) == 0 || len(unused) > 0 {
		t.Errorf("of %d blocks, no command uses %v", len(page), unused)
	}
}

func TestTheReferenceNamesEveryKey(t *testing.T) {
	page := read(t, "docs/configuration.md")
	type node struct{ Properties map[string]node }
	var schema node
	if err := yaml.Unmarshal([]byte(read(t, "configs/config.schema.json")), &schema); err != nil || len(schema.Properties) == 0 {
		t.Fatalf("the schema has no keys: %v", err)
	}
	var check func(path string, n node)
	check = func(path string, n node) {
		if len(n.Properties) == 0 && !strings.Contains(page, "`"+path[1:]+"`") {
			t.Errorf("docs/configuration.md does not describe %s", path[1:])
		}
		for key, child := range n.Properties {
			check(path+"."+key, child)
		}
	}
	check("", schema)
	for _, filterType := range builtin.Types() {
		if !strings.Contains(page, "`"+filterType.Name()+"`") {
			t.Errorf("docs/configuration.md does not name the filter type %s", filterType.Name())
		}
	}
}

func TestTheCustomFilterPageQuotesTheExample(t *testing.T) {
	page := blocks(read(t, "docs/custom-filters.md"))
	for _, path := range []string{"examples/custom-filter/main.go", "examples/custom-filter/tenant_test.go", "examples/custom-filter/config.yaml"} {
		want := read(t, path)
		if !slices.ContainsFunc(page, func(b block) bool { return b.text == want }) {
			t.Errorf("docs/custom-filters.md does not quote %s as it is", path)
		}
	}
}
