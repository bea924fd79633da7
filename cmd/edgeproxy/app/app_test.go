package app

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/klog/v2"

	"edgeproxy.io/edgeproxy/pkg/filter"
)

// invocation is what one run of the command line gave.
type invocation struct {
	stdout, stderr string
	err            error
}

func invoke(ctx context.Context, stdin io.Reader, args ...string) invocation {
	var stdout, stderr strings.Builder
	cmd := newCommand()
	cmd.SetArgs(args)
	cmd.SetIn(stdin)
	cmd.SetOut(&stdout)
	cmd.SetErr(&stderr)
	err := cmd.ExecuteContext(ctx)
	return invocation{stdout.String(), stderr.String(), err}
}

func configWithFilters(t *testing.T, filters string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "c.yaml")
	if err := os.WriteFile(path, []byte("apiVersion: edgeproxy.io/v1alpha1\nkind: ProxyConfig\nfilters: "+filters), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestVersionCommand(t *testing.T) {
	for _, arg := range []string{"version", "--version"} {
		if got := invoke(t.Context(), nil, arg); got.err != nil || !strings.HasPrefix(got.stdout, "edgeproxy ") {
			t.Errorf("%s: got %+v", arg, got)
		}
	}
}

func TestValidateCommand(t *testing.T) {
	path := configWithFilters(t, "[{type: strip}, {type: topology, name: groups}]")
	if got := invoke(t.Context(), nil, "validate", "--config", path); got != (invocation{stdout: path + " is valid; filters: strip, groups\n"}) {
		t.Errorf("got %+v", got)
	}
}

func TestUsageErrors(t *testing.T) {
	empty := filepath.Join(t.TempDir(), "kubeconfig")
	if err := os.WriteFile(empty, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	paths := map[string]string{"GOOD": configWithFilters(t, "[]"), "BAD": configWithFilters(t, "[{type: x}]"), "EMPTY": empty}
	for line, want := range map[string]string{
		"nonsense":                  "unknown command",
		"validate":                  "--config FILE",
		"validate GOOD":             "unexpected argument",
		"validate --confg GOOD":     "see 'edgeproxy validate --help'",
		"validate --config BAD":     "c.yaml:3: filters[0].type: unknown filter type",
		"version --log-level loud":  "use debug, info, warn or error",
		"version --log-format xml":  "use text or json",
		"render --config GOOD -f -": "--node NAME",

		"status":                          "--data-dir DIR",
		"status --data-dir EMPTY":         "the folder of an agent",
		"status --data-dir EMPTY -o yaml": "use json",

		"render --config GOOD --node A -f -":                              "not a node name",
		"render --config GOOD --node a":                                   "no objects",
		"render --config GOOD --node a -f - -o wide":                      "use yaml or json",
		"render --config GOOD --node a -f - --kubeconfig EMPTY":           "use one",
		"render --config GOOD --node a -f - --resource pods":              "need --kubeconfig",
		"render --config GOOD --node a --kubeconfig EMPTY":                "--kubeconfig " + empty,
		"render --config GOOD --node a --kubeconfig EMPTY --resource svx": "not a built-in resource",
	} {
		args := strings.Fields(line)
		for i, arg := range args {
			if path, ok := paths[arg]; ok {
				args[i] = path
			}
		}
		if got := invoke(t.Context(), nil, args...); got.err == nil || !strings.Contains(got.err.Error(), want) || got.stdout != "" {
			t.Errorf("%s: got %+v, want the error %q", line, got, want)
		}
	}
}

func TestAnExtraTypeMayNotShadowABuiltInOne(t *testing.T) {
	cmd := newCommand(filter.NewType("strip", nil, func(struct{}) (filter.Filter, error) { return nil, errors.New("unused") }))
	cmd.SetArgs([]string{"version"})
	if err := cmd.Execute(); err == nil || !strings.Contains(err.Error(), `two filter types are named "strip"`) {
		t.Errorf("got %v", err)
	}
}

func TestKlogIsRoutedIntoTheLog(t *testing.T) {
	t.Cleanup(klog.ClearLogger)
	var out strings.Builder
	if _, err := (&logFlags{level: "warn", format: "json"}).start(&out); err != nil {
		t.Fatal(err)
	}
	klog.InfoS("quiet")
	klog.ErrorS(nil, "loud", "key", 1)
	if got := out.String(); strings.Contains(got, "quiet") || !strings.Contains(got, `"level":"ERROR","msg":"loud","key":1`) {
		t.Errorf("got %s", got)
	}
}
