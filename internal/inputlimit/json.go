package inputlimit

// JSON measures JSON text. It leaves the syntax to the decoder, which checks that
// before it allocates.
func (m *Meter) JSON(text []byte) error {
	n := nesting{meter: m}
	entryMayStart := false
	for i := 0; i < len(text) && n.err == nil; i++ {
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
	return asError(n.err)
}
