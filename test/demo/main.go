// Command demo is `make demo`. It runs a real cluster, the proxy and three
// agents on loopback, and shows what each node sees of one Service before and
// after a node moves to another group.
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

	fmt.Printf("\nThe Service %q has one endpoint on each node, and is scoped to node groups.\n", service)
	fmt.Println("The cluster holds all three. Each node gets only those of its own group.")
	fmt.Println("The byte counts include the TLS handshake.")
	if err := d.showViews(ctx); err != nil {
		return err
	}

	mover := d.nodes[1]
	fmt.Printf("\nMoving %s to the group %q, by changing one label on its Node.\n", mover.name, south)
	if err := d.move(ctx, mover, south); err != nil {
		return err
	}
	fmt.Println("The Service and its EndpointSlice are untouched, and only the differences cross the links:")
	if err := d.showViews(ctx); err != nil {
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
