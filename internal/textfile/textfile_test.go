package textfile

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func TestDecode(t *testing.T) {
	const clean = "site: Zürich 🏔\nb: 2\n"
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	utf16 := func(order unicode.Endianness) string {
		encoded, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(crlf)
		if err != nil {
			t.Fatal(err)
		}
		return encoded
	}
	for name, saved := range map[string]string{
		"clean":           clean,
		"CRLF":            crlf,
		"CR":              strings.ReplaceAll(clean, "\n", "\r"),
		"mark":            byteOrderMark + clean,
		"two marks":       byteOrderMark + byteOrderMark + clean,
		"joined with cat": byteOrderMark + strings.Replace(clean, "\n", "\n"+byteOrderMark, 1),
		"UTF-16 LE":       utf16(unicode.LittleEndian),
		"UTF-16 BE":       utf16(unicode.BigEndian),
	} {
		if got, err := Decode([]byte(saved)); err != nil || string(got) != clean {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestDecodeRefusesOtherEncodings(t *testing.T) {
	for saved, want := range map[string]string{
		"a: 1\nsite: Z\xfcrich\n":       "line 2 is not UTF-8",
		"\xff\xfea\x00b":                "middle of a character",
		"\xff\xfe\x00\x00a\x00\x00\x00": "line 1 is not UTF-8",
		"Z\x00\xfc\x00\n\x00":           "UTF-16 without a byte order mark",
		"\x00Z\x00\xfc\x00\n":           "UTF-16 without a byte order mark",
	} {
		if _, err := Decode([]byte(saved)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", saved, err, want)
		}
	}
}

func TestReadAllIsBounded(t *testing.T) {
	if _, err := ReadAll(strings.NewReader("1234"), 4); err != nil {
		t.Errorf("at the limit: %v", err)
	}
	if _, err := ReadAll(strings.NewReader("12345"), 4); err == nil {
		t.Error("over the limit: no error")
	}
}

func TestSyntaxHint(t *testing.T) {
	for text, want := range map[string]string{
		"a:\n\tb: 1\n":     " (line 2 is indented with a tab; use spaces)",
		"a:\u00a01\n":      " (line 1 has a no-break space; use a plain one)",
		"```yaml\na: 1\n":  " (line 1 is a Markdown fence; remove it)",
		"{\n\t\"a\": 1\n}": "",

		"// note\n{\"a\": 1}":     " (line 1 has a comment, which JSON does not allow; remove it)",
		"[\n\t1, /* note */\n]":   " (line 2 has a comment, which JSON does not allow; remove it)",
		"{\"a\": \"https://b\"":   "",
		"match: |\n  // in CEL\n": "",
	} {
		if got := SyntaxHint([]byte(text)); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}
