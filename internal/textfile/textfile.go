// Package textfile turns text files, as editors and shells save them, into
// plain UTF-8.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const byteOrderMark = "\uFEFF"

// ReadRaw returns the bytes of a file of at most limit bytes. Its errors leave
// it to the caller to name the file.
func ReadRaw(path string, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, withoutPath(err)
	}
	defer func() { _ = f.Close() }()
	return ReadAll(f, limit)
}

// ReadAll is ReadRaw for a stream.
func ReadAll(r io.Reader, limit int64) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, limit+1))
	if err != nil {
		return nil, withoutPath(err)
	}
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("it is larger than %d MiB", limit>>20)
	}
	return data, nil
}

func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// Decode returns UTF-8 or UTF-16 text as UTF-8 with LF line ends and no byte
// order mark. It refuses other encodings rather than guess at them.
func Decode(data []byte) ([]byte, error) {
	if order, ok := utf16Order(data); ok {
		if len(data)%2 != 0 {
			return nil, errors.New("it is UTF-16 that ends in the middle of a character; save it again as UTF-8")
		}
		decoded, _, err := transform.Bytes(unicode.UTF16(order, unicode.UseBOM).NewDecoder(), data)
		if err != nil {
			return nil, fmt.Errorf("it is not valid UTF-16; save it as UTF-8: %w", err)
		}
		data = decoded
	}
	data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
	data = bytes.ReplaceAll(data, []byte("\r"), []byte("\n"))
	// Files joined with cat keep a mark each.
	data = bytes.ReplaceAll(data, []byte("\n"+byteOrderMark), []byte("\n"))
	data = bytes.TrimLeft(data, byteOrderMark)

	number := 0
	for line := range bytes.Lines(data) {
		if number++; !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return nil, fmt.Errorf("line %d is not UTF-8 or UTF-16 text; save the file as UTF-8", number)
		}
	}
	return data, nil
}

// utf16Order recognises UTF-16 by its mark or by a first character in ASCII.
func utf16Order(data []byte) (unicode.Endianness, bool) {
	switch {
	case len(data) < 2:
	case data[0] == 0xFF && data[1] == 0xFE, data[0] != 0 && data[1] == 0:
		return unicode.LittleEndian, true
	case data[0] == 0xFE && data[1] == 0xFF, data[0] == 0 && data[1] != 0:
		return unicode.BigEndian, true
	}
	return unicode.BigEndian, false
}

// SyntaxHint returns words to append to a YAML syntax error if the text has
// something that comes from pasting and is hard to see.
func SyntaxHint(text []byte) string {
	isJSON := bytes.HasPrefix(bytes.TrimSpace(text), []byte("{"))
	number := 0
	for line := range bytes.Lines(text) {
		switch number++; {
		case bytes.HasPrefix(line, []byte("```")):
			return fmt.Sprintf(" (line %d is a Markdown fence; remove it)", number)
		case bytes.ContainsRune(line, '\u00A0'):
			return fmt.Sprintf(" (line %d has a no-break space; use a plain one)", number)
		case !isJSON && bytes.HasPrefix(bytes.TrimLeft(line, " "), []byte("\t")):
			return fmt.Sprintf(" (line %d is indented with a tab; use spaces)", number)
		}
	}
	return ""
}
