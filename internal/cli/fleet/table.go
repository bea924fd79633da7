package fleet

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"edgeproxy.io/edgeproxy/internal/wire/adminapi"
)

const none, unknown = "<none>", "<unknown>"

// column is one column of the table, and a key to sort by.
type column struct {
	name string
	wide bool
	text func(adminapi.Node) string
	// order puts words in alphabetical order, and the largest number first.
	order func(a, b adminapi.Node) int
}

func wordColumn(name string, word func(adminapi.Node) string) column {
	return column{
		name: name, text: func(n adminapi.Node) string { return cmp.Or(word(n), none) },
		order: func(a, b adminapi.Node) int { return cmp.Compare(word(a), word(b)) },
	}
}

func numberColumn[T cmp.Ordered](name string, number func(adminapi.Node) T, format func(T) string) column {
	return column{
		name: name, text: func(n adminapi.Node) string { return format(number(n)) },
		order: func(a, b adminapi.Node) int { return cmp.Compare(number(b), number(a)) },
	}
}

// ofConnection marks a column that means nothing for a node that is offline.
func (c column) ofConnection() column {
	text := c.text
	c.text = func(n adminapi.Node) string {
		if !n.Connected {
			return "-"
		}
		return text(n)
	}
	return c
}

func (c column) widened() column {
	c.wide = true
	return c
}

func columns(now time.Time) []column {
	count := func(n int64) string { return strconv.FormatInt(n, 10) }
	// The replica's clock may be ahead of this machine's.
	age := func(d time.Duration) string { return duration.HumanDuration(max(d, 0)) }
	return []column{
		wordColumn("name", func(n adminapi.Node) string { return n.Name }),
		wordColumn("status", status),
		numberColumn("since", func(n adminapi.Node) time.Duration { return now.Sub(n.Since) }, age),
		wordColumn("replica", func(n adminapi.Node) string { return n.Replica }),
		wordColumn("group", func(n adminapi.Node) string { return n.Group }),
		numberColumn("subscriptions", func(n adminapi.Node) int { return n.Subscriptions }, strconv.Itoa).ofConnection(),
		numberColumn("sent", func(n adminapi.Node) int64 { return n.SentBytes }, formatBytes),
		numberColumn("received", func(n adminapi.Node) int64 { return n.ReceivedBytes }, formatBytes),
		numberColumn("saved", func(n adminapi.Node) int64 { return n.SavedBytes }, formatBytes),
		numberColumn("lag", func(n adminapi.Node) float64 { return n.LagSeconds }, formatSeconds).ofConnection(),
		numberColumn("rtt", func(n adminapi.Node) float64 { return n.RoundTripSeconds }, formatSeconds).ofConnection().widened(),
		numberColumn("backlog", func(n adminapi.Node) int { return n.Backlog }, strconv.Itoa).ofConnection().widened(),
		numberColumn("objects", func(n adminapi.Node) int64 { return n.SentObjects }, count).widened(),
		numberColumn("reconnects", func(n adminapi.Node) int64 { return n.Reconnects }, count).widened(),
		{name: "resources", wide: true, text: resources},
		wordColumn("version", func(n adminapi.Node) string { return cmp.Or(n.Version, unknown) }),
		certificateColumn(now),
	}
}

// certificateColumn has the time that is left, and puts the least first.
func certificateColumn(now time.Time) column {
	return column{
		name: "certificate", order: func(a, b adminapi.Node) int { return a.CertificateExpires.Compare(b.CertificateExpires) },
		text: func(n adminapi.Node) string {
			switch {
			case n.CertificateExpires.IsZero():
				return unknown
			case n.CertificateExpires.Before(now):
				return "expired"
			default:
				return duration.HumanDuration(n.CertificateExpires.Sub(now))
			}
		},
	}
}

// SortKeys lists what Order takes.
func SortKeys() []string {
	var keys []string
	for _, c := range columns(time.Time{}) {
		if c.order != nil {
			keys = append(keys, c.name)
		}
	}
	return keys
}

// Order returns the order of a column, in which ties go by name.
func Order(key string, now time.Time) (func(a, b adminapi.Node) int, error) {
	for _, c := range columns(now) {
		if c.order != nil && strings.EqualFold(c.name, key) {
			return func(a, b adminapi.Node) int { return cmp.Or(c.order(a, b), cmp.Compare(a.Name, b.Name)) }, nil
		}
	}
	return nil, fmt.Errorf("%q is not a column to sort by; use one of %s", key, strings.Join(SortKeys(), ", "))
}

// WriteTable prints nodes as kubectl would. No cell is empty or has a space.
func WriteTable(w io.Writer, nodes []adminapi.Node, wide bool, now time.Time) error {
	shown := slices.DeleteFunc(columns(now), func(c column) bool { return c.wide && !wide })
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	row := func(cell func(column) string) {
		cells := make([]string, len(shown))
		for i, c := range shown {
			cells[i] = cell(c)
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	row(func(c column) string { return strings.ToUpper(c.name) })
	for _, n := range nodes {
		row(func(c column) string { return c.text(n) })
	}
	return table.Flush()
}

func status(n adminapi.Node) string {
	if n.Connected {
		return "Connected"
	}
	return "Offline"
}

// resources lists the bytes of each resource, the most first.
func resources(n adminapi.Node) string {
	names := slices.SortedFunc(maps.Keys(n.ResourceBytes), func(a, b string) int {
		return cmp.Or(cmp.Compare(n.ResourceBytes[b], n.ResourceBytes[a]), cmp.Compare(a, b))
	})
	for i, name := range names {
		names[i] = name + "=" + formatBytes(n.ResourceBytes[name])
	}
	return cmp.Or(strings.Join(names, ","), none)
}

// formatBytes counts in thousands, as metered links do.
func formatBytes(n int64) string {
	if n < 1000 {
		return fmt.Sprintf("%dB", n)
	}
	value, unit := float64(n)/1000, 0
	for ; value >= 999.95; unit++ {
		value /= 1000
	}
	return fmt.Sprintf("%.1f%cB", value, "kMGTPE"[unit])
}

func formatSeconds(seconds float64) string {
	switch d := time.Duration(seconds * float64(time.Second)); {
	case d == 0:
		return "0s"
	case d < time.Millisecond:
		return "<1ms"
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	default:
		return d.Round(100 * time.Millisecond).String()
	}
}
