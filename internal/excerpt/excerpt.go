// Package excerpt shortens messages that quote a user's text, which can be of any length.
package excerpt

import (
	"fmt"
	"unicode/utf8"
)

// MaxMessage is the longest that a warning or an error may be, in bytes.
const MaxMessage = 512

// Message is Of with the limit MaxMessage.
func Message(text string) string { return Of(text, MaxMessage) }

// Of returns text if it has at most limit bytes, and otherwise leaves out its
// middle: a message starts with what is wrong, and ends with what to do. The limit
// must be 64 or more.
func Of(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	const gap = "[... %d bytes ...]"
	kept := limit - len(fmt.Sprintf(gap, len(text)))
	headEnd, tailStart := kept/2, len(text)-kept/2
	for i := 1; i < utf8.UTFMax && !utf8.RuneStart(text[headEnd]); i++ {
		headEnd--
	}
	for i := 1; i < utf8.UTFMax && !utf8.RuneStart(text[tailStart]); i++ {
		tailStart++
	}
	return text[:headEnd] + fmt.Sprintf(gap, tailStart-headEnd) + text[tailStart:]
}

// Error returns an error that wraps err, and whose text is shortened as by Of.
func Error(err error, limit int) error { return shortened{Of(err.Error(), limit), err} }

type shortened struct {
	text  string
	cause error
}

func (e shortened) Error() string { return e.text }

func (e shortened) Unwrap() error { return e.cause }
