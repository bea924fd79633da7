package store

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"testing"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"pgregory.net/rapid"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
	"edgeproxy.io/edgeproxy/internal/agent/versions"
	"edgeproxy.io/edgeproxy/internal/wire/catchup"
	"edgeproxy.io/edgeproxy/internal/wire/viewhash"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// Subscriptions lag and merge changes, responses arrive in any order, and the view may
// change. Still every version means what it says.
func TestVersionsAgainstAModel(t *testing.T) {
	link := newBench(t).Link
	// With a fake clock, the waits for an event that the model has yet to send cost nothing.
	rapid.Check(t, func(r *rapid.T) {
		rapid.SyncTest(r, func(r *rapid.T) {
			s := New(Options{Node: node, Link: link, Disk: noDisk{}, Log: slog.New(slog.DiscardHandler)}, nil)
			s.LinkChanged(nil)
			m := &model{Store: s, r: r, revision: 10, viewsChange: rapid.Bool().Draw(r, "views change"), meanings: map[uint64]uint64{}}
			r.Repeat(map[string]func(*rapid.T){
				"write":                 func(*rapid.T) { m.respond(m.write) },
				"get":                   func(*rapid.T) { m.respond(m.get) },
				"write elsewhere":       func(*rapid.T) { m.write() },
				"write other resources": func(*rapid.T) { m.revision += rapid.Uint64Range(1, 3).Draw(r, "writes") },
				"change the view":       func(*rapid.T) { m.changeView() },
				"a response arrives":    func(*rapid.T) { m.arrive() },
				"a round arrives":       func(*rapid.T) { m.anyStream().round() },
				"list":                  func(*rapid.T) { m.anyStream().list() },
				"watch":                 func(*rapid.T) { m.watch() },
			})
			m.settle()
		})
	})
}

type noDisk struct{}

func (noDisk) Write(...disk.Op) {}

// write is one change in the model's cluster. Its object's content is its version.
type write struct {
	kind    watch.EventType
	name    string
	uid     uint64
	version uint64
	// last is the version of the object's last state, which differs in a deletion.
	last uint64
}

// response is a write's or a get's, on its way or given.
type response struct {
	write
	view         int
	sent         versions.Moment
	local        uint64
	acknowledges bool
}

type model struct {
	*Store
	r           *rapid.T
	viewsChange bool

	revision uint64
	log      []write
	view     int

	streams         []*stream
	underWay, given []response
	acknowledged    uint64
	// meanings has the cluster's version for each local one that an object was served under.
	meanings map[uint64]uint64
}

var modelResource = core("things")

// state returns the objects after the first n writes.
func (m *model) state(n int) map[string]write {
	objects := map[string]write{}
	for _, w := range m.log[:n] {
		if objects[w.name] = w; w.kind == watch.Deleted {
			delete(objects, w.name)
		}
	}
	return objects
}

func (m *model) anyName() string { return rapid.SampledFrom([]string{"a", "b", "c"}).Draw(m.r, "name") }

func (m *model) write() response {
	m.revision++
	name := m.anyName()
	w := write{watch.Added, name, m.revision, m.revision, m.revision}
	if old, exists := m.state(len(m.log))[name]; exists {
		w.kind, w.uid = watch.Modified, old.uid
		if rapid.IntRange(0, 2).Draw(m.r, "deletes") == 0 {
			w.kind, w.last = watch.Deleted, old.version
		}
	}
	m.log = append(m.log, w)
	return response{write: w, acknowledges: true}
}

func (m *model) get() response {
	w, exists := m.state(len(m.log))[m.anyName()]
	if !exists {
		m.r.Skip("no such object")
	}
	return response{write: w}
}

func (m *model) changeView() {
	if !m.viewsChange {
		m.r.Skip("the view stays")
	}
	m.view++
}

// copyIn returns an object as a view has it, and its view hash. View 0 is without filters.
func (w write) copyIn(view int) (transport.Item, string) {
	i := item(fmt.Sprintf("%s#%d", w.name, w.uid), fmt.Sprintf("%d in view %d", w.last, view), w.version)
	i.JSON = bytes.Replace(i.JSON, []byte(`"uid"`), []byte(`"namespace":"ns","uid"`), 1)
	sum := sha256.Sum256(i.JSON)
	if i.Tag = binary.LittleEndian.Uint64(sum[:]); view == 0 {
		return i, ""
	}
	i.Tag++
	return i, viewhash.Of(i.JSON)
}

// stateIn returns which write an item has the content of.
func stateIn(i *Item) (version uint64) {
	_, _ = fmt.Sscan(gjson.GetBytes(i.JSON, "content").Str, &version)
	return version
}

func (m *model) respond(do func() response) {
	sent := m.Sending(modelResource.GroupResource())
	r := do()
	r.view, r.sent = m.view, sent
	m.underWay = append(m.underWay, r)
}

