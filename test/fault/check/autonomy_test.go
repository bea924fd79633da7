package check

import (
	"maps"
	"slices"
	"testing"
	"time"
)

// podStory adds the Service "app" to a story. Its pods are "own" on the observer's
// node, "peer" on the group's other node, and "far" in another group.
type podStory struct{ *story }

func appSlice() Key { return Key{EndpointSlices, "app"} }

func healthy(address string) Status { return Status{address, true, true} }
func failing(address string) Status { return Status{Address: address} }

func own(address string, ready bool) Backend { return Backend{"own", "a", address, ready} }
func peer(ready bool) Backend                { return Backend{"peer", "b", "10.2.0.1", ready} }

func newPodStory() podStory {
	s := podStory{newStory(Query{Resource: EndpointSlices})}
	backends := []Backend{{"far", "c", "10.3.0.1", true}, own("10.1.0.1", true), peer(true)}
	for _, b := range backends {
		s.Start[Key{Pods, b.Pod}] = State{Counter: 15, Exists: true, Node: b.Node, App: "app", Status: healthy(b.Address)}
	}
	s.Start[Key{Services, "app"}] = State{Counter: 16, Exists: true, Scoped: true, App: "app"}
	s.Start[appSlice()] = State{Counter: 17, Exists: true, App: "app", Backends: backends}
	s.End = maps.Clone(s.Start)
	s.Observers[client] = Observer{Query: s.query, Agent: "a"}
	return s
}

// think gives a pod a status that its kubelet has yet to report.
func (s podStory) think(pod string, status Status) {
	s.counter++
	s.Words = append(s.Words, Word{Counter: s.counter, At: s.tick(), Pod: pod, Status: status})
	state := s.End[Key{Pods, pod}]
	state.Status = status
	s.End[Key{Pods, pod}] = state
}

// report is think, and the agent's answer.
func (s podStory) report(pod string, status Status) {
	s.think(pod, status)
	s.Words[len(s.Words)-1].Answered = s.tick()
}

func (s podStory) publish(backends ...Backend) {
	s.write(appSlice(), State{Exists: true, App: "app", Backends: backends})
}

// serve shows an observer the latest slice with other backends.
func (s podStory) serve(observer string, event Event, asked time.Duration, version uint64, backends []Backend) *Sighting {
	c := Copy{Counter: s.End[appSlice()].Counter, Live: Live{Backends: Describe(backends)}}
	s.Sightings = append(s.Sightings, Sighting{
		Asked: asked, At: s.tick(), Observer: observer, Event: event, Objects: map[string]Seen{"app": {c, version, backends}},
	})
	return &s.Sightings[len(s.Sightings)-1]
}

func (s podStory) watched(backends ...Backend) *Sighting {
	s.rev++
	return s.serve(client, Changed, 0, s.rev, backends)
}

func (s podStory) listed(backends ...Backend) {
	s.rev++
	s.serve(client, Listed, s.tick(), s.rev, backends)
}

// listedBeside shows another client of the same collection one version.
func (s podStory) listedBeside(version uint64, backends ...Backend) {
	s.Observers["reader"] = Observer{Query: s.query, Agent: "a", Passing: true, Beside: client}
	s.serve("reader", Listed, s.tick(), version, backends)
}

func (s podStory) seePod(status Status) {
	s.Observers["kubelet"] = Observer{Query: Query{Node: "a", Resource: Pods, PodsOf: "a"}, Agent: "a"}
	s.Sightings = append(s.Sightings, Sighting{
		At: s.tick(), Observer: "kubelet", Event: Changed, Objects: map[string]Seen{"own": {Copy: Copy{Counter: 15, Live: Live{Status: status}}}},
	})
}

type podCase struct {
	name  string
	steps func(podStory)
	want  string // as in storyCase
}

func runPodStories(t *testing.T, checker func(*History) []Violation, cases []podCase) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			s := newPodStory()
			s.listed(own("10.1.0.1", true), peer(true))
			if found := slices.Concat(Autonomy(s.History), Isolation(s.History)); len(found) > 0 {
				t.Fatalf("the story starts with violations: %v", found)
			}
			c.steps(s)
			expect(t, checker(s.History), c.want)
		})
	}
}

