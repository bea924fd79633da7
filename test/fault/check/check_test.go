package check

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"
)

// story builds a history in which each step takes a second. Its one observer
// runs on node a, which shares the group north with b. Node c is in the south.
type story struct {
	*History
	query        Query
	now          time.Duration
	counter, rev uint64
}

const client = "client"

func newStory(q Query) *story {
	q.Node = "a"
	start := World{
		{Resource: Config}:      {Counter: 1, Exists: true, Class: "green"},
		{Access, "a"}:           {Counter: 2, Exists: true},
		{Nodes, "a"}:            {Counter: 3, Exists: true, Group: "north"},
		{Nodes, "b"}:            {Counter: 4, Exists: true, Group: "north"},
		{Nodes, "c"}:            {Counter: 5, Exists: true, Group: "south"},
		{Services, "web"}:       {Counter: 6, Exists: true, Scoped: true},
		{EndpointSlices, "web"}: {Counter: 7, Exists: true, Endpoints: []string{"a", "b", "c"}},
		{ConfigMaps, "open"}:    {Counter: 8, Exists: true},
		{ConfigMaps, "green"}:   {Counter: 9, Exists: true, Class: "green"},
		{ConfigMaps, "south"}:   {Counter: 10, Exists: true, Group: "south"},
		{ConfigMaps, "cloud"}:   {Counter: 11, Exists: true, Class: CloudClass},
		{ConfigMaps, "stamped"}: {Counter: 12, Exists: true},
		{Secrets, "key"}:        {Counter: 13, Exists: true},
		{Pods, "on-c"}:          {Counter: 14, Exists: true, Node: "c"},
	}
	return &story{query: q, counter: 20, History: &History{
		Start: start, End: maps.Clone(start), Journal: map[uint64]bool{}, Observers: map[string]Observer{client: {Query: q, Agent: "a"}},
	}}
}

func (s *story) tick() time.Duration {
	s.now += time.Second
	return s.now
}

// write returns the write's counter. The first is 21.
func (s *story) write(key Key, state State) uint64 {
	s.counter++
	state.Counter = s.counter
	s.End[key] = state
	s.Writes = append(s.Writes, Write{Span: Span{s.tick(), s.tick()}, Key: key, State: state, Acknowledged: true})
	return s.counter
}

func (s *story) update(name string) uint64 {
	return s.write(Key{s.query.Resource, name}, State{Exists: true})
}

func (s *story) writeThroughAgent() uint64 {
	counter := s.update("open")
	s.Writes[len(s.Writes)-1].Via = "a"
	return counter
}

// restored runs steps between a snapshot and its restoration.
func (s *story) restored(steps func()) {
	from, snapshot := s.tick(), maps.Clone(s.End)
	steps()
	s.Restores, s.End = append(s.Restores, Span{from, s.tick()}), snapshot
}

// killedOnSlowDisk runs steps while an agent's disk is slow, and then kills it.
func (s *story) killedOnSlowDisk(agent string, steps func()) {
	from := s.tick()
	steps()
	s.SlowKills = append(s.SlowKills, SlowKill{Span{from, s.tick()}, agent})
}

func (s *story) see(event Event, copies map[string]Copy) {
	s.rev++
	objects := map[string]Seen{}
	for name, c := range copies {
		objects[name] = Seen{Copy: c, ResourceVersion: s.rev}
	}
	s.Sightings = append(s.Sightings, Sighting{At: s.tick(), Observer: client, Event: event, Objects: objects})
}

func (s *story) seeOne(event Event, name string, c Copy) { s.see(event, map[string]Copy{name: c}) }
func (s *story) seeOpen(counter uint64)                  { s.seeOne(Changed, "open", Copy{Counter: counter}) }

// list shows the observer its true view, but for some objects.
func (s *story) list(without ...string) {
	view, allowed := s.End.Recompute(s.query)
	if !allowed {
		s.see(Forbidden, nil)
		return
	}
	maps.DeleteFunc(view, func(name string, _ Copy) bool { return slices.Contains(without, name) })
	s.see(Listed, view)
}

type storyCase struct {
	name  string
	query Query // ConfigMaps, if empty
	steps func(*story)
	want  string // part of the one violation; empty if the promise holds
}

func runStories(t *testing.T, checker func(*History) []Violation, cases []storyCase) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			if c.query.Resource == "" {
				c.query.Resource = ConfigMaps
			}
			s := newStory(c.query)
			s.list()
			if found := All(s.History); len(found) > 0 {
				t.Fatalf("the story starts with violations: %v", found)
			}
			c.steps(s)
			expect(t, checker(s.History), c.want)
		})
	}
}

func expect(t *testing.T, found []Violation, want string) {
	t.Helper()
	if want == "" && len(found) > 0 || want != "" && (len(found) != 1 || !strings.Contains(found[0].Problem, want)) {
		t.Errorf("found %v, want %q", found, want)
	}
}

func TestRecompute(t *testing.T) {
	for _, c := range []struct {
		query Query
		want  map[string]Copy
	}{
		{Query{Node: "a", Resource: ConfigMaps}, map[string]Copy{"open": {Counter: 8}, "stamped": {Counter: 12, ConfigStamp: 1, NodeStamp: 3}}},
		{Query{Node: "c", Resource: ConfigMaps}, map[string]Copy{"open": {Counter: 8}, "south": {Counter: 10}, "stamped": {Counter: 12, ConfigStamp: 1, NodeStamp: 5}}},
		{Query{Node: "a", Resource: ConfigMaps, Class: "red"}, map[string]Copy{}},
		{Query{Node: "a", Resource: EndpointSlices}, map[string]Copy{"web": {Counter: 7, Endpoints: "a,b"}}},
		{Query{Node: "c", Resource: Pods, PodsOf: "c"}, map[string]Copy{"on-c": {Counter: 14}}},
		{Query{Node: "a", Resource: Pods, PodsOf: "c"}, nil},
		{Query{Node: "b", Resource: Secrets}, nil},
	} {
		if got, allowed := newStory(Query{}).Start.Recompute(c.query); !maps.Equal(got, c.want) || allowed != (c.want != nil) {
			t.Errorf("%+v gives %v, allowed %t; want %v", c.query, got, allowed, c.want)
		}
	}
}

func TestNextCarriesViewsOver(t *testing.T) {
	s := newStory(Query{Resource: ConfigMaps})
	s.list()
	s.seeOpen(s.update("open"))
	s.History = s.Next(s.tick())
	s.End = s.Start
	expect(t, All(s.History), "")
	s.seeOpen(8)
	expect(t, Order(s.History), "went back from #21 to #8")
}

func TestExcerpt(t *testing.T) {
	s := newStory(Query{Resource: ConfigMaps})
	s.list()
	s.update("stamped")
	s.Faults = []Fault{{Span{s.tick(), s.tick()}, "link cut", "a"}}
	s.seeOpen(s.update("open"))
	s.seeOpen(8)
	excerpt := s.Excerpt(Order(s.History)[0])
	for text, want := range map[string]bool{"link cut": true, "write  configmaps/open #22": true, "CHANGE {Copy:{Counter:8 ": true, "configmaps/stamped": false} {
		if strings.Contains(excerpt, text) != want {
			t.Errorf("want %q: %t, in\n%s", text, want, excerpt)
		}
	}
}
