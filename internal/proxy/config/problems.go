package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"edgeproxy.io/edgeproxy/internal/excerpt"
)

const (
	maxProblems = 20
	// maxProblem leaves room for CEL's errors, which quote their lines.
	maxProblem = 4 * excerpt.MaxMessage
)

// problems collects what is wrong with a file, so that one run reports it all.
type problems struct {
	file  string
	lines map[string]int // of each key and list item, by path
	found []problem
}

type problem struct {
	line int
	text string
}

// addf reports on the key at path, with the line of that key or else of its
// nearest parent in the file.
func (p *problems) addf(path, format string, args ...any) {
	known := path
	for known != "" && p.lines[known] == 0 {
		known = known[:max(strings.LastIndexAny(known, ".["), 0)]
	}
	p.addAt(p.lines[known], path, fmt.Sprintf(format, args...))
}

func (p *problems) addAt(line int, path, text string) {
	where := p.file
	if line > 0 {
		where += fmt.Sprintf(":%d", line)
	}
	if path != "" {
		where += ": " + path
	}
	p.found = append(p.found, problem{line, where + ": " + excerpt.Of(text, maxProblem)})
}

func (p *problems) err() error {
	slices.SortStableFunc(p.found, func(a, b problem) int { return cmp.Compare(a.line, b.line) })
	var errs []error
	for _, found := range p.found[:min(len(p.found), maxProblems)] {
		errs = append(errs, errors.New(found.text))
	}
	if more := len(p.found) - maxProblems; more > 0 {
		errs = append(errs, fmt.Errorf("%s: and %d more", p.file, more))
	}
	return errors.Join(errs...)
}

// accepted lists what may stand in place of a wrong word, and points out the
// entry from which it differs only in case, separators or a final s.
func accepted(wrong string, words []string) string {
	plain := func(s string) string {
		parts := strings.FieldsFunc(strings.ToLower(s), func(r rune) bool { return r == '-' || r == '_' || r == ' ' })
		return strings.TrimSuffix(strings.Join(parts, ""), "s")
	}
	wrong = plain(wrong)
	list := "accepted: " + cmp.Or(strings.Join(words, ", "), "none")
	for _, word := range words {
		if plain(word) == wrong {
			return fmt.Sprintf("write %q (%s)", word, list)
		}
	}
	return list
}
