package rig_test

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"edgeproxy.io/edgeproxy/test/rig"
)

func shell(t *testing.T, script string) *rig.Process {
	t.Helper()
	return rig.NewProcess(t, &rig.Process{Name: "sh", Path: "sh", Args: []string{"-c", script}, LogFile: filepath.Join(t.TempDir(), "log")})
}

func TestProcessStopsAndStartsAgain(t *testing.T) {
	p := shell(t, `trap 'echo bye; exit 0' TERM; echo hello; while :; do sleep 0.1; done`)
	rig.Check(t, p.AwaitLog(t.Context(), "hello"))
	rig.Eventually(t, func() error {
		if rig.Must(p.Usage())(t).RSS == 0 {
			return errors.New("no resident memory")
		}
		return nil
	})
	rig.Check(t, p.Stop(t.Context()))
	rig.Check(t, p.Start())
	rig.Check(t, p.AwaitLog(t.Context(), "bye\nhello"))
}

func TestAwaitExplainsAnEarlyExit(t *testing.T) {
	err := shell(t, "echo bad flag; exit 3").AwaitLog(t.Context(), "ready")
	if err == nil || !strings.Contains(err.Error(), "exit status 3") || !strings.Contains(err.Error(), "bad flag") {
		t.Fatalf("got %v, want the exit status and the log", err)
	}
}
