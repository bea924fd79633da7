package status

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"k8s.io/apimachinery/pkg/util/duration"

	"edgeproxy.io/edgeproxy/internal/wire/agentstatus"
)

// WriteText prints a report from Fetch for a person.
func WriteText(w io.Writer, report *agentstatus.Report, now time.Time) error {
	var out strings.Builder
	line := func(label, format string, args ...any) {
		fmt.Fprintf(&out, "%-14s%s\n", label, fmt.Sprintf(format, args...))
	}
	line("Node:", "%s (edgeproxy %s)", report.Node, report.Version)

	link, state := report.Link, "down"
	if link.Connected {
		state = "up"
	}
	line("Link:", "%s for %s, since %s", state, span(link.Since, now), link.Since.Format(time.RFC3339))
	if link.Error != "" {
		line("", "%s", link.Error)
	}
	if link.CutOff != "" {
		line("", "%s", link.CutOff)
	}

	store := report.Store
	line("Store:", "%s in %s, %.1f MB on disk", count(store.Objects, "object"), count(store.Collections, "collection"), float64(store.Bytes)/1e6)
	if store.Error != "" {
		line("", "the disk is failing: %s", store.Error)
	}
	line("Events:", "%d queued", store.QueuedEvents)

	if certificate := report.Certificate; certificate.Error != "" {
		line("Certificate:", "none: %s", certificate.Error)
	} else {
		line("Certificate:", "expires in %s, at %s", span(now, certificate.Expires), certificate.Expires.Format(time.RFC3339))
	}

	site := report.Site
	if site != nil {
		line("Site:", "%s in %s, at %s", count(len(site.Peers), "peer"), cmp.Or(site.Group, "no group"), site.Address)
		if site.Error != "" {
			line("", "%s", site.Error)
		}
	}

	if len(report.Pods) == 0 {
		line("Pods:", "none known")
	} else {
		out.WriteString("\n" + podTable(report.Pods))
	}
	if site != nil && len(site.Peers) > 0 {
		out.WriteString("\n" + peerTable(site.Peers))
	}
	_, err := io.WriteString(w, out.String())
	return err
}

func podTable(pods []agentstatus.Pod) string {
	var out strings.Builder
	table := tabwriter.NewWriter(&out, 0, 0, 3, ' ', 0)
	_, _ = fmt.Fprintln(table, "NAMESPACE\tNAME\tREADY\tSTATUS\tRESTARTS\tIP\tREPORTED")
	for _, pod := range pods {
		reported := "yes"
		if pod.Unreported {
			reported = "no"
		}
		_, _ = fmt.Fprintf(table, "%s\t%s\t%d/%d\t%s\t%d\t%s\t%s\n", pod.Namespace, pod.Name, pod.ReadyContainers, pod.Containers,
			cmp.Or(pod.Status, "Unknown"), pod.Restarts, cmp.Or(pod.Address, "<none>"), reported)
	}
	_ = table.Flush() // a strings.Builder does not fail
	return out.String()
}

func peerTable(peers []agentstatus.Peer) string {
	var out strings.Builder
	table := tabwriter.NewWriter(&out, 0, 0, 3, ' ', 0)
	_, _ = fmt.Fprintln(table, "PEER\tADDRESS\tSTATE\tDETAIL")
	for _, peer := range peers {
		detail := cmp.Or(peer.Error, "<none>")
		if peer.State == agentstatus.PeerAlive {
			detail = fmt.Sprintf("%d of %s ready", peer.ReadyPods, count(peer.Pods, "pod"))
		}
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", peer.Node, peer.Address, peer.State, detail)
	}
	_ = table.Flush() // a strings.Builder does not fail
	return out.String()
}

func span(from, to time.Time) string { return duration.HumanDuration(max(to.Sub(from), 0)) }

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// makePrintable is for JSON too, whose encoder lets some control characters through.
func makePrintable(report *agentstatus.Report) {
	texts := []*string{&report.Node, &report.Version, &report.Link.Error, &report.Link.CutOff, &report.Store.Error, &report.Certificate.Error}
	for i := range report.Pods {
		pod := &report.Pods[i]
		texts = append(texts, &pod.Namespace, &pod.Name, &pod.Status, &pod.Address)
	}
	if site := report.Site; site != nil {
		texts = append(texts, &site.Address, &site.Group, &site.Error)
		for i := range site.Peers {
			peer := &site.Peers[i]
			texts = append(texts, &peer.Node, &peer.Address, (*string)(&peer.State), &peer.Error)
		}
	}
	for _, text := range texts {
		*text = printable(*text)
	}
}

// printable keeps what pods and servers say from steering the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, text)
}
