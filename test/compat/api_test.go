//go:build compat

package compat

import (
	"go/importer"
	"go/token"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/exp/apidiff"

	"edgeproxy.io/edgeproxy/test/rig"
)

func TestGoAPI(t *testing.T) {
	forEachRelease(t, func(t *testing.T, released, today build) {
		for _, change := range apidiff.ModuleChanges(publicAPI(t, released), publicAPI(t, today)).Changes {
			if !change.Compatible {
				t.Errorf("incompatible change to the Go API: %s", change.Message)
			}
		}
	})
}

// publicAPI loads the packages that other modules may import, from the export
// data that the compiler wrote for them.
func publicAPI(t *testing.T, b build) *apidiff.Module {
	listing := rig.Must(run(t.Context(), b.dir, "go", "list", "-export", "-f", "{{.ImportPath}} {{.Export}}", "./pkg/...", "./cmd/edgeproxy/app"))(t)
	exportFiles := map[string]string{}
	for line := range strings.Lines(listing) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		if !strings.Contains(path+"/", "/internal/") {
			exportFiles[path] = file
		}
	}
	if len(exportFiles) == 0 {
		t.Fatalf("found no public package in %s", b.dir)
	}

	packages := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(exportFiles[path])
	})
	module := &apidiff.Module{Path: "edgeproxy.io/edgeproxy"}
	for path := range exportFiles {
		module.Packages = append(module.Packages, rig.Must(packages.Import(path))(t))
	}
	return module
}
