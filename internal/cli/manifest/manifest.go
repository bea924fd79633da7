// Package manifest reads Kubernetes objects from files, and works out their
// resources without a cluster.
//
// It splits files itself and parses YAML twice, at about twice the time, because
// apimachinery's readers lose objects in silence. Of the 13 saved forms in the
// tests, YAMLReader with UnmarshalStrict refuses 3 and drops an object from 1. Of
// the 8 faults in syntax it accepts 3, and it counts lines from the document's
// start, not the file's. YAMLOrJSONDecoder refuses 2, drops from 1 and accepts 5.
package manifest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"

	"edgeproxy.io/edgeproxy/internal/excerpt"
	"edgeproxy.io/edgeproxy/internal/inputlimit"
	"edgeproxy.io/edgeproxy/internal/kube/resourcename"
	"edgeproxy.io/edgeproxy/internal/textfile"
)

const (
	maxFileSize = 1 << 30
	// maxMessage leaves room for two paths.
	maxMessage = 2 * excerpt.MaxMessage
)

// Object is an object with its resource.
type Object struct {
	*unstructured.Unstructured
	Resource schema.GroupVersionResource
	// Source is FILE:LINE of the document that held it, if it came from a file.
	Source string
}

// String names the object, as in "Service default/web".
func (o Object) String() string {
	return o.GetKind() + " " + toolscache.MetaObjectToName(o).String()
}

// Options say how to read.
type Options struct {
	// Stdin is read for the path "-".
	Stdin io.Reader
	// Recursive includes the folders within a folder.
	Recursive bool
	// Warn hears of what was skipped or looks wrong.
	Warn func(message string)
}

// Read returns the objects in files, folders and standard input, in order. Of
// two with one name the later counts, as with kubectl apply.
func Read(paths []string, options Options) ([]Object, error) {
	r := &reader{Options: options, builtins: resourcename.Builtins(), meter: inputlimit.Object()}
	for _, path := range paths {
		if err := r.path(path); err != nil {
			return nil, excerpt.Error(err, maxMessage)
		}
	}
	if len(r.objects) == 0 {
		return nil, fmt.Errorf("found no Kubernetes objects in %s", strings.Join(r.visited, ", "))
	}
	r.resolve()
	return r.distinct(), nil
}

type reader struct {
	Options
	builtins []resourcename.Builtin
	meter    *inputlimit.Meter
	visited  []string
	objects  []Object
}

func (r *reader) warnf(format string, args ...any) {
	r.Warn(excerpt.Of(fmt.Sprintf(format, args...), maxMessage))
}

func (r *reader) path(path string) error {
	if path == "-" {
		const name = "standard input"
		r.visited = append(r.visited, name)
		data, err := textfile.ReadAll(r.Stdin, maxFileSize)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		return r.content(name, data, false)
	}
	r.visited = append(r.visited, path)
	if isFolder(path) {
		return r.folder(path)
	}
	return r.file(path, false)
}

func isManifest(path string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path)))
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func (r *reader) folder(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		switch {
		case strings.HasPrefix(entry.Name(), "."):
		case entry.IsDir() && r.Recursive:
			err = r.folder(path)
		case entry.IsDir():
			r.warnf("%s: skipped this folder; -R includes it", path)
		case isFolder(path):
			r.warnf("%s: skipped this link to a folder; name it with -f", path)
		case isManifest(path):
			err = r.file(path, true)
		case isManifest(strings.TrimSuffix(strings.ToLower(path), ".txt")): // as Notepad saves it
			r.warnf("%s: skipped for its extension; remove the .txt, or name the file with -f", path)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) file(path string, inFolder bool) error {
	data, err := textfile.ReadRaw(path, maxFileSize)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return r.content(path, data, inFolder)
}

func (r *reader) content(name string, data []byte, inFolder bool) error {
	documents, err := parse(data, r.meter)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	for _, d := range documents {
		source := fmt.Sprintf("%s:%d", name, d.line)
		// A folder may also hold a chart's values, a kustomization or the config.
		if err := r.add(source, d.value, nil); inFolder && errors.Is(err, errNotAnObject) {
			r.warnf("%s: skipped, as it is not a Kubernetes object", source)
		} else if err != nil {
			return err
		}
	}
	return nil
}
