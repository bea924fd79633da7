package main

import (
	"context"
	"fmt"
)

// tour makes one change after another, and shows the views after each.
func (d *demo) tour(ctx context.Context) error {
	first, second, third := d.nodes[0], d.nodes[1], d.nodes[2]
	for i, step := range []struct {
		title, detail string
		change        func() error
	}{
		{
			"Each node sees only the endpoints of its own group.",
			"The Service \"web\" has one on each node. The bytes include the TLS handshake.",
			func() error { return nil },
		},
		{
			"edge-2 moves to the group south.",
			"One label on its Node changes, and each node is sent only the difference.",
			func() error { return d.move(ctx, second, south) },
		},
		{
			"The endpoint on edge-1 gets a new address.",
			"All three endpoints are in one EndpointSlice, but south is sent nothing.",
			func() error { return d.readdress(ctx, first, "10.0.0.7") },
		},
		{
			"edge-3 loses its link and its agent is killed, while south changes.",
			"The agent starts again without a link, and serves from its disk.",
			func() error {
				third.cut = true
				third.link.Cut()
				if err := d.readdress(ctx, second, "10.0.0.8"); err != nil {
					return err
				}
				return third.agent.Restart(ctx)
			},
		},
		{
			"The link comes back.",
			"edge-3 makes a new TLS handshake, and gets what it missed.",
			func() error {
				third.cut = false
				third.link.Restore()
				return nil
			},
		},
	} {
		fmt.Printf("\n%d. %s\n   %s\n\n", i+1, step.title, step.detail)
		if err := step.change(); err != nil {
			return err
		}
		if err := d.showViews(ctx); err != nil {
			return err
		}
	}
	return nil
}
