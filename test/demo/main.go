// Command demo is `make demo`. It runs a real cluster, the proxy and three
// agents on loopback, and shows what each node sees of one Service, and what
// its link carries, as nodes move, endpoints change and a link fails.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/term"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx)
	interrupted := ctx.Err() != nil
	stop()
	if err != nil && !interrupted {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) (err error) {
	fmt.Println("Starting etcd and kube-apiserver.")
	d, err := startCluster(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.close()) }()

	fmt.Println("Building edgeproxy, then starting the proxy and three agents.")
	if err := d.startEdge(ctx); err != nil {
		return err
	}

	if err := d.tour(ctx); err != nil {
		return err
	}

	if !term.IsTerminal(int(os.Stdin.Fd())) || !term.IsTerminal(int(os.Stdout.Fd())) {
		fmt.Println("\nDone. In a terminal the demo stays up, so that you can try kubectl.")
		return nil
	}
	if err := d.suggestCommands(); err != nil {
		return err
	}
	fmt.Println("\nPress Ctrl-C to stop everything and remove its files.")
	<-ctx.Done()
	fmt.Println()
	return nil
}
