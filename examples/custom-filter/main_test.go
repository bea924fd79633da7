package main

import (
	"os"
	"os/exec"
	"testing"
)

// TestMain lets a test run this binary as the command itself.
func TestMain(m *testing.M) {
	if os.Getenv("RUN_MAIN") != "" {
		main()
		return
	}
	m.Run()
}

func TestOnlyATenantsNodesSeeItsServices(t *testing.T) {
	for node, want := range map[string]string{
		"red-1":  "For node red-1: 0 changed, 0 hidden, 0 held, 5 unchanged.\n",
		"blue-1": "Service red/till: hidden by tenant\n\nFor node blue-1: 0 changed, 1 hidden, 0 held, 4 unchanged.\n",
	} {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "render", "--config", "config.yaml", "--node", node, "-f", "objects.yaml", "--diff")
		cmd.Env = append(os.Environ(), "RUN_MAIN=1")
		if out, err := cmd.CombinedOutput(); err != nil || string(out) != want {
			t.Errorf("%s: got %q, %v; want %q", node, out, err, want)
		}
	}
}
