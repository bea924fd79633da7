package config

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/text/encoding/unicode"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/builtin"
)

const head = "apiVersion: edgeproxy.io/v1alpha1\nkind: ProxyConfig\n"

const everyKey = head + `listen: "0.0.0.0:1"
admin: "[::1]:2"
tls: {certFile: a.crt, keyFile: ../b.key, clientCAFile: /etc/ca.crt}
peers: ["replicas.example:2"]
deniedNodes: [edge-9]
edgeLabel: false
drainPeriod: 0
gracePeriod: 1m
forgetNodesAfter: 2h
accessRecheck: 3s
metrics: {perNode: false, groupLabels: [site]}
limits: {subscriptionsPerNode: 1, concurrentSyncs: 2, connectsPerMinute: 3, subscribesPerSecond: 4, requestsPerSecond: 1e+06}
controllers:
  leaderElection: {namespace: ns, name: lease, leaseDuration: 4s}
  garbageCollector: {enabled: true, period: 5s, minimumAge: 0s, dryRun: yes, referrers: [widgets.example.com]}
  identitySync: {enabled: true, crossNamespace: true}
  nodeGroups: {enabled: true}
  autonomy: {enabled: true, nodeSelector: tier=shop, duration: 6h}
  rollout: {enabled: true}
filters:
  - type: topology
  - type: topology
    name: second
    nodeSelector: tier=edge
    onError: pass
`

