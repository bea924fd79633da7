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

const allWorkloads = "flip,storm,broadcast,pods,reconnect,agent"

type options struct {
	sizes         []int
	workloads     []string
	updates       int
	pods          int
	directLimit   int
	agentServices int
	rest          time.Duration
	profileDir    string
}

func (o options) runs(workloads ...string) bool {
	return slices.ContainsFunc(workloads, func(w string) bool { return slices.Contains(o.workloads, w) })
}

func parseOptions(args []string, usage io.Writer) (o options, err error) {
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(usage)
	sizes := flags.String("nodes", "1000", "the numbers of nodes, such as 100,1000,10000; each gets a new cluster")
	workloads := flags.String("workloads", allWorkloads, "the workloads to run")
	flags.IntVar(&o.updates, "updates", 100, fmt.Sprintf("measured updates in each workload; pods makes %d times as many", podUpdateFactor))
	flags.IntVar(&o.pods, "pods", 20000, "pods in the pods workload")
	flags.IntVar(&o.directLimit, "direct-limit", 1000, "measure no direct watches above this number of nodes")
	flags.IntVar(&o.agentServices, "agent-services", 1000, "Services in the agent workload, and in the larger reconnect")
	flags.DurationVar(&o.rest, "rest", 6*time.Second, "the wait before links are dropped or the agent's memory is read")
	flags.StringVar(&o.profileDir, "profile", "", "write CPU and heap profiles of each phase to this `folder`, which disturbs the figures")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	if flags.NArg() > 0 {
		return o, fmt.Errorf("unexpected argument %q; see -help", flags.Arg(0))
	}
	for size := range strings.SplitSeq(*sizes, ",") {
		n, err := strconv.Atoi(strings.TrimSpace(size))
		if err != nil || n < 1 {
			return o, fmt.Errorf("-nodes: %q is not a positive number", size)
		}
		o.sizes = append(o.sizes, n)
	}
	slices.Sort(o.sizes)
	o.sizes = slices.Compact(o.sizes)
	for workload := range strings.SplitSeq(*workloads, ",") {
		workload = strings.TrimSpace(workload)
		if !slices.Contains(strings.Split(allWorkloads, ","), workload) {
			return o, fmt.Errorf("-workloads: %q is not one of %s", workload, allWorkloads)
		}
		o.workloads = append(o.workloads, workload)
	}
	if min(o.updates, o.pods, o.agentServices) < 1 {
		return o, errors.New("-updates, -pods and -agent-services must each be at least 1")
	}
	if o.profileDir != "" {
		err = os.MkdirAll(o.profileDir, 0o755)
	}
	return o, err
}

// bench is one run of the program.
type bench struct {
	options
	report
	began    time.Time
	progress io.Writer
	// podCPU is the proxy's CPU time per pod update, by number of nodes.
	podCPU map[int]float64
}

func (b *bench) logf(format string, args ...any) {
	_, _ = fmt.Fprintf(b.progress, "%6.1fs  %s\n", time.Since(b.began).Seconds(), fmt.Sprintf(format, args...))
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	o, err := parseOptions(args, stderr)
	if err != nil {
		return err
	}
	b := &bench{options: o, began: time.Now(), progress: stderr, podCPU: map[int]float64{}}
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

func (b *bench) measure(ctx context.Context) error {
	for _, n := range b.sizes {
		if !b.runs("flip", "storm", "broadcast", "pods") {
			break
		}
		if err := b.onSite(ctx, n, (*site).measureServices, (*site).measurePods); err != nil {
			return fmt.Errorf("with %d nodes: %w", n, err)
		}
	}
	if !b.runs("reconnect", "agent") {
		return nil
	}
	return b.onSite(ctx, 1, (*site).measureOneNode)
}