func TestAutonomy(t *testing.T) {
	const first, second, stale = "10.1.0.1", "10.1.0.2", "neither kubelet's word"
	runPodStories(t, Autonomy, []podCase{
		{"follows a failed probe", func(s podStory) {
			s.report("own", failing(first))
			s.listed(own(first, false))
		}, ""},
		{"ignores a failed probe", func(s podStory) {
			s.report("own", failing(first))
			s.listed(own(first, true))
		}, stale},
		{"keeps an old address", func(s podStory) {
			s.report("own", healthy(second))
			s.listed(own(first, true))
		}, stale},
		{"has yet to be told", func(s podStory) {
			s.think("own", failing(first))
			s.listed(own(first, true))
		}, ""},
		{"knows before kubelet does", func(s podStory) {
			s.listed(own(second, true))
			s.report("own", healthy(second))
		}, stale},
		{"passes on the verdict", func(s podStory) { s.watched(own(first, false)) }, stale},
		{"loses the endpoint", func(s podStory) { s.watched(peer(true)) }, "no endpoint for own"},
		{"goes back to an earlier word", func(s podStory) {
			s.report("own", healthy(second))
			s.watched(own(second, true))
			s.watched(own(first, true))
		}, stale},
		{"skips a word", func(s podStory) {
			s.report("own", failing(first))
			s.report("own", healthy(second))
			s.watched(own(second, true))
		}, ""},
		{"an event that is older than a list", func(s podStory) {
			s.report("own", failing(first))
			s.listedBeside(s.rev+2, own(first, false))
			s.watched(own(first, true))
		}, ""},
		{"an event that is newer than a list", func(s podStory) {
			s.report("own", failing(first))
			s.rev++
			s.listedBeside(s.rev, own(first, false))
			s.watched(own(first, true))
		}, stale},
		{"an event that a later list repeats", func(s podStory) {
			s.watched(own(first, true))
			s.think("own", failing(first))
			s.report("own", healthy(first))
			s.listedBeside(s.rev, own(first, true))
		}, ""},
		{"the cluster never hears", func(s podStory) {
			s.report("own", failing(first))
			s.End[Key{Pods, "own"}] = s.Start[Key{Pods, "own"}]
		}, "the cluster ends with"},
	})
}

func TestAutonomyKeepsLocalStatusesOffPods(t *testing.T) {
	const address = "10.1.0.1"
	flap := func(s podStory) {
		s.report("own", failing(address))
		s.seePod(failing(address))
		s.report("own", healthy(address))
	}
	runPodStories(t, Autonomy, []podCase{
		{"never stored", flap, "the cluster never had"},
		{"stored", func(s podStory) {
			flap(s)
			s.Stored = map[string][]Status{"own": {failing(address)}}
		}, ""},
		{"in a gap of the record", func(s podStory) {
			from := s.tick()
			flap(s)
			s.Gaps = []Span{{from, s.tick()}}
		}, ""},
		{"before a gap", func(s podStory) {
			flap(s)
			s.Gaps = []Span{{s.tick(), s.tick()}}
		}, "the cluster never had"},
	})
}

func TestIsolationOfLocalEndpoints(t *testing.T) {
	const address, leak = "10.1.0.1", "nothing allows"
	silence := func(sighting *Sighting, addresses string) {
		seen := sighting.Objects["app"]
		seen.Silenced = addresses
		sighting.Objects["app"] = seen
	}
	runPodStories(t, Isolation, []podCase{
		{"an address from kubelet", func(s podStory) {
			s.report("own", healthy("10.1.0.2"))
			s.watched(own("10.1.0.2", true), peer(true))
		}, ""},
		{"an address from nowhere", func(s podStory) { s.watched(own("10.1.0.2", true), peer(true)) }, leak},
		{"another group's backend", func(s podStory) { s.watched(s.Start[appSlice()].Backends...) }, leak},
		{"a ready peer taken away", func(s podStory) { s.watched(own(address, true), peer(false)) }, leak},
		{"a silenced peer restored", func(s podStory) {
			s.publish(own(address, false), peer(false))
			s.watched(own(address, true), peer(true))
		}, ""},
		{"a failing peer restored", func(s podStory) {
			state := s.Start[Key{Pods, "peer"}]
			state.Status = failing(state.Status.Address)
			s.Start[Key{Pods, "peer"}], s.End[Key{Pods, "peer"}] = state, state
			s.publish(own(address, false), peer(false))
			s.watched(own(address, true), peer(true))
		}, leak},
		{"a peer marked", func(s podStory) { silence(s.watched(own(address, true), peer(true)), "10.2.0.1") }, ""},
		{"another group's address marked", func(s podStory) { silence(s.watched(own(address, true), peer(true)), "10.3.0.1") }, leak},
	})
}
