package rig

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os/exec"

	"edgeproxy.io/edgeproxy/internal/wire/agentstatus"
)

// StatusText runs today's `edgeproxy status` where the agent runs, and returns its
// standard output. The error holds its standard error.
func (a *Agent) StatusText(ctx context.Context, flags ...string) (string, error) {
	path, err := Edgeproxy()
	if err != nil {
		return "", err
	}
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, path, append([]string{"status", "--data-dir", a.DataDir}, flags...)...)
	cmd.Env, cmd.Stdout, cmd.Stderr = environment(nil), &stdout, &stderr
	if err = on(a.Host, cmd.Run); err != nil {
		err = fmt.Errorf("edgeproxy status: %w: %s", err, bytes.TrimSpace(stderr.Bytes()))
	}
	return stdout.String(), err
}

// Status is StatusText with -o json.
func (a *Agent) Status(ctx context.Context) (report agentstatus.Report, err error) {
	text, err := a.StatusText(ctx, "-o", "json")
	if err == nil {
		err = json.Unmarshal([]byte(text), &report)
	}
	return report, err
}
