// Command bench measures edgeproxy beside nodes that watch the API server
// directly, checks what every node ends up with, and prints one table.
//
// Etcd, the API server and the proxy are processes of their own. The nodes are
// simulated in this one, each with its own certificate and TLS connection.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

const allWorkloads = "fleet,services,reconnect,agent,slow,large,ballast,flip,storm,broadcast,pods"

type options struct {
	sizes                []int
	workloads            []string
	binary               string
	groupSize            int
	services             []int
	podsPerNode          int
	churn                int
	window, directWindow time.Duration
	updates              int
	rounds               int
	pods                 int
	largeEndpoints       int
	ballast              int
	directLimit          int
	rest                 time.Duration
	profileDir           string
}

func (o options) runs(workloads ...string) bool {
	return slices.ContainsFunc(workloads, func(w string) bool { return slices.Contains(o.workloads, w) })
}

func parseOptions(args []string, usage io.Writer) (o options, err error) {
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(usage)
	sizes := flags.String("nodes", "1000", "the numbers of nodes, such as 100,1000,10000; each gets a new cluster")
	workloads := flags.String("workloads", allWorkloads, "the workloads to run")
	flags.StringVar(&o.binary, "binary", "", "run this `program` as the proxy and the agent, in place of a build of the checkout")
	flags.IntVar(&o.groupSize, "group-size", 20, "nodes in a group")
	serviceCounts := flags.String("services", "1000,10000", "the numbers of Services in services, reconnect and agent; fleet and slow take the smallest")
	flags.IntVar(&o.podsPerNode, "pods-per-node", 30, "pods on each node in fleet, at least 2")
	flags.IntVar(&o.churn, "churn", 6, "changes a minute to Services and slices in fleet")
	flags.DurationVar(&o.window, "window", longestRecheck, "how long fleet is measured through the proxy")
	flags.DurationVar(&o.directWindow, "direct-window", 2*time.Minute, "how long fleet is measured with direct watches, and with none")
	flags.IntVar(&o.largeEndpoints, "large-endpoints", 5000, fmt.Sprintf("endpoints in large, in slices of %d; it has four nodes for each slice", flipEndpoints))
	flags.IntVar(&o.ballast, "ballast", 5000, "unused Secrets in ballast")
	flags.IntVar(&o.updates, "updates", 100, fmt.Sprintf("measured updates in each workload; pods makes %d times as many", podUpdateFactor))
	flags.IntVar(&o.rounds, "rounds", 3, "how often services and slow repeat an event, of which the median counts")
	flags.IntVar(&o.pods, "pods", 20000, "pods in the pods workload")
	flags.IntVar(&o.directLimit, "direct-limit", 1000, "measure no direct watches above this number of nodes")
	flags.DurationVar(&o.rest, "rest", 6*time.Second, "the wait before links are dropped, memory is read or a window begins")
	flags.StringVar(&o.profileDir, "profile", "", "write CPU and heap profiles of each phase to this `folder`, which disturbs the figures")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	if flags.NArg() > 0 {
		return o, fmt.Errorf("unexpected argument %q; see -help", flags.Arg(0))
	}
	if o.sizes, err = parseSizes("-nodes", *sizes); err != nil {
		return o, err
	}
	if o.services, err = parseSizes("-services", *serviceCounts); err != nil {
		return o, err
	}
	for workload := range strings.SplitSeq(*workloads, ",") {
		workload = strings.TrimSpace(workload)
		if !slices.Contains(strings.Split(allWorkloads, ","), workload) {
			return o, fmt.Errorf("-workloads: %q is not one of %s", workload, allWorkloads)
		}
		o.workloads = append(o.workloads, workload)
	}
	switch {
	case min(o.updates, o.rounds, o.pods, o.groupSize, o.ballast) < 1:
		return o, errors.New("-updates, -rounds, -pods, -group-size and -ballast must each be at least 1")
	case o.podsPerNode < 2:
		return o, errors.New("-pods-per-node must be at least 2, for kube-proxy and CoreDNS")
	case o.largeEndpoints < flipEndpoints:
		return o, fmt.Errorf("-large-endpoints must be at least %d", flipEndpoints)
	case min(o.window, o.directWindow) <= 0 || o.churn < 0:
		return o, errors.New("-window and -direct-window must be positive, and -churn not negative")
	}
	if o.profileDir != "" {
		err = os.MkdirAll(o.profileDir, 0o755)
	}
	return o, err
}

// parseSizes returns the distinct numbers of a list, in rising order.
func parseSizes(name, list string) (sizes []int, _ error) {
	for size := range strings.SplitSeq(list, ",") {
		n, err := strconv.Atoi(strings.TrimSpace(size))
		if err != nil || n < 1 {
			return nil, fmt.Errorf("%s: %q is not a positive number", name, size)
		}
		sizes = append(sizes, n)
	}
	slices.Sort(sizes)
	return slices.Compact(sizes), nil
}

// bench is one run of the program.
type bench struct {
	options
	report
	began    time.Time
	progress io.Writer
}

func (b *bench) logf(format string, args ...any) {
	_, _ = fmt.Fprintf(b.progress, "%6.1fs  %s\n", time.Since(b.began).Seconds(), fmt.Sprintf(format, args...))
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	o, err := parseOptions(args, stderr)
	if err != nil {
		return err
	}
	b := &bench{options: o, began: time.Now(), progress: stderr}
	if err := b.measure(ctx); err != nil {
		// A long run keeps what it has, but not where it could pass for a result.
		if len(b.rows) > 0 {
			b.logf("the run failed; unverified figures so far:\n\n%s", b.table())
		}
		return err
	}
	_, err = fmt.Fprintf(stdout, "%s\n%s", b.table(), b.footnotes(b.options))
	return err
}

// measure gives a cluster to each set of workloads whose objects would disturb the others.
func (b *bench) measure(ctx context.Context) error {
	for _, n := range b.sizes {
		if err := b.measureAt(ctx, evenLayout(n, b.groupSize)); err != nil {
			return fmt.Errorf("with %d nodes: %w", n, err)
		}
	}
	if !b.runs("ballast", "large") {
		return nil
	}
	return b.onSite(ctx, largeLayout(b.largeEndpoints), (*site).bindNodeProxier, (*site).measureLarge, (*site).measureBallast)
}

func (b *bench) measureAt(ctx context.Context, l layout) error {
	if b.runs("fleet") {
		if err := b.onSite(ctx, l, (*site).createAccounts, (*site).measureFleet); err != nil {
			return err
		}
	}
	// What does not depend on the number of nodes runs only with the fewest.
	if b.runs("services") || l.size == b.sizes[0] && b.runs("reconnect", "agent", "slow") {
		if err := b.onSite(ctx, l, (*site).createAccounts, (*site).measureManyServices); err != nil {
			return err
		}
	}
	if !b.runs("flip", "storm", "broadcast", "pods") {
		return nil
	}
	return b.onSite(ctx, l, (*site).bindNodeProxier, (*site).measureServices, (*site).measurePods)
}
