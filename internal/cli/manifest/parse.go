package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	yamlv3 "go.yaml.in/yaml/v3"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"edgeproxy.io/edgeproxy/internal/inputlimit"
	"edgeproxy.io/edgeproxy/internal/textfile"
)

// document is one YAML document or JSON value that is not empty.
type document struct {
	line  int
	value any
}

// section is the text between two document markers.
type section struct {
	line int
	text []byte
}

// parse counts the file against the limits of meter, which all files share.
func parse(data []byte, meter *inputlimit.Meter) ([]document, error) {
	text, err := textfile.Decode(data)
	if err != nil {
		return nil, err
	}
	meter.AllowForManifests(len(text))
	sections, err := split(text)
	if err != nil {
		return nil, err
	}
	var documents []document
	for _, s := range sections {
		values, err := s.values(meter)
		if err != nil {
			return nil, err
		}
		if len(documents)+len(values) > inputlimit.MaxDocuments {
			return nil, tooManyDocuments()
		}
		for _, encoded := range values {
			var value any
			duplicates, err := strictjson.UnmarshalStrict(encoded, &value, strictjson.DisallowDuplicateFields)
			if err = errors.Join(append(duplicates, err)...); err != nil {
				return nil, fmt.Errorf("the document on line %d: %w", s.line, err)
			}
			if value != nil {
				documents = append(documents, document{s.line, value})
			}
		}
	}
	return documents, nil
}

func tooManyDocuments() error {
	return fmt.Errorf("it has more than %d documents; split the file", inputlimit.MaxDocuments)
}

// values returns what a section holds as JSON, if it is within the limits.
func (s section) values(meter *inputlimit.Meter) ([]json.RawMessage, error) {
	values, err := s.asJSON()
	// YAML in flow style starts like JSON.
	if len(values) == 0 {
		// On a fault of syntax asYAML fails too, before it expands an alias, and says more.
		if err := meter.YAML(s.text); inputlimit.Exceeded(err) {
			return nil, s.tooLarge(err)
		}
		return s.asYAML()
	}
	for _, value := range values {
		if err := meter.JSON(value); err != nil {
			return nil, s.tooLarge(err)
		}
	}
	return values, err
}

func (s section) tooLarge(cause error) error {
	return fmt.Errorf("the document on line %d is too large: %w", s.line, cause)
}

// split cuts text at the markers --- and ..., and drops the comments and
// directives that lead each section.
func split(text []byte) ([]section, error) {
	var sections []section
	number, open := 0, false
	for line := range bytes.Lines(text) {
		number++
		if (bytes.HasPrefix(line, []byte("---")) || bytes.HasPrefix(line, []byte("..."))) &&
			(len(line) == 3 || strings.ContainsRune(" \t\n#", rune(line[3]))) {
			line, open = bytes.TrimLeft(line[3:], " \t"), false
		}
		if !open {
			if trimmed := bytes.TrimSpace(line); len(trimmed) == 0 || trimmed[0] == '#' || bytes.HasPrefix(line, []byte("%YAML")) {
				continue
			}
			if len(sections) == inputlimit.MaxDocuments {
				return nil, tooManyDocuments()
			}
			sections, open = append(sections, section{line: number}), true
		}
		last := &sections[len(sections)-1]
		last.text = append(last.text, line...)
	}
	return sections, nil
}

// asJSON reads one JSON value or several in a row, as jq prints them. It returns
// those before a fault along with the fault.
func (s section) asJSON() ([]json.RawMessage, error) {
	if start := bytes.TrimSpace(s.text)[0]; start != '{' && start != '[' {
		return nil, nil
	}
	var values []json.RawMessage
	for rest := s.text; ; {
		decoder := json.NewDecoder(bytes.NewReader(rest))
		var value json.RawMessage
		if err := decoder.Decode(&value); errors.Is(err, io.EOF) {
			return values, nil
		} else if err != nil {
			line := s.line + bytes.Count(s.text[:len(s.text)-len(rest)], []byte("\n"))
			return values, fmt.Errorf("the value on line %d is not valid JSON: %w", line, err)
		}
		if values = append(values, value); len(values) > inputlimit.MaxDocuments {
			return values, tooManyDocuments()
		}
		rest = bytes.TrimLeft(rest[decoder.InputOffset():], " \t\n")
		for bytes.HasPrefix(rest, []byte("#")) {
			_, rest, _ = bytes.Cut(rest, []byte("\n"))
			rest = bytes.TrimLeft(rest, " \t\n")
		}
	}
}

// asYAML reads the YAML 1.1 that kubectl does.
func (s section) asYAML() ([]json.RawMessage, error) {
	value, err := convert(s.text)
	if err == nil {
		return []json.RawMessage{value}, nil
	}
	// Again in its place, so that the error has the file's line numbers.
	placed := append(bytes.Repeat([]byte("\n"), s.line-1), s.text...)
	if _, placedErr := convert(placed); placedErr != nil {
		err = placedErr
	}
	cause := strings.TrimPrefix(strings.TrimPrefix(err.Error(), "yaml: "), "unmarshal errors:\n  ")
	switch first, _, _ := strings.Cut(cause, "\n"); {
	case errors.Is(err, errTrailing):
		return nil, fmt.Errorf("the document on line %d %w", s.line, err)
	case strings.Contains(first, "already defined"):
		return nil, fmt.Errorf("%s; remove one, or put --- between two objects", first)
	case bytes.Contains(s.text, []byte("{{")):
		return nil, fmt.Errorf("the document on line %d is not valid YAML; if it is a template, expand it first", s.line)
	}
	return nil, fmt.Errorf("not valid YAML or JSON: %s%s", cause, textfile.SyntaxHint(placed))
}

var errTrailing = errors.New("is followed by text that is not part of it; check the indentation, or put --- between two objects")

// convert refuses what kubectl's parser would silently drop, most often for want
// of a ---: the first of two equal keys, and all that follows the first value.
func convert(text []byte) (json.RawMessage, error) {
	decoder := yamlv3.NewDecoder(bytes.NewReader(text))
	var root yamlv3.Node
	if err := decoder.Decode(&root); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if err := checkKeys(&root); err != nil {
		return nil, err
	}
	if !errors.Is(decoder.Decode(new(yamlv3.Node)), io.EOF) {
		return nil, errTrailing
	}
	return yaml.YAMLToJSON(text)
}

// checkKeys finds a key that a map has twice. The library's own check compares
// each key with every other.
func checkKeys(n *yamlv3.Node) error {
	if n.Kind == yamlv3.MappingNode {
		type key struct {
			kind yamlv3.Kind
			text string
		}
		lines := map[key]int{}
		for pair := range slices.Chunk(n.Content, 2) {
			k := key{pair[0].Kind, pair[0].Value}
			if first, seen := lines[k]; seen {
				return fmt.Errorf("line %d: mapping key %.100q already defined at line %d", pair[0].Line, k.text, first)
			}
			lines[k] = pair[0].Line
		}
	}
	for _, child := range n.Content {
		if err := checkKeys(child); err != nil {
			return err
		}
	}
	return nil
}
