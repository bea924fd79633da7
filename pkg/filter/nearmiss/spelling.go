// Package nearmiss finds the labels, annotations and variables that are meant for
// a filter, but are spelt or placed so that it does not read them. It is for
// filters that implement filter.Adviser.
package nearmiss

import (
	"path"
	"strings"
	"unicode"
)

// Typo reports whether got is a misspelling of want: it differs in case or
// punctuation, or by a letter or, in a long word, two. Words whose digits differ,
// such as site-1 and site-2, are taken to differ on purpose.
func Typo(got, want string) bool {
	const shortWord, longWord = 5, 20
	a, b := fold(got), fold(want)
	if got == want || b == "" || digits(a) != digits(b) {
		return false
	}
	switch {
	case len(b) < shortWord:
		return a == b
	case len(b) < longWord:
		return withinEdits(a, b, 1)
	default:
		return withinEdits(a, b, 2)
	}
}

// LooksSame reports whether two values differ, but only in case, spaces or punctuation.
func LooksSame(got, want string) bool {
	return got != want && fold(want) != "" && fold(got) == fold(want)
}

// resembles is Typo for keys, which are often written from memory. It also accepts
// one that lacks the start of its prefix, or has much the same name after the slash.
func resembles(got, want string) bool {
	// Fewer letters, such as "topology", are shared by unrelated keys.
	const distinctive = 10
	if got == want {
		return false
	}
	cutShort := strings.Contains(got, "/") && strings.HasSuffix(want, "."+got)
	if cutShort || Typo(got, want) {
		return true
	}
	gotPrefix, gotName := path.Split(got)
	wantPrefix, wantName := path.Split(want)
	a, b := fold(gotName), fold(wantName)
	if len(b) < distinctive {
		return false
	}
	most := max(distinctive, (len(b)*3+4)/5)
	sharesMost := strings.HasPrefix(a, b[:most]) || strings.HasSuffix(a, b[len(b)-most:])
	return sharesMost || Typo(a, b) || wantPrefix != "" && gotPrefix == wantPrefix && withinEdits(a, b, 3)
}

// fold keeps the letters, in lower case, and the digits.
func fold(word string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, word)
}

func digits(word string) string {
	return strings.Join(strings.FieldsFunc(word, unicode.IsLetter), "")
}

// withinEdits reports whether at most n insertions, deletions, replacements or swaps turn a into b.
func withinEdits(a, b string, n int) bool {
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	if a == "" || b == "" || n == 0 {
		return len(a)+len(b) <= n
	}
	swapped := len(a) > 1 && len(b) > 1 && a[0] == b[1] && a[1] == b[0]
	return swapped && withinEdits(a[2:], b[2:], n-1) ||
		withinEdits(a[1:], b[1:], n-1) || withinEdits(a[1:], b, n-1) || withinEdits(a, b[1:], n-1)
}
