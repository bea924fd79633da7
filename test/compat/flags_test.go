//go:build compat

package compat

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"edgeproxy.io/edgeproxy/test/rig"
)

func TestFlags(t *testing.T) {
	forEachRelease(t, func(t *testing.T, released, today build) {
		commands := compareCommand(t, released, today, nil)
		if commands < 2 {
			t.Error("found no subcommand in the release's help")
		}
	})
}

// compareCommand compares a command and its subcommands, and returns their number.
func compareCommand(t *testing.T, released, today build, command []string) int {
	name := strings.Join(append([]string{"edgeproxy"}, command...), " ")
	was, is := readHelp(t, released, command), readHelp(t, today, command)
	for flagName, old := range was.flags {
		current, exists := is.flags[flagName]
		switch {
		case !exists:
			t.Errorf("%s: the flag --%s is gone", name, flagName)
		case old.shorthand != "" && current.shorthand != old.shorthand:
			t.Errorf("%s: --%s has lost its shorthand -%s", name, flagName, old.shorthand)
		case current.takesValue != old.takesValue:
			t.Errorf("%s: --%s has changed in whether it takes a value", name, flagName)
		case current.defaultValue != old.defaultValue:
			t.Errorf("%s: the default of --%s has changed from (%s) to (%s)", name, flagName, old.defaultValue, current.defaultValue)
		}
	}
	compared := 1
	for _, subcommand := range was.subcommands {
		if !slices.Contains(is.subcommands, subcommand) {
			t.Errorf("%s: the command %s is gone", name, subcommand)
			continue
		}
		compared += compareCommand(t, released, today, append(slices.Clone(command), subcommand))
	}
	return compared
}

// help is what a command's --help lists.
type help struct {
	subcommands []string
	flags       map[string]flag // by long name, inherited ones included
}

type flag struct {
	shorthand    string
	takesValue   bool
	defaultValue string // as printed; empty for the zero value
}

func readHelp(t *testing.T, b build, command []string) help {
	text := rig.Must(b.edgeproxy(t.Context(), append(slices.Clone(command), "--help")...))(t)
	h := help{flags: map[string]flag{}}

	_, commands, _ := strings.Cut(text, "\nAvailable Commands:\n")
	commands, _, _ = strings.Cut(commands, "\n\n")
	for line := range strings.Lines(commands) {
		h.subcommands = append(h.subcommands, strings.Fields(line)[0])
	}

	// For example:   -o, --output format   the format of the List (default "yaml")
	flagLine := regexp.MustCompile(`(?m)^ +(?:-(\w), )?--([\w-]+)( \S+)?  +.*?(?:\(default (.*)\))?$`)
	_, flags, _ := strings.Cut(text, "\nFlags:\n")
	for _, match := range flagLine.FindAllStringSubmatch(flags, -1) {
		h.flags[match[2]] = flag{shorthand: match[1], takesValue: match[3] != "", defaultValue: match[4]}
	}
	if _, found := h.flags["help"]; !found {
		t.Fatalf("cannot read the flags of %s in:\n%s", b.name, text)
	}
	return h
}
