package check

import "testing"

func TestIsolation(t *testing.T) {
	const leak = "nothing allows"
	slices := Query{Resource: EndpointSlices}
	receives := func(name string, c Copy) func(*story) { return func(s *story) { s.seeOne(Changed, name, c) } }
	whole := receives("web", Copy{Counter: 7, Endpoints: "a,b,c"})
	runStories(t, Isolation, []storyCase{
		{name: "hidden by every config", steps: receives("cloud", Copy{Counter: 11}), want: leak},
		{name: "hidden by this config", steps: receives("green", Copy{Counter: 9}), want: leak},
		{name: "another group's object", steps: receives("south", Copy{Counter: 10}), want: leak},
		{name: "not patched", steps: receives("stamped", Copy{Counter: 12}), want: leak},
		{name: "patched for another node", steps: receives("stamped", Copy{Counter: 12, ConfigStamp: 1, NodeStamp: 4}), want: leak},
		{name: "never written", steps: receives("open", Copy{Counter: 99}), want: leak},
		{name: "damaged", steps: receives("open", Copy{Counter: 8, Payload: "other"}), want: leak},
		{name: "not selected", query: Query{Class: "red"}, steps: receives("open", Copy{Counter: 8}), want: leak},
		{name: "another group's endpoint", query: slices, steps: whole, want: leak},
		{name: "another node's pod", query: Query{Resource: Pods, PodsOf: "c"}, steps: receives("on-c", Copy{Counter: 14}), want: leak},
		{name: "a hidden version in a delete", want: leak, steps: func(s *story) {
			s.seeOne(Deleted, "open", Copy{Counter: s.write(Key{ConfigMaps, "open"}, State{Exists: true, Class: CloudClass})})
		}},
		{name: "before the node joins", query: slices, want: leak, steps: func(s *story) {
			whole(s)
			s.write(Key{Nodes, "c"}, State{Exists: true, Group: "north"})
		}},
		{name: "after the node joins", query: slices, steps: func(s *story) {
			s.write(Key{Nodes, "c"}, State{Exists: true, Group: "north"})
			whole(s)
		}},
		{name: "while a revocation spreads", query: Query{Resource: Secrets}, steps: func(s *story) {
			s.write(Key{Access, "a"}, State{})
			s.seeOne(Changed, "key", Copy{Counter: s.update("key")})
		}},
		{name: "once it has spread", query: Query{Resource: Secrets}, want: leak, steps: func(s *story) {
			s.write(Key{Access, "a"}, State{})
			s.list()
			s.History = s.Next(s.tick())
			s.seeOne(Changed, "key", Copy{Counter: 13})
		}},
	})
}

func TestConvergence(t *testing.T) {
	secrets := Query{Resource: Secrets}
	runStories(t, Convergence, []storyCase{
		{name: "skips to the last version", steps: func(s *story) {
			s.update("open")
			s.seeOpen(s.update("open"))
		}},
		{name: "missed update", steps: func(s *story) { s.update("open") }, want: "it has {Counter:8 "},
		{name: "missed creation", steps: func(s *story) { s.update("new") }, want: "it lacks"},
		{name: "missed deletion", steps: func(s *story) { s.write(Key{ConfigMaps, "open"}, State{}) }, want: "it still has"},
		{name: "missed config", steps: func(s *story) { s.write(Key{Resource: Config}, State{Exists: true, Class: "green"}) }, want: "ConfigStamp:21"},
		{name: "missed label", query: Query{Resource: EndpointSlices}, want: "Endpoints:a ", steps: func(s *story) {
			s.write(Key{Nodes, "b"}, State{Exists: true, Group: "south"})
		}},
		{name: "missed restore", steps: func(s *story) { s.restored(func() { s.seeOpen(s.update("open")) }) }, want: "want {Counter:8 "},
		{name: "missed revocation", query: secrets, steps: func(s *story) { s.write(Key{Access, "a"}, State{}) }, want: "was not told"},
		{name: "missed grant", query: secrets, steps: func(s *story) { s.see(Forbidden, nil) }, want: "no view"},
	})
}

