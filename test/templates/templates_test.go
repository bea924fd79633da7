// Package templates tests that the filters which the manual offers as templates
// work outside this module.
package templates

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"edgeproxy.io/edgeproxy/test/rig"
)

// TestCopiesPassTheirTests follows docs/custom-filters.md. In another module, the
// compiler refuses any import of edgeproxy's internal packages.
func TestCopiesPassTheirTests(t *testing.T) {
	root, module := rig.Must(rig.Root())(t), t.TempDir()
	goCommand := func(args ...string) string {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), "go", args...)
		cmd.Dir = module
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("go %s: %v\n%s", strings.Join(args, " "), err, out)
		}
		return string(out)
	}
	rig.Check(t, os.CopyFS(module, os.DirFS(filepath.Join(root, "examples", "custom-filter"))))
	goCommand("mod", "edit", "-replace", "edgeproxy.io/edgeproxy="+root)

	for _, name := range []string{"topology", "sidecar"} {
		rig.Check(t, os.CopyFS(filepath.Join(module, name), os.DirFS(filepath.Join(root, "pkg", "filter", name))))
		if out := goCommand("test", "-v", "./"+name); !strings.Contains(out, "--- PASS") {
			t.Errorf("the copy of %s ran no test:\n%s", name, out)
		}
		original := "edgeproxy.io/edgeproxy/pkg/filter/" + name + "\n"
		if strings.Contains(goCommand("list", "-deps", "-test", "./"+name), original) {
			t.Errorf("the copy of %s imports the original, so its tests may not be testing the copy", name)
		}
	}
}
