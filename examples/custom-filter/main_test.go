package main

import (
	"strings"
	"testing"

	"edgeproxy.io/edgeproxy/cmd/edgeproxy/app"
)

func TestOnlyATenantsNodesSeeItsServices(t *testing.T) {
	for node, want := range map[string]string{
		"red-1":  "For node red-1: 0 changed, 0 hidden, 0 held, 5 unchanged.\n",
		"blue-1": "Service red/till: hidden by tenant\n\nFor node blue-1: 0 changed, 1 hidden, 0 held, 4 unchanged.\n",
	} {
		var out strings.Builder
		cmd := app.NewCommand(tenantType())
		cmd.SetOut(&out)
		cmd.SetArgs([]string{"render", "--config", "config.yaml", "--node", node, "-f", "objects.yaml", "--diff"})
		if err := cmd.ExecuteContext(t.Context()); err != nil || out.String() != want {
			t.Errorf("%s: got %q, %v; want %q", node, out.String(), err, want)
		}
	}
}
