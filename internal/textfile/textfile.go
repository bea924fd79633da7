// Package textfile turns text files, as editors and shells save them, into
// plain UTF-8. Only a byte order mark selects another encoding; none is guessed.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const byteOrderMark = "\uFEFF"

// Read returns the text of a file of at most limit bytes, as Decode gives it.
// Its errors leave it to the caller to name the file.
func Read(path string, limit int64) ([]byte, error) {
	data, err := ReadRaw(path, limit)
	if err != nil {
		return nil, err
	}
	return Decode(data)
}

// ReadRaw is Read without the decoding.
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

// Normalize returns text with LF line ends and no byte order mark. It turns
// UTF-16 that starts with a mark into UTF-8, and passes other bytes unchecked.
func Normalize(data []byte) []byte {
	// There is no error: the decoder writes U+FFFD for what it cannot read.
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	// Files joined with cat keep a mark each, the empty ones too.
	text = bytes.ReplaceAll(text, []byte("\n"+byteOrderMark), []byte("\n"))
	return bytes.TrimLeft(text, byteOrderMark)
}

// Decode is Normalize, but refuses a result that is not UTF-8 text.
func Decode(data []byte) ([]byte, error) {
	text := Normalize(data)
	number := 0
	for line := range bytes.Lines(text) {
		number++
		switch {
		case bytes.IndexByte(line, 0) >= 0:
			return nil, fmt.Errorf("line %d is not UTF-8: it has a zero byte, as UTF-16 without a byte order mark does; save the file as UTF-8", number)
		case !utf8.Valid(line):
			return nil, fmt.Errorf("line %d is not UTF-8; save the file as UTF-8", number)
		}
	}
	if unreadable := []byte("\uFFFD"); bytes.HasSuffix(text, unreadable) && !bytes.HasSuffix(data, unreadable) {
		return nil, errors.New("it is UTF-16 that ends in the middle of a character; save it again as UTF-8")
	}
	return text, nil
}

// SyntaxHint returns words to append to a YAML syntax error if the text has
// something that comes from pasting and is hard to see.
func SyntaxHint(text []byte) string {
	// JSON starts with a bracket, or with a comment that it may not have.
	isJSON := bytes.IndexAny(bytes.TrimSpace(text), "{[/") == 0
	comment := regexp.MustCompile(`(^|\s)/[/*]`)
	number := 0
	for line := range bytes.Lines(text) {
		number++
		switch {
		case bytes.HasPrefix(line, []byte("```")):
			return fmt.Sprintf(" (line %d is a Markdown fence; remove it)", number)
		case bytes.ContainsRune(line, '\u00A0'):
			return fmt.Sprintf(" (line %d has a no-break space; use a plain one)", number)
		case isJSON && comment.Match(line):
			return fmt.Sprintf(" (line %d has a comment, which JSON does not allow; remove it)", number)
		case !isJSON && bytes.HasPrefix(bytes.TrimLeft(line, " "), []byte("\t")):
			return fmt.Sprintf(" (line %d is indented with a tab; use spaces)", number)
		}
	}
	return ""
}
