package inputlimit

import "bytes"

// JSON measures JSON text. It leaves the syntax to the decoder, which checks that
// before it allocates.
func (m *Meter) JSON(text []byte) error {
	n := nesting{meter: m}
	entryMayStart := false
	i := 0
	for ; i < len(text) && n.err == nil; i++ {
		c := text[i]
		if c <= ' ' {
			continue
		}
		if entryMayStart && c != ']' && c != '}' {
			n.entry()
		}
		entryMayStart = c == '[' || c == '{' || c == ','
		switch c {
		case '[', '{':
			n.open()
		case ']', '}':
			n.close()
		case '"':
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
		}
	}
	if n.err != nil {
		n.err.Line = 1 + bytes.Count(text[:min(i, len(text))], []byte("\n"))
	}
	return asError(n.err)
}
