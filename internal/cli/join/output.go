package join

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode"
)

// bootstrapToken matches a token, also one that was given to the wrong flag.
var bootstrapToken = regexp.MustCompile(`[a-z0-9]{6}\.[a-z0-9]{16}\b`)

// Redact returns an error without the token, without anything that looks like
// one, and without characters that could steer the terminal.
func Redact(err error, token string) error {
	if err == nil {
		return nil
	}
	return errors.New(bootstrapToken.ReplaceAllString(sanitize(err.Error(), token), "[token]"))
}

func sanitize(text, token string) string {
	const shortest = 8 // Anything shorter is no secret, and may be part of a word.
	if len(token) >= shortest {
		text = strings.ReplaceAll(text, token, "[token]")
	}
	return strings.Map(func(r rune) rune {
		if r != '\n' && !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, text)
}

// printer tells the user how far a command has come.
type printer struct {
	out, warnings io.Writer
	token         string
}

func (p printer) say(format string, args ...any) {
	_, _ = fmt.Fprintln(p.out, sanitize(fmt.Sprintf(format, args...), p.token))
}

func (p printer) warn(format string, args ...any) {
	_, _ = fmt.Fprintln(p.warnings, "warning:", sanitize(fmt.Sprintf(format, args...), p.token))
}