func (m *model) arrive() {
	if len(m.underWay) == 0 {
		m.r.Skip("none is under way")
	}
	i := rapid.IntRange(0, len(m.underWay)-1).Draw(m.r, "response")
	r := m.underWay[i]
	m.underWay = slices.Delete(m.underWay, i, i+1)
	if r.acknowledges {
		m.acknowledged = max(m.acknowledged, r.version)
	}
	if r.kind == watch.Deleted {
		m.Acknowledged(modelResource.GroupResource(), 0)
		return
	}
	if r.acknowledges {
		m.Acknowledged(modelResource.GroupResource(), r.version)
	}
	object, hash := r.copyIn(r.view)
	r.local = m.RecordLive(modelResource, object.Key, r.version, object.JSON, hash, r.sent)
	m.Gave(modelResource.GroupResource(), r.local, r.version)
	m.given = append(m.given, r)
	if r.view == m.view { // one from before a change of view gets an outdated number
		m.served(r.local, r.version)
	}
	m.checkWrites()
}

// served checks the version of anything that a client gets.
func (m *model) served(local, cluster uint64) {
	if m.view == 0 && local != cluster {
		m.r.Fatalf("version %d is served as %d, though the view has never changed", cluster, local)
	}
	if earlier, used := m.meanings[local]; used && earlier != cluster {
		m.r.Fatalf("version %d stands for both %d and %d", local, earlier, cluster)
	}
	m.meanings[local] = cluster
}

// checkWrites tries a write from every copy that a response has given.
func (m *model) checkWrites() {
	now := m.state(len(m.log))
	for _, r := range m.given {
		current := now[r.name].version
		names := m.ClusterVersion(modelResource.GroupResource(), key(r.name), r.local)
		if r.version != current && names == current && r.view == m.view {
			m.r.Fatalf("a write from %s at %d, served as %d, would replace version %d", r.name, r.version, r.local, current)
		}
		if r.version == current && names != current && m.view == 0 {
			m.r.Fatalf("a write from the latest %s, served as %d, names version %d", r.name, r.local, names)
		}
	}
}

// stream plays the proxy for one collection.
type stream struct {
	*model
	collection *Collection
	only       string // the name that it selects, if any
	sent, view int    // how many writes it has sent, and in which view
	checked    uint64 // the version up to which its events have been checked
}

func (m *model) anyStream() *stream {
	queries := []transport.Query{things, {Resource: modelResource, Namespace: "ns"}, named("things", "a"), named("things", "b")}
	i := rapid.IntRange(0, len(queries)-1).Draw(m.r, "query")
	for _, s := range m.streams {
		if s.collection.key.Query == queries[i] {
			return s
		}
	}
	s := &stream{model: m, only: []string{"", "", "a", "b"}[i], sent: len(m.log), view: m.view}
	m.streams = append(m.streams, s)
	s.collection = m.newCollection(collectionKey{node.Owner, queries[i]})
	first := transport.Update{Synced: true, Kind: "Thing", Reached: m.revision, Position: s.position()}
	for _, w := range s.objects() {
		object, _ := w.copyIn(m.view)
		first.Items = append(first.Items, object)
	}
	sink{s.collection}.Update(first)
	items, version, _ := s.collection.List(0)
	for _, i := range items {
		m.served(i.Version, i.ClusterVersion())
	}
	s.checked = version
	return s
}

func (s *stream) position() transport.Position {
	return transport.Position{{Source: transport.SourceOf(modelResource), Version: s.revision}}
}

func (s *stream) selects(name string) bool { return s.only == "" || s.only == name }

// objects returns what the collection should have now, by name.
func (s *stream) objects() (objects []write) {
	state := s.state(len(s.log))
	for _, name := range slices.Sorted(maps.Keys(state)) {
		if s.selects(name) {
			objects = append(objects, state[name])
		}
	}
	return objects
}

// round sends all that is due. Of several changes to an object it sends the last.
func (s *stream) round() {
	_, s.checked, _, _ = s.collection.Events(s.checked) // a refused write may have caused one
	due := s.log[s.sent:]
	for i, w := range due {
		next := slices.IndexFunc(due[i+1:], func(later write) bool { return later.name == w.name })
		if !s.selects(w.name) || w.kind != watch.Deleted && next >= 0 && due[i+1+next].kind != watch.Deleted {
			continue
		}
		object, _ := w.copyIn(s.model.view)
		u := transport.Update{Items: []transport.Item{object}, Partial: true, Position: s.position()}
		if w.kind == watch.Deleted {
			u.Items[0].JSON, u.Deleted = nil, map[types.NamespacedName]uint64{object.Key: w.version}
		}
		sink{s.collection}.Update(u)
		events, _, _, _ := s.collection.Events(s.checked)
		if len(events) != 1 || stateIn(events[0].Item) != w.last || (events[0].Type == watch.Deleted) != (w.kind == watch.Deleted) {
			s.r.Fatalf("%+v gave the events %v after version %d", w, events, s.checked)
		}
		s.checked = events[0].Item.Version
		s.served(s.checked, w.version)
	}
	last := transport.Update{Position: s.position()}
	if s.view != s.model.view {
		for _, w := range s.objects() {
			object, _ := w.copyIn(s.model.view)
			last.Items = append(last.Items, object)
		}
	}
	sink{s.collection}.Update(last)
	events, reached, _, _ := s.collection.Events(s.checked)
	for _, e := range events {
		s.served(e.Item.Version, e.Item.ClusterVersion())
	}
	s.sent, s.view, s.checked = len(s.log), s.model.view, reached
}

