package inputlimit

import (
	"bytes"
	"regexp"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const byteOrderMark = "\uFEFF"

// YAML measures YAML text. Text with aliases has to be parsed for that, so the
// error may also be the parser's.
func (m *Meter) YAML(text []byte) error {
	// The parser reads UTF-16 too. There is no error: what cannot be read becomes U+FFFD.
	decoded, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	s := newScanner(m, bytes.TrimRight(decoded, " \r\n"))
	if s.scan(); s.err != nil {
		s.err.Line = s.line
		return s.err
	}
	if s.line > 1 && bytes.Contains(decoded, []byte(byteOrderMark)) {
		if err := m.assumeTheWorst(decoded); err != nil {
			return err
		}
	}
	if !s.sawAlias {
		return nil
	}

	// The tree has a pointer for each alias, so it is no larger than the text.
	aliases := aliasWalk{meter: m, anchors: map[*yaml.Node]extent{}}
	documents := yaml.NewDecoder(bytes.NewReader(text))
	for first := true; ; first = false {
		var document yaml.Node
		err := documents.Decode(&document)
		if err != nil && first {
			return err
		} else if err != nil {
			return nil //nolint:nilerr // the end, or a fault at which any reader of later documents stops too
		}
		if _, err := aliases.walk(&document, 0); err != nil {
			return err
		}
	}
}

// assumeTheWorst is for text with a byte order mark inside. After one, the parser
// may drop the first character of some lines, so no scan can tell what is a scalar.
func (m *Meter) assumeTheWorst(text []byte) *Error {
	indicators := 0
	for _, indicator := range []byte(",[{-?:") {
		indicators += bytes.Count(text, []byte{indicator})
	}
	if indicators <= m.maxEntries && !regexp.MustCompile(`(?s)&[\w-].*\*[\w-]|%TAG`).Match(text) {
		return nil
	}
	err := exceeded("it has a byte order mark inside, past which its size cannot be told; remove the mark")
	before, _, _ := bytes.Cut(text, []byte(byteOrderMark))
	err.Line = 1 + bytes.Count(before, []byte("\n"))
	return err
}

// extent is the size of a node with its aliases expanded.
type extent struct{ bytes, depth int }

// aliasWalk visits each node of a tree once, and adds up what its aliases repeat.
type aliasWalk struct {
	meter   *Meter
	anchors map[*yaml.Node]extent // those that have been walked to their end
}

// walk takes a node that is inside depth lists and maps.
func (w aliasWalk) walk(n *yaml.Node, depth int) (extent, *Error) {
	if n.Kind == yaml.AliasNode {
		return w.repeat(n, depth)
	}
	levels := 0
	if n.Kind == yaml.MappingNode || n.Kind == yaml.SequenceNode {
		levels = 1
	}
	total := extent{aliasNodeBytes + len(n.Value), levels}
	if n.Style&yaml.TaggedStyle != 0 {
		total.bytes += len(n.Tag)
	}
	for _, child := range n.Content {
		e, err := w.walk(child, depth+levels)
		if err != nil {
			return e, err
		}
		total = extent{total.bytes + e.bytes, max(total.depth, levels+e.depth)}
	}
	if n.Anchor != "" {
		w.anchors[n] = total
	}
	return total, nil
}

func (w aliasWalk) repeat(alias *yaml.Node, depth int) (e extent, err *Error) {
	e, ended := w.anchors[alias.Alias]
	switch {
	case !ended:
		err = exceeded("the alias *%.60s refers to itself", alias.Value)
	case depth+e.depth > MaxDepth:
		err = tooDeep()
	default:
		err = w.meter.addAliasBytes(e.bytes)
	}
	if err != nil {
		err.Line = alias.Line
	}
	return e, err
}
