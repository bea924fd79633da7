package controllers

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"edgeproxy.io/edgeproxy/test/rig"
)

func runGC(t *testing.T, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), rig.Must(rig.Edgeproxy())(t), append([]string{"gc"}, args...)...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%w: %s", err, &stderr)
	}
	return string(out), err
}

func TestTheGCCommand(t *testing.T) {
	n := newNamespace(t)
	n.labelled("Secret", "garbage")
	n.labelled("ConfigMap", "used")
	for _, pod := range []string{"p", "q"} {
		n.apply("v1", "Pod", pod, "", "spec: {volumes: [{name: v, configMap: {name: used}}], "+containers+"}")
	}
	file := filepath.Join(t.TempDir(), "config.yaml")
	rig.Check(t, os.WriteFile(file, []byte(
		"apiVersion: edgeproxy.io/v1alpha1\nkind: ProxyConfig\ncontrollers: {garbageCollector: {minimumAge: 0s}}"), 0o600))

	expect := func(pattern string, args ...string) {
		t.Helper()
		if out := rig.Must(runGC(t, append(args, "--kubeconfig", account.Kubeconfig)...))(t); !regexp.MustCompile(pattern).MatchString(out) {
			t.Errorf("the output does not match %s:\n%s", pattern, out)
		}
	}
	expect(`secrets/garbage +\S+ +keep +younger than 10m\n`)
	expect(`secrets/garbage +\S+ +delete +nothing refers to it\n`, "--config", file)
	expect(`configmaps/used +\S+ +keep +pods/p \(configMap\) and 1 more\n`, "--config", file)

	var findings struct {
		Items []struct {
			Name, Verdict string
			Referrers     []struct{ Resource, Name, Through string }
		}
	}
	out := rig.Must(runGC(t, "--config", file, "--kubeconfig", account.Kubeconfig, "-o", "json"))(t)
	rig.Check(t, json.Unmarshal([]byte(out), &findings))
	if got, want := fmt.Sprint(findings.Items), "[{used referenced [{pods p configMap} {pods q configMap}]} {garbage unreferenced []}]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	n.holds("garbage", "used")

	node := rig.Must(cluster.AsNode("edge-1"))(t)
	for want, args := range map[string][]string{
		"configmaps is forbidden": {"--kubeconfig", node.Kubeconfig},
		"use json":                {"--kubeconfig", account.Kubeconfig, "-o", "xml"},
		"no such file":            {"--kubeconfig", file + ".absent"},
	} {
		if out, err := runGC(t, args...); err == nil || !strings.Contains(err.Error(), want) || out != "" {
			t.Errorf("%v printed %q with the error %v, want only an error with %q", args, out, err, want)
		}
	}
}
