package excerpt_test

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"edgeproxy.io/edgeproxy/internal/excerpt"
)

func TestOfKeepsBothEnds(t *testing.T) {
	got := excerpt.Of("the value "+strings.Repeat("x", 1000)+" is wrong; use y", 64)
	if want := "the value xxxxxxxxxxxx[... 982 bytes ...]xxxxxx is wrong; use y"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestOfKeepsToItsLimitAndToWholeCharacters(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text, limit := rapid.StringN(20, 200, -1).Draw(t, "text"), rapid.IntRange(64, 128).Draw(t, "limit")
		if got := excerpt.Of(text, limit); len(got) > limit || !utf8.ValidString(got) || (got == text) != (len(text) <= limit) {
			t.Fatalf("got %q", got)
		}
	})
}

func TestErrorKeepsItsCause(t *testing.T) {
	if err := excerpt.Error(fmt.Errorf("%1000w", io.EOF), 64); !errors.Is(err, io.EOF) || len(err.Error()) > 64 {
		t.Errorf("got %v", err)
	}
}
