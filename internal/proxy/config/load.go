package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"edgeproxy.io/edgeproxy/internal/excerpt"
	"edgeproxy.io/edgeproxy/internal/inputlimit"
	"edgeproxy.io/edgeproxy/internal/textfile"
	"edgeproxy.io/edgeproxy/pkg/filter"
)

const (
	maxFileSize = 4 << 20
	header      = "a config starts with `apiVersion: " + APIVersion + "` and `kind: " + Kind + "`"
)

// Load reads a config file and builds its filters. The error lists every fault
// found, each as FILE:LINE: KEY: what is wrong.
func Load(path string, registry *filter.Registry) (*Config, error) {
	content, err := textfile.ReadRaw(path, maxFileSize)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return Parse(path, content, registry)
}

// Parse is Load for content that is already read.
func Parse(path string, content []byte, registry *filter.Registry) (*Config, error) {
	root, err := onlyDocument(content)
	if limit, ok := errors.AsType[*inputlimit.Error](err); ok {
		return nil, fmt.Errorf("%s:%d: the file is too large: %w", path, limit.Line, err)
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", path, excerpt.Error(err, excerpt.MaxMessage))
	}
	c := Default()
	c.source = source{path, content, registry}
	d := &decoder{problems: problems{file: path, lines: map[string]int{}}}

	members := d.members(root, "")
	// Every key of some other kind of file would be wrong; say only that.
	if kind := find(members, "kind"); kind != nil && kind.Kind == yaml.ScalarNode && kind.Value != Kind {
		d.addf("kind", "found %s, but %s", describe(kind), header)
		return nil, d.err()
	}
	for _, key := range []string{"apiVersion", "kind"} {
		if find(members, key) == nil {
			d.addf(key, "missing; %s", header)
		}
	}
	filled := d.fill(members, "", []string{"filters"}, c)
	if filled {
		c.check(&d.problems)
	}
	if filters := find(members, "filters"); filters != nil {
		c.Steps = d.steps(filters, registry)
		c.definitions = d.definitions
	}
	if filled {
		d.checkIdentityScope(c.Controllers.IdentitySync)
	}
	if err := d.err(); err != nil {
		return nil, err
	}

	for _, file := range []*string{&c.TLS.CertFile, &c.TLS.KeyFile, &c.TLS.ClientCAFile, &c.Tunnel.CertFile, &c.Tunnel.KeyFile} {
		if *file != "" && !filepath.IsAbs(*file) {
			if *file, err = filepath.Abs(filepath.Join(filepath.Dir(path), *file)); err != nil {
				return nil, fmt.Errorf("%s: %w", path, err)
			}
		}
	}
	return c, nil
}

func find(members []member, key string) *yaml.Node {
	if i := slices.IndexFunc(members, func(m member) bool { return m.key == key }); i >= 0 {
		return members[i].value
	}
	return nil
}

// onlyDocument returns the mapping in the one YAML document that is not empty.
func onlyDocument(content []byte) (*yaml.Node, error) {
	text, err := textfile.Decode(content)
	if err != nil {
		return nil, err
	}
	asYAML, err := requoteJSON(text)
	if err != nil {
		return nil, err
	}
	// A fault of syntax shows again below.
	if err := inputlimit.Config().YAML(asYAML); inputlimit.Exceeded(err) {
		return nil, err
	}
	var root *yaml.Node
	for documents := yaml.NewDecoder(bytes.NewReader(asYAML)); ; {
		var document yaml.Node
		switch err := documents.Decode(&document); {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, errors.New("the file is empty; " + header)
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, fmt.Errorf("not valid YAML or JSON: %s%s", strings.TrimPrefix(err.Error(), "yaml: "), textfile.SyntaxHint(text))
		case len(document.Content) == 0 || isNull(document.Content[0]):
		case root != nil:
			return nil, fmt.Errorf("a second YAML document starts on line %d; a config is one document", document.Content[0].Line)
		case document.Content[0].Kind != yaml.MappingNode:
			return nil, fmt.Errorf("the file holds %s, but %s", describe(document.Content[0]), header)
		default:
			root = document.Content[0]
		}
	}
}

// requoteJSON spells the strings of a JSON file without the escapes that the YAML
// parser lacks: \/ and surrogate pairs. Lines keep their numbers.
func requoteJSON(text []byte) ([]byte, error) {
	if !json.Valid(text) {
		return text, nil
	}
	if err := inputlimit.Config().JSON(text); err != nil {
		return nil, err
	}
	return regexp.MustCompile(`"(?:[^"\\]|\\.)*"`).ReplaceAllFunc(text, func(literal []byte) []byte {
		var value string
		_ = json.Unmarshal(literal, &value) // part of a valid file
		return strconv.AppendQuote(nil, value)
	}), nil
}
