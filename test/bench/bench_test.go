package main

import (
	"encoding/json"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/test/rig"
)

// The run itself fails if a node ends up wrong. Of the figures, only counts are checked.
func TestTinyRun(t *testing.T) {
	for name, c := range map[string]struct {
		args           string
		rows, profiles []string
	}{
		"updates": {
			args: "-workloads flip,storm,broadcast,pods,large,ballast -nodes 40 -pods 50 -large-endpoints 200 -ballast 10",
			rows: []string{
				"| Flip: nodes sent each update | 40 | 20 | 40 |",
				"| Broadcast: nodes sent each update | 40 | 40 | 40 |",
				"| Pods: nodes sent each update | 40 | 1 | 1 |",
				"| Storm: lists sent to the API server | 40 | 0 |",
				"| Storm: objects sent again | 40 | 0 |",
				"| Storm after a proxy restart: objects sent again | 40 | 0 |",
				"| Large Service: nodes sent each flip | 8 | 2 | 8 |",
				"| Large Service: nodes sent each flip with the fallback | 8 | 6 | 8 |",
				"| First sync: ", "| Pods: live heap of the cache |", "| Ballast: a node's failover", "| Ballast: a reset",
			},
			profiles: []string{"40-flip.cpu", "40-flip.heap", "40-restart.cpu", "8-large-fallback.cpu", "8-ballast.heap"},
		},
		"fleets": {
			args: "-workloads fleet,services,reconnect,agent,slow -nodes 4 -group-size 2 -services 10,20 -pods-per-node 3 -window 1s -direct-window 500ms -rounds 1",
			rows: []string{
				"| Fleet: subscriptions | 4 | 52 |",
				"| Fleet: bytes per node", "| Many Services, 20: live heap per further node", "| Many Services, 20 over 10: ",
				"| Slow rule: ", "| Reconnect with 10 ", "| Reconnect with 20 ", "| Agent with 20 ",
			},
			profiles: []string{"4-fleet.cpu", "4-services-20-reload.cpu", "4-agent-20.heap"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var table strings.Builder
			profiles := t.TempDir()
			rig.Check(t, run(t.Context(), append(strings.Fields(c.args+" -updates 4 -rest 0 -profile"), profiles), &table, t.Output()))
			for _, want := range c.rows {
				if !strings.Contains(table.String(), want) {
					t.Errorf("the table lacks %q:\n%s", want, &table)
				}
			}
			for _, name := range c.profiles {
				if data := rig.Must(os.ReadFile(filepath.Join(profiles, name+".pprof")))(t); !strings.HasPrefix(string(data), "\x1f\x8b") {
					t.Errorf("%s is not a profile: %.40q", name, data)
				}
			}
		})
	}
}

func TestTruthRejectsWrongCopies(t *testing.T) {
	near, far := rig.Endpoint("10.0.0.1", "a"), rig.Endpoint("10.0.0.2", "b")
	stale := rig.Endpoint("10.0.0.1", "a")
	stale.Conditions.Ready = new(false)
	slice := func(endpoints ...discoveryv1.Endpoint) *discoveryv1.EndpointSlice {
		return rig.EndpointSlice(namespace, "web-1", "web", endpoints...)
	}
	unstripped := slice(near)
	unstripped.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "kubectl"}}
	other := rig.EndpointSlice(namespace, "web-2", "web", near)

	truth := &truth{
		resource: endpointSlices, objects: map[string][]object{"": {slice(near, far)}}, scoped: map[string]bool{"web": true},
		groupOf: map[string]string{"a": "north", "b": "south"}, passed: map[groupKey][]byte{},
	}
	check := func(n node, copies ...*discoveryv1.EndpointSlice) error {
		held := map[types.NamespacedName][]byte{}
		for _, c := range copies {
			held[types.NamespacedName{Namespace: c.Namespace, Name: c.Name}] = rig.Must(json.Marshal(c))(t)
		}
		return truth.check(n, "", held)
	}
	a, b := node{name: "a", group: "north"}, node{name: "b", group: "south"}
	rig.Check(t, check(a, slice(near)))
	for fault, err := range map[string]error{
		"unfiltered":      check(a, slice(near, far)),
		"stale":           check(a, slice(stale)),
		"unstripped":      check(a, unstripped),
		"missing":         check(a),
		"misnamed":        check(a, other),
		"surplus":         check(a, slice(near), other),
		"another group's": check(b, slice(near)),
	} {
		if err == nil {
			t.Errorf("a copy that is %s passed", fault)
		}
	}

	truth.fallsBack = map[string]bool{"web": true}
	truth.served = map[groupKey]bool{{"north", serviceOf(slice())}: true}
	rig.Check(t, check(b, slice(near, far)))
	if check(a, slice(near, far)) == nil || check(b, slice(far)) == nil {
		t.Error("a copy passed that has the fallback in the wrong group")
	}
}

func TestRows(t *testing.T) {
	for want, r := range map[string]row{
		"| m | 1000 | 5 ms | 200 ms | 1/40 | ≤ 1/20 | met |":            {"m", 1000, asTime, 0.005, 0.2, shareOfDirect(20, 1000)},
		"| m | 1000 | 20 ms | 200 ms | 1/10 | ≤ 1/20 | **missed** |":    {"m", 1000, asTime, 0.02, 0.2, shareOfDirect(20, 1000)},
		"| m | 1000 | 5 ms |  |  | ≤ 1/20 | no direct run |":            {"m", 1000, asTime, 0.005, math.NaN(), shareOfDirect(20, 1000)},
		"| m | 1000 | 5 ms | below the noise |  | ≤ 1/20 | too noisy |": {"m", 1000, asTime, 0.005, -0.001, shareOfDirect(20, 1000)},
		"| m | 100 | 3.46 kB | 1.73 kB | 2× |  |  |":                    {"m", 100, asBytes, 3456, 1728, atMost(3000, "3 kB", 1000)},
	} {
		if got := r.String(); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestPercentile(t *testing.T) {
	var samples []time.Duration
	for i := range 100 {
		samples = append(samples, time.Duration(100-i))
	}
	if p50, p99, only := percentile(samples, 50), percentile(samples, 99), percentile(samples[:1], 99); p50 != 50 || p99 != 99 || only != 100 {
		t.Errorf("got %d, %d and %d, want 50, 99 and 100", p50, p99, only)
	}
}

func TestBadFlags(t *testing.T) {
	for _, args := range []string{"-nodes 0", "-nodes 10,x", "-workloads flop", "-updates 0", "-pods -1", "-services 0", "-pods-per-node 1", "-window 0", "-large-endpoints 5", "flip"} {
		if _, err := parseOptions(strings.Fields(args), io.Discard); err == nil {
			t.Errorf("%s was accepted", args)
		}
	}
}
