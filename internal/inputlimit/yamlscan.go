package inputlimit

import (
	"bytes"
	"strings"
)

// scanner counts the values of YAML text, and allocates nothing for them. The YAML
// libraries offer nothing short of a whole tree, which for 3 MiB of "a," takes
// hundreds of MiB.
//
// It must agree with them on where each scalar and comment ends, for all text up to
// their first syntax error; FuzzScannerAgreesWithTheParser checks that. It reports
// no such error itself.
type scanner struct {
	nesting
	text                []byte
	at, lineStart, line int

	indents       []int // the columns of the open block collections, after a -1
	flowLevel     int   // how many [ and { are open
	inFlowMap     [MaxDepth + 2]bool
	entryMayStart bool // after [, { or a comma
	keyColumn     int  // of the token on this line that a colon would make a key, or -1

	directiveBytes int
	sawAlias       bool
}

func newScanner(m *Meter, text []byte) *scanner {
	s := &scanner{nesting: nesting{meter: m}, text: text, line: 1, indents: []int{-1}, keyColumn: -1}
	// The parser skips a second byte order mark, which then takes one column.
	if s.startsWith(byteOrderMark) {
		s.at, s.lineStart = len(byteOrderMark), len(byteOrderMark)-1
	}
	return s
}

func (s *scanner) scan() {
	for s.err == nil {
		if s.skipToToken(); s.atEnd() {
			return
		}
		if s.flowLevel == 0 {
			s.closeBlocksBeyond(s.column())
		}
		c := s.peek(0)
		if s.entryMayStart && c != ']' && c != '}' {
			s.entry()
		}
		s.entryMayStart = c == '[' || c == '{' || c == ','
		s.token(c)
	}
}

func (s *scanner) token(c byte) {
	switch {
	case c == '%' && s.column() == 0:
		s.directive()
	case s.atDocumentMarker():
		s.closeBlocksBeyond(-1)
		s.value()
		s.at += len("---")
	case c == ',':
		s.at++
	case c == ']' || c == '}':
		if s.flowLevel > 0 {
			s.flowLevel--
			s.close()
		}
		s.at++
	case (c == '?' || c == ':') && s.flowLevel > 0:
		if !s.inFlowMap[s.flowLevel] { // [a: b] is a map in a list
			s.value()
		}
		s.at++
	case (c == '-' || c == '?' || c == ':') && s.blankAt(1):
		s.blockEntry(c)
	case (c == '|' || c == '>') && s.flowLevel == 0:
		s.blockScalar()
	default:
		if s.keyColumn < 0 && s.flowLevel == 0 {
			s.keyColumn = s.column()
		}
		s.possibleKey(c)
	}
}

// possibleKey reads a token with which a key can start.
func (s *scanner) possibleKey(c byte) {
	switch c {
	case '[', '{':
		s.open()
		s.flowLevel++
		s.inFlowMap[s.flowLevel] = c == '{'
		s.at++
	case '*', '&':
		s.sawAlias = s.sawAlias || c == '*'
		for s.at++; isNameByte(s.peek(0)); {
			s.at++
		}
	case '!':
		s.repeatDirectives()
		for !s.blankAt(0) {
			s.at++
		}
	case '\'', '"':
		s.quotedScalar(c)
	default:
		s.plainScalar()
	}
}

func isNameByte(c byte) bool {
	return c == '_' || c == '-' || '0' <= c && c <= '9' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'
}

func (s *scanner) directive() {
	start := s.at
	s.closeBlocksBeyond(-1)
	s.skipLine()
	s.directiveBytes += s.at - start
	s.repeatDirectives()
}

// repeatDirectives counts as an alias does, since the parser copies the prefix of
// a %TAG into each tag, and compares each %TAG with all before it.
func (s *scanner) repeatDirectives() {
	if s.err == nil {
		s.err = s.meter.addAliasBytes(s.directiveBytes)
	}
}

// blockEntry reads the indicator of a list's item, of a key or of a value.
func (s *scanner) blockEntry(indicator byte) {
	column := s.column()
	if indicator == ':' && s.keyColumn >= 0 {
		column = s.keyColumn
	}
	if s.flowLevel == 0 && column > s.indent() {
		s.indents = append(s.indents, column)
		s.open()
	}
	s.entry()
	s.keyColumn = -1
	s.at++
}