func (s *stream) Reach(context.Context, uint64) (uint64, error) {
	s.round()
	sink{s.collection}.Update(transport.Update{Reached: s.revision, Position: s.position()})
	return s.revision, nil
}

func (s *stream) Replay(_ context.Context, after, until uint64) (events []catchup.Event, err error) {
	for _, w := range s.log {
		if object, _ := w.copyIn(s.model.view); s.selects(w.name) && w.version > after && w.version <= until {
			events = append(events, catchup.Event{Type: w.kind, Object: object.JSON})
		}
	}
	return events, nil
}

// list checks that a list has every acknowledged write, and all up to the version that it names.
func (s *stream) list() {
	version, must := uint64(0), s.acknowledged
	if rapid.Bool().Draw(s.r, "names a version") {
		version = rapid.Uint64Range(1, s.revision).Draw(s.r, "version")
		must = max(must, version)
	}
	stale, err := s.collection.CatchUp(s.r.Context(), s, version)
	_, listed, _ := s.collection.List(0)
	if stale || err != nil || listed < version {
		s.r.Fatalf("a list not older than %d has version %d: stale %t, %v", version, listed, stale, err)
	}
	for _, w := range s.log[s.sent:] {
		if s.selects(w.name) && w.version <= must {
			s.r.Fatalf("a list not older than %d lacks %+v", version, w)
		}
	}
	s.checked = listed
}

// watch checks that a watch from a response's version tells how each later change ended, and of nothing older.
func (m *model) watch() {
	if len(m.given) == 0 {
		m.r.Skip("no version has been given")
	}
	r := m.given[rapid.IntRange(0, len(m.given)-1).Draw(m.r, "from")]
	if r.view != m.view {
		m.r.Skip("the view has changed since")
	}
	s := m.anyStream()
	var events []Event
	from, own := s.collection.Resume(r.local)
	if !own {
		var err error
		if events, from, err = s.collection.Join(m.r.Context(), s, r.local); err != nil {
			m.r.Fatalf("a watch from %+v: %v", r, err)
		}
	}
	s.round()
	later, _, _, _ := s.collection.Events(from)

	told := map[string]Event{}
	for _, e := range append(events, later...) {
		told[e.Item.Key.Name] = e
		if m.view == 0 && e.Item.Version <= r.local {
			m.r.Fatalf("a watch from %d has %s of %s", r.local, e.Type, describe([]*Item{e.Item}))
		}
	}
	want := map[string]write{}
	for _, w := range m.log {
		// A collection's own version for a changed view stands for the whole collection at that time.
		if s.selects(w.name) && w.version > r.version && (!own || m.view == 0 || w.name == r.name) {
			want[w.name] = w
		}
	}
	for name, w := range want {
		if e, ok := told[name]; !ok || stateIn(e.Item) != w.last || (e.Type == watch.Deleted) != (w.kind == watch.Deleted) {
			m.r.Fatalf("a watch from %+v misses %+v", r, w)
		}
	}
}

// settle lets everything arrive. A write from any list must then succeed, or after
// a change of view at the second try.
func (m *model) settle() {
	for _, s := range m.streams {
		s.round()
	}
	for len(m.underWay) > 0 {
		m.arrive()
	}
	m.checkWrites()
	for _, s := range m.streams {
		items, _, _ := s.collection.List(0)
		if m.view > 0 {
			for _, i := range items {
				m.ClusterVersion(modelResource.GroupResource(), i.Key, i.Version)
			}
			items, _, _ = s.collection.List(0)
		}
		for _, i := range items {
			if names := m.ClusterVersion(modelResource.GroupResource(), i.Key, i.Version); names != i.ClusterVersion() {
				m.r.Fatalf("a write from the listed %s names version %d, not %d", describe([]*Item{i}), names, i.ClusterVersion())
			}
			if hash := m.ViewHash(modelResource, i.Key, i.Version); hash != "" && hash != viewhash.Of(i.JSON) {
				m.r.Fatalf("a write from the listed %s has the view hash of another copy", describe([]*Item{i}))
			}
		}
	}
}