func registry(t testing.TB, extra ...filter.Type) *filter.Registry {
	t.Helper()
	r, err := filter.NewRegistry(append(builtin.Types(), extra...)...)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func mustParse(t *testing.T, text string, extra ...filter.Type) *Config {
	t.Helper()
	c, err := Parse("/etc/edge/c.yaml", []byte(text), registry(t, extra...))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func diff(want, got *Config) string {
	return cmp.Diff(want, got, cmpopts.IgnoreUnexported(Config{}), cmp.Transformer("step", func(s filter.Step) string {
		return fmt.Sprint(s.Name, " ", s.NodeSelector, " ", s.OnError)
	}))
}

func TestEveryKey(t *testing.T) {
	got := mustParse(t, everyKey)
	want := Default()
	want.Listen, want.Admin = "0.0.0.0:1", "[::1]:2"
	want.TLS = TLS{"/etc/edge/a.crt", "/etc/b.key", "/etc/ca.crt"}
	want.Peers, want.DeniedNodes = []string{"replicas.example:2"}, []string{"edge-9"}
	want.DrainPeriod.Duration, want.GracePeriod.Duration = 0, time.Minute
	want.ForgetNodesAfter.Duration, want.AccessRecheck.Duration = 2*time.Hour, 3*time.Second
	want.Metrics, want.Limits = Metrics{GroupLabels: []string{"site"}, BudgetMegabytes: 1000}, Limits{1, 2, 3, 4, 1_000_000}
	want.Controllers = Controllers{
		LeaderElection{Namespace: "ns", Name: "lease"},
		GarbageCollector{Enabled: true, DryRun: true, Referrers: []string{"widgets.example.com"}},
		IdentitySync{true, true}, NodeGroups{true}, Autonomy{Enabled: true, NodeSelector: "tier=shop"}, Rollout{true},
	}
	want.EdgeLabel, want.Controllers.Autonomy.Duration.Duration = false, 6*time.Hour
	want.Controllers.LeaderElection.LeaseDuration.Duration = 4 * time.Second
	want.Controllers.GarbageCollector.Period.Duration = 5 * time.Second
	want.Steps = got.Steps
	if d := diff(want, got); d != "" {
		t.Error(d)
	}
	if len(got.Steps) != 2 {
		t.Fatalf("got %d steps", len(got.Steps))
	}
	if s := got.Steps[0]; s.Name != "topology" || s.NodeSelector != nil || s.OnError != filter.Hold {
		t.Errorf("first step: %+v", s)
	}
	if s := got.Steps[1]; s.Name != "second" || s.NodeSelector.String() != "tier=edge" || s.OnError != filter.Pass {
		t.Errorf("second step: %+v", s)
	}
	if err := got.CheckServe(); err != nil {
		t.Error(err)
	}
}

func TestDefaults(t *testing.T) {
	for _, text := range []string{head, head + "tls:\nfilters:\nmetrics:\ndeniedNodes:\nlimits: {}\n"} {
		c := mustParse(t, text)
		if d := diff(Default(), c); d != "" {
			t.Error(d)
		}
		if err := c.CheckServe(); err == nil || !strings.HasPrefix(err.Error(), "/etc/edge/c.yaml: tls: ") {
			t.Errorf("CheckServe: %v", err)
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	crlf := strings.ReplaceAll(everyKey, "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	if err != nil {
		t.Fatal(err)
	}
	asJSON, err := yaml.YAMLToJSON([]byte(everyKey))
	if err != nil {
		t.Fatal(err)
	}
	want := mustParse(t, everyKey)
	for name, text := range map[string]string{
		"CRLF": crlf, "mark": "\uFEFF" + everyKey, "UTF-16": utf16, "JSON": string(asJSON),
		"JSON with tabs":  strings.ReplaceAll(string(asJSON), `,"`, ",\n\t\""),
		"empty documents": "# note\n---\n---\n" + everyKey + "---\n# end\n",
		"merge key":       strings.Replace(everyKey, "- type: topology\n  - type: topology", "- &t {type: topology}\n  - <<: *t", 1),
	} {
		t.Run(name, func(t *testing.T) {
			if d := diff(want, mustParse(t, text)); d != "" {
				t.Error(d)
			}
		})
	}
}

// TestYAMLForms holds the forms on which YAML libraries disagree.
func TestYAMLForms(t *testing.T) {
	for form, plain := range map[string]string{
		"metrics: {perNode: no}":           "metrics: {perNode: false}",
		"deniedNodes: [no]":                "deniedNodes: ['no']",
		"deniedNodes: [2024-01-02]":        "deniedNodes: ['2024-01-02']",
		"drainPeriod: 0":                   "drainPeriod: 0s",
		"limits: {concurrentSyncs: 1e+06}": "limits: {concurrentSyncs: 1000000}",

		"filters: [&a {type: strip, name: a}, {<<: *a, name: b}]": "filters: [{type: strip, name: a}, {type: strip, name: b}]",
	} {
		if d := diff(mustParse(t, head+plain), mustParse(t, head+form)); d != "" {
			t.Errorf("%s: %s", form, d)
		}
	}
}

// fault is a bad config and the start of its error, after the file's name.
type fault struct{ text, want string }

// shapeFaults are those that the JSON Schema finds too.
func shapeFaults() []fault {
	return []fault{
		{"kind: ProxyConfig\n", ": apiVersion: missing; a config starts with"},
		{"apiVersion: v1\nkind: ProxyConfig\n", `:1: apiVersion: unknown value "v1"; accepted: edgeproxy.io/v1alpha1`},
		{"apiVersion: v1\nkind: Service\nspec: {}\n", `:2: kind: found the text "Service"`},
		{"- a\n", ": the file holds a list"},
		{"# nothing\n---\n", ": the file is empty"},
		{head + "lisen: ':1'\n", ":3: lisen: unknown key; accepted: apiVersion, kind, listen, admin"},
		{head + "Filters: []\n", `:3: Filters: unknown key; write "filters"`},
		{head + "tls:\n  clientCaFile: a\n", `:4: tls.clientCaFile: unknown key; write "clientCAFile"`},
		{head + "listen: 10443\n", ":3: listen: expected a string, found 10443"},
		{head + "deniedNodes: edge-1\n", `:3: deniedNodes: expected a list, found the text "edge-1"`},
		{head + "deniedNodes: [a, ~]\n", ":3: deniedNodes[1]: expected a string, found no value"},
		{head + "gracePeriod: 30\n", ":3: gracePeriod: expected a duration such as 30s"},
		{head + "gracePeriod: 1d\n", ":3: gracePeriod: expected a duration"},
		{head + "drainPeriod: -1s\n", ":3: drainPeriod: expected a duration"},
		{head + "limits: {concurrentSyncs: 0}\n", ":3: limits.concurrentSyncs: 0 is too small; the least is 1"},
		{head + "limits: {concurrentSyncs: 1.5}\n", ":3: limits.concurrentSyncs: expected a whole number, found 1.5"},
		{head + "limits: {concurrentSyncs: '2'}\n", ":3: limits.concurrentSyncs: expected a whole number"},
		{head + "metrics: {perNode: 'false'}\n", ":3: metrics.perNode: expected true or false"},
		{head + "controllers: {identitySync: true}\n", ":3: controllers.identitySync: expected a mapping, found true"},
		{head + "filters: {type: strip}\n", ":3: filters: expected a list"},
		{head + "filters: [strip]\n", ":3: filters[0]: expected a mapping"},
		{head + "filters: [{name: a}]\n", ":3: filters[0].type: missing; accepted: topology, "},
		{head + "filters: [{type: launchPriority}]\n", `:3: filters[0].type: unknown filter type "launchPriority"; write "launch-priority"`},
		{head + "filters:\n- type: topology\n  drop: true\n", ":5: filters[0].drop: unknown key; accepted: type, name, nodeSelector, onError, groupLabel"},
		{head + "filters: [{type: topology, ungrouped: no-one}]\n", `:3: filters[0].ungrouped: unknown value "no-one"; accepted: together, own-node`},
		{head + "filters: [{type: strip, onError: drop}]\n", `:3: filters[0].onError: unknown value "drop"; accepted: hold, pass`},
		{head + "filters: [{type: strip, nodeSelector: {a: b}}]\n", ":3: filters[0].nodeSelector: expected a string, found a mapping"},
		{head + "filters:\n- type: cel\n  resources: [services]\n  match:\n  drop: true\n", ":6: filters[0].match: expected a string, found no value"},
	}
}

func otherFaults() []fault {
	return []fault{
		{"", ": the file is empty"},
		{head + "---\n" + head, ": a second YAML document starts on line 4"},
		{head + "tls:\n\tkeyFile: a\n", ": not valid YAML or JSON: line 4"},
		{head + "admin: ':1'\nadmin: ':2'\n", ":4: admin: duplicate key, first given on line 3"},
		{head + "limits: &a {<<: *a}\n", ":3: the file is too large: the alias *a refers to itself"},
		{head + "listen: '10443'\n", `:3: listen: "10443" is not an address`},
		{head + "admin: 'http://localhost:1'\n", ":3: admin: "},
		{head + "admin: ':10443'\n", ":3: admin: listen uses port 10443 too"},
		{head + "peers: [':1']\n", ":3: peers[0]: "},
		{head + "tls: {certFile: a, keyFile: b}\n", ":3: tls.clientCAFile: missing"},
		{head + "deniedNodes:\n- a\n- system:node:b\n", `:5: deniedNodes[1]: "system:node:b" is not a node name`},
		{head + "accessRecheck: 0s\n", ":3: accessRecheck: 0s is too short"},
		{head + "metrics: {groupLabels: ['a b']}\n", ":3: metrics.groupLabels[0]: "},
		{head + "controllers: {leaderElection: {name: ''}}\n", ":3: controllers.leaderElection.name: "},
		{head + "controllers: {garbageCollector: {referrers: [deploy]}}\n", `:3: controllers.garbageCollector.referrers[0]: write "deploy" in full, as "deployments.apps"`},
		{head + "filters: [{type: strip, nodeSelector: 'a in b'}]\n", `:3: filters[0].nodeSelector: "a in b" is not a label selector`},
		{head + "filters:\n- type: strip\n- type: strip\n", `:5: filters[1].name: filters[0] is named "strip" too`},
		{head + "filters:\n- type: cel\n  name: mine\n  resources: [services]\n  drop: true\n  match: 1 +\n", ":8: filters[0]: filter mine: match: at 1:4: "},
	}
}

func TestErrors(t *testing.T) {
	for _, f := range slices.Concat(shapeFaults(), otherFaults()) {
		if _, err := Parse("c.yaml", []byte(f.text), registry(t)); err == nil || !strings.HasPrefix(err.Error(), "c.yaml"+f.want) {
			t.Errorf("%s\n got %v\nwant c.yaml%s", f.text, err, f.want)
		}
	}
}

func TestEveryEscapeOfJSON(t *testing.T) {
	c := mustParse(t, `{"apiVersion": "edgeproxy.io\/v1alpha1", "kind": "ProxyConfig",
		"filters": [{"type": "strip", "name": "\ud83d\ude00 \u00e9\u0000\b\f\n\r\t \" \\/ \\ud83d"}]}`)
	if got, want := c.Steps[0].Name, "😀 é\x00\b\f\n\r\t \" \\/ \\ud83d"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAllFaultsAreListedInOrder(t *testing.T) {
	_, err := Parse("c.yaml", []byte(head+"filters: [{type: x}]\nb: 1\n"), registry(t))
	if lines := strings.Split(fmt.Sprint(err), "\n"); len(lines) != 2 || !strings.HasPrefix(lines[1], "c.yaml:4: b: ") {
		t.Errorf("got %v", err)
	}
}

func TestLoadNamesAFileThatItCannotRead(t *testing.T) {
	dir := t.TempDir()
	for _, path := range []string{dir, filepath.Join(dir, "absent.yaml")} {
		if _, err := Load(path, registry(t)); err == nil || !strings.HasPrefix(err.Error(), path+": ") {
			t.Errorf("got %v", err)
		}
	}
}

type inherited struct {
	Ratio float64 `json:"ratio"`
}

type customOptions struct {
	inherited
	Kept  string                 `json:"kept"`
	Small *int8                  `json:"small,omitempty"`
	Port  intstr.IntOrString     `json:"port"`
	Free  any                    `json:"free"`
	Sites map[string][]inherited `json:"sites"`
	Next  *customOptions         `json:"next"`
}

func customType(got *customOptions) filter.Type {
	return filter.NewType("custom", func() customOptions { return customOptions{Kept: "default"} },
		func(o customOptions) (filter.Filter, error) { *got = o; return nil, nil })
}

const customConfig = head + "filters: [{type: custom, ratio: 0.5, small: 3, port: http, free: {a: [b]}, sites: {x: [{ratio: 1}]}, next: {port: 80}}]\n"

func TestOptionsOfACustomFilter(t *testing.T) {
	var got customOptions
	mustParse(t, customConfig, customType(&got))
	want := customOptions{
		inherited{0.5}, "default", new(int8(3)), intstr.FromString("http"), map[string]any{"a": []any{"b"}},
		map[string][]inherited{"x": {{1}}}, &customOptions{Port: intstr.FromInt32(80)},
	}
	if d := cmp.Diff(want, got, cmp.AllowUnexported(customOptions{})); d != "" {
		t.Error(d)
	}

	clashing := filter.NewType("clashing", nil, func(struct{ Name string }) (filter.Filter, error) { return nil, nil })
	for text, want := range map[string]string{
		"{type: custom, small: 300}":               "filters[0].small: expected a whole number",
		"{type: custom, port: [1]}":                "filters[0].port: ",
		"{type: custom, sites: {x: [{Ratio: 1}]}}": `filters[0].sites.x[0].Ratio: unknown key; write "ratio"`,
		"{type: clashing}":                         "rename the option",
	} {
		_, err := Parse("c.yaml", []byte(head+"filters: ["+text+"]"), registry(t, customType(&got), clashing))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}

func TestRestartKeys(t *testing.T) {
	for text, want := range map[string][]string{
		"deniedNodes: [a]\nfilters: [{type: strip}]\npeers: []\ngracePeriod: 300s\n": nil,
		"listen: ':1'\nmetrics: {groupLabels: []}\ncontrollers: {garbageCollector: {period: 2h}}\n": {
			"listen", "metrics.groupLabels", "controllers.garbageCollector.period",
		},
	} {
		if got := RestartKeys(mustParse(t, head), mustParse(t, head+text)); !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", text, got, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	sample, err := os.ReadFile("../../../configs/edgeproxy.yaml")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(sample)
	f.Add([]byte(everyKey))
	f.Add([]byte(customConfig))
	for _, seed := range slices.Concat(shapeFaults(), otherFaults()) {
		f.Add([]byte(seed.text))
	}
	types := registry(f)
	f.Fuzz(func(t *testing.T, content []byte) {
		c, err := Parse("c.yaml", content, types)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "c.yaml:") {
				t.Errorf("the error does not name the file: %v", err)
			}
			return
		}
		if _, err := filter.NewChain(c.Steps, nil); err != nil {
			t.Errorf("a valid config makes no chain: %v", err)
		}
	})
}

func TestSameFilters(t *testing.T) {
	const rule = "filters: [{type: strip}, {type: cel, resources: [services], match: 'true', drop: true}]\n"
	running := mustParse(t, head+rule)
	for text, want := range map[string]bool{
		"deniedNodes: [a]\n# a comment\n" + rule:                         true,
		strings.Replace(rule, "'true'", "'false'", 1):                    false,
		strings.Replace(rule, "strip", "strip, nodeSelector: a=b", 1):    false,
		strings.Replace(rule, "{type: strip}, ", "", 1):                  false,
		strings.Replace(rule, "drop: true", "drop: true, name: mine", 1): false,
	} {
		if got := SameFilters(running, mustParse(t, head+text)); got != want {
			t.Errorf("SameFilters is %t for %s", got, text)
		}
	}
	if custom := mustParse(t, customConfig, customType(new(customOptions))); SameFilters(custom, custom) {
		t.Error("a custom filter is not built again")
	}
}