func (s *scanner) closeBlocksBeyond(column int) {
	for s.indent() > column {
		s.indents = s.indents[:len(s.indents)-1]
		s.close()
	}
}

func (s *scanner) quotedScalar(quote byte) {
	for s.at++; !s.atEnd(); {
		switch c := s.peek(0); {
		case s.skipBreak():
		case c == '\'' && quote == '\'' && s.peek(1) == '\'':
			s.at += 2
		case c == '\\' && quote == '"' && s.breakAt(1) == 0:
			s.at += 2
		case c == quote:
			s.at++
			return
		default:
			s.at++
		}
	}
}

// plainScalar reads words, also on later lines that are indented enough.
func (s *scanner) plainScalar() {
	for s.at++; ; {
		for ; !s.blankAt(0); s.at++ {
			c := s.peek(0)
			if c == ':' && s.blankAt(1) || s.flowLevel > 0 && strings.IndexByte(",?[]{}", c) >= 0 {
				return
			}
		}
		s.skipSpace()
		outdented := s.flowLevel == 0 && s.column() <= s.indent()
		if s.atEnd() || outdented || s.peek(0) == '#' || s.atDocumentMarker() {
			return
		}
	}
}

// blockScalar reads a header such as |2-, and the lines that belong to it.
func (s *scanner) blockScalar() {
	indent := 0
	for s.at++; strings.IndexByte("+-123456789", s.peek(0)) >= 0; s.at++ {
		if c := s.peek(0); c != '+' && c != '-' {
			indent = max(s.indent(), 0) + int(c-'0')
		}
	}
	// Without a digit in the header, the first line that is not empty sets the indentation.
	for widest := max(s.indent()+1, 1); ; {
		if s.skipLine(); !s.skipBreak() {
			return
		}
		for s.peek(0) == ' ' {
			s.at++
		}
		widest = max(widest, s.column())
		if s.breakAt(0) > 0 {
			continue
		}
		if indent == 0 {
			indent = widest
		}
		if s.column() < indent {
			return
		}
	}
}

func (s *scanner) skipToToken() {
	for s.skipSpace(); s.peek(0) == '#'; s.skipSpace() {
		s.skipLine()
	}
}

func (s *scanner) skipSpace() {
	for !s.atEnd() && s.blankAt(0) {
		if !s.skipBreak() {
			s.at++
		}
	}
}

// skipLine stops before the line's break.
func (s *scanner) skipLine() {
	for !s.atEnd() && s.breakAt(0) == 0 {
		s.at++
	}
}

func (s *scanner) skipBreak() bool {
	width := s.breakAt(0)
	if width > 0 {
		s.at += width
		s.line, s.lineStart, s.keyColumn = s.line+1, s.at, -1
	}
	return width > 0
}

// breakAt returns the length of the line break that is offset bytes ahead, or 0.
func (s *scanner) breakAt(offset int) int {
	switch c := s.peek(offset); {
	case c == '\r' && s.peek(offset+1) == '\n', c == 0xC2 && s.peek(offset+1) == 0x85: // the second is U+0085
		return 2
	case c == '\r', c == '\n':
		return 1
	case c == 0xE2 && s.peek(offset+1) == 0x80 && s.peek(offset+2)&^1 == 0xA8: // U+2028 and U+2029
		return 3
	default:
		return 0
	}
}

// blankAt counts a line's break and the text's end as blank.
func (s *scanner) blankAt(offset int) bool {
	c := s.peek(offset)
	return c == ' ' || c == '\t' || s.breakAt(offset) > 0 || s.at+offset >= len(s.text)
}

func (s *scanner) atDocumentMarker() bool {
	return s.column() == 0 && (s.startsWith("---") || s.startsWith("...")) && s.blankAt(3)
}

func (s *scanner) startsWith(prefix string) bool {
	return bytes.HasPrefix(s.text[s.at:], []byte(prefix))
}

func (s *scanner) peek(offset int) byte {
	if s.at+offset >= len(s.text) {
		return 0
	}
	return s.text[s.at+offset]
}

func (s *scanner) atEnd() bool { return s.at >= len(s.text) }

// column counts bytes. Where it matters, only ASCII comes before it on the line.
func (s *scanner) column() int { return s.at - s.lineStart }

func (s *scanner) indent() int { return s.indents[len(s.indents)-1] }