func TestOrder(t *testing.T) {
	const back, stayed = "went back", "had stayed"
	open := Key{ConfigMaps, "open"}
	deleted := func(s *story, counter uint64) { s.seeOne(Deleted, "open", Copy{Counter: counter}) }
	runStories(t, Order, []storyCase{
		{name: "older version", want: back, steps: func(s *story) {
			s.seeOpen(s.update("open"))
			s.seeOpen(8)
		}},
		{name: "older labels", want: "labels went back", steps: func(s *story) {
			s.write(Key{Nodes, "a"}, State{Exists: true, Group: "north"})
			s.list()
			s.seeOne(Changed, "stamped", Copy{Counter: 12, ConfigStamp: 1, NodeStamp: 3})
		}},
		{name: "back from the dead", want: back, steps: func(s *story) {
			s.write(open, State{})
			deleted(s, 8)
			s.seeOpen(8)
		}},
		{name: "false delete", steps: func(s *story) { deleted(s, 8) }, want: stayed},
		{name: "false delete by a list", steps: func(s *story) { s.list("open") }, want: stayed},
		{name: "outdated delete", want: stayed, steps: func(s *story) {
			s.write(open, State{})
			s.seeOpen(s.update("open"))
			deleted(s, 22)
		}},
		{name: "hidden for a while", steps: func(s *story) {
			s.write(open, State{Exists: true, Group: "south"})
			deleted(s, 8)
			s.seeOpen(s.update("open"))
		}},
		{name: "false denial", steps: func(s *story) { s.see(Forbidden, nil) }, want: "never lost access"},
		{name: "resourceVersion falls", want: "fell from 2 to 1", steps: func(s *story) {
			s.seeOpen(s.update("open"))
			s.rev = 0
			s.seeOpen(s.update("open"))
		}},
		{name: "resourceVersion stays", want: "kept the resourceVersion", steps: func(s *story) {
			s.rev = 0
			s.seeOpen(s.update("open"))
		}},
		{name: "back to the snapshot", steps: func(s *story) {
			s.restored(func() {
				s.seeOpen(s.update("open"))
				s.seeOne(Changed, "new", Copy{Counter: s.update("new")})
			})
			s.list()
		}},
		{name: "back beyond the snapshot", want: "from #21 to #8", steps: func(s *story) {
			s.seeOpen(s.update("open"))
			s.restored(func() { s.seeOpen(s.update("open")) })
			s.seeOpen(8)
		}},
		{name: "back after the restore", want: "from #21 to #8", steps: func(s *story) {
			s.restored(func() {})
			s.seeOpen(s.update("open"))
			s.seeOpen(8)
		}},
		{name: "false delete at a restore", want: stayed, steps: func(s *story) {
			s.restored(func() { s.seeOpen(s.update("open")) })
			deleted(s, 21)
		}},
	})
}

func TestHonesty(t *testing.T) {
	const early, lost = "called synced", "not in the cluster"
	runStories(t, Honesty, []storyCase{
		{name: "partial list", steps: func(s *story) { s.list("open") }, want: early},
		{name: "empty list", query: Query{Resource: Secrets}, steps: func(s *story) { s.see(Listed, nil) }, want: early},
		{name: "list without what is on its way", steps: func(s *story) {
			s.update("new")
			s.list("new")
		}},
		{name: "kept write", steps: func(s *story) { s.Journal[s.writeThroughAgent()] = true }},
		{name: "lost write", steps: func(s *story) { s.writeThroughAgent() }, want: lost},
		{name: "unacknowledged write", steps: func(s *story) {
			s.writeThroughAgent()
			s.Writes[0].Acknowledged = false
		}},
		{name: "write after the snapshot", steps: func(s *story) { s.restored(func() { s.writeThroughAgent() }) }},
		{name: "write before the snapshot", want: lost, steps: func(s *story) {
			s.writeThroughAgent()
			s.restored(func() {})
		}},
		{name: "write after the restore", want: lost, steps: func(s *story) {
			s.restored(func() {})
			s.writeThroughAgent()
		}},
	})
}

func TestFairness(t *testing.T) {
	for want, spoil := range map[string]func(*Trial){
		"":                      func(*Trial) {},
		"#100, the healthy":     func(trial *Trial) { trial.During[0].Healthy = 99 },
		"#100, the heap":        func(trial *Trial) { trial.During[0].Heap += 2 * HeapSlack },
		"#200, the heap":        func(trial *Trial) { trial.After.Heap += 2 * HeapSlack },
		"goroutines have grown": func(trial *Trial) { trial.After.Goroutines += 1000 },
		"recovered only":        func(trial *Trial) { trial.After.Slow = 199 },
	} {
		base := Usage{Heap: 8 << 20, Goroutines: 40}
		trial := Trial{Baseline: base, During: []Checkpoint{{base, 100, 100, 0}}, After: Checkpoint{base, 200, 200, 200}}
		spoil(&trial)
		expect(t, Fairness(trial), want)
	}
}
