package fleet

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"unicode"

	"edgeproxy.io/edgeproxy/internal/wire/adminapi"
	"edgeproxy.io/edgeproxy/pkg/filter"
)

// WriteText prints the explanation for a person.
func WriteText(w io.Writer, e *adminapi.Explanation) error {
	var out strings.Builder
	line := func(format string, args ...any) { out.WriteString(printable(fmt.Sprintf(format, args...)) + "\n") }

	line("Object:    %s %s, resourceVersion %s", e.Resource, strings.TrimPrefix(e.Namespace+"/"+e.Name, "/"), e.ResourceVersion)
	if e.Registered {
		line("Node:      %s", e.Node)
	} else {
		line("Node:      %s (there is no such Node, so filters see no labels or annotations)", e.Node)
	}
	line("Replica:   %s", e.Replica)
	if len(e.Filters) == 0 {
		line("Filters:   none applies to %s", e.Resource)
	} else {
		line("Filters:")
	}
	for i, s := range e.Filters {
		line("  %d. %s: %s%s", i+1, s.Name, s.Verdict, remark(s, e.Result == adminapi.ResultHeld && i == len(e.Filters)-1))
		for _, fact := range s.Reads {
			line("     read: %s", fact)
		}
		for _, warning := range s.Warnings {
			line("     warning: %s", warning)
		}
		if s.Error != "" {
			line("     error: %s", s.Error)
		}
		for text := range strings.Lines(cmp.Or(s.Summary, s.Diff)) {
			line("     %s", strings.TrimSuffix(text, "\n"))
		}
	}
	for _, note := range e.Notes {
		line("Note:      %s", note)
	}
	line("Result:    %s", e.Result)
	line("Delivery:  %s: %s", e.Delivery.State, e.Delivery.Message)
	for _, s := range e.Delivery.Subscriptions {
		line("  subscription %s: %s", s.Scope(), standing(s, e.Result))
	}
	_, err := io.WriteString(w, out.String())
	return err
}

func remark(s adminapi.Step, held bool) string {
	switch {
	case held:
		return ", and holds the object"
	case s.Verdict == filter.Failed:
		return ", and passes the object on"
	case s.Verdict == filter.Skipped:
		return ", as its nodeSelector leaves this node out"
	case s.WatchOnly:
		return ", in lists and watches only"
	default:
		return ""
	}
}

func standing(s adminapi.Subscription, result adminapi.Result) string {
	switch {
	case s.Pending:
		return "waiting to be sent"
	case s.Sent:
		return "sent"
	case !s.Selected && result != adminapi.ResultHidden && result != adminapi.ResultHeld:
		return "not selected"
	default:
		return "not sent"
	}
}

// printable keeps what objects and nodes say from steering the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}
