package transport

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"
)

// viewHandler serves each query's label selector a view of its own, below one root.
type viewHandler struct {
	fakeHandler
	catalog Catalog
	root    *View
	views   map[string]*View

	leafMu sync.Mutex
	leaves map[*Stream]*View
}

func newViewHandler(names ...string) *viewHandler {
	h := &viewHandler{views: map[string]*View{}, leaves: map[*Stream]*View{}}
	h.root = h.catalog.NewView()
	for _, name := range names {
		h.views[name] = h.root.NewChild()
	}
	return h
}

func (h *viewHandler) Subscribe(_ context.Context, s *Stream) error {
	h.leafMu.Lock()
	defer h.leafMu.Unlock()
	h.leaves[s] = h.views[s.Query().LabelSelector].NewChild()
	s.Start(Source{Kind: "Thing", View: h.leaves[s], Position: func() Position { return Position{{1, 7}} }})
	return nil
}

// closeEnded closes the views of the streams that have ended.
func (h *viewHandler) closeEnded() {
	for s, leaf := range h.leaves {
		if s.session.stream(s.subscribe.stream) != s {
			leaf.Close()
			delete(h.leaves, s)
		}
	}
}

// replaceRoot moves every stream to a new tree, in which the views have these objects.
func (h *viewHandler) replaceRoot(objects map[string]*Object) {
	h.root = h.catalog.NewView()
	for _, o := range objects {
		h.root.Set(o.id, o)
	}
	for name := range h.views {
		h.views[name] = h.root.NewChild()
	}
	for s, old := range h.leaves {
		h.leaves[s] = h.views[s.Query().LabelSelector].NewChild()
		s.Move(h.leaves[s])
		old.Close()
	}
}

// lanePair is a manualPair whose lanes each hold a pulled message until the test delivers it.
type lanePair struct {
	*manualPair
	views    *viewHandler
	sinks    map[string]*recordingSink
	subs     map[string]*Subscription
	underWay map[caller][]byte
	// bytes and counts are of what was delivered to the node.
	bytes  int
	counts map[recordType]int
}

// tokens has the token for each view's subscription. The first is the node's.
var tokens = map[string]string{"kubelet": "", "proxy": "proxy-token", "dns": "dns-token"}

func newLanePair(t fataler) *lanePair {
	p := &lanePair{
		manualPair: newManualPair(t), views: newViewHandler(slices.Collect(maps.Keys(tokens))...),
		sinks: map[string]*recordingSink{}, subs: map[string]*Subscription{}, counts: map[recordType]int{},
	}
	p.server.opts.Handler, p.server.opts.Remember, p.server.opts.Limits = p.views, time.Minute, Limits{1000, 8, 1000, 1000}
	p.reconnect(true)
	return p
}

func (p *lanePair) reconnect(lends bool) {
	p.connect()
	p.session.lends, p.underWay = lends, map[caller][]byte{}
	p.views.closeEnded()
}

func (p *lanePair) subscribe(name string) {
	if old := p.subs[name]; old != nil {
		old.Close()
	}
	query := testQuery
	query.LabelSelector, p.sinks[name] = name, &recordingSink{check: func(item Item) {
		if strings.Contains(string(item.JSON), "interim") {
			p.t.Fatalf("%s got what its view had only while it was suspended", name)
		}
	}}
	p.subs[name] = p.client.Subscribe(SubscribeOptions{Query: query, Token: tokens[name], Sink: p.sinks[name]})
}

// step pulls a lane's next message, or delivers the one that is under way.
func (p *lanePair) step(name string) (moved bool) {
	who := callerOf(tokens[name])
	message := p.underWay[who]
	if message == nil {
		p.underWay[who], moved = p.session.pull(who)
		return moved || p.underWay[who] != nil
	}
	delete(p.underWay, who)
	p.bytes += len(message)
	p.deliver("<", message, func(t recordType, body *scanner) error {
		p.counts[t]++
		return p.conn.handle(t, body)
	})
	return true
}

// drain moves messages until two turns of all lanes have moved none.
func (p *lanePair) drain() {
	p.views.catalog.Flush()
	for idle := 0; idle < 2; idle++ {
		moved := p.deliverUp()
		for _, name := range []string{"dns", "proxy", "kubelet"} {
			moved = p.step(name) || moved
		}
		if moved {
			idle = -1
		}
	}
}

// differs says how a node's copy differs from its view, apart from the held objects.
func (p *lanePair) differs(name string) error {
	items, syncs, failures := p.sinks[name].state()
	if syncs == 0 || len(failures) > 0 {
		return fmt.Errorf("%s has synced %d times, and failed with %v", name, syncs, failures)
	}
	var want digest
	for id, c := range p.views.views[name].all {
		o, got := c.object, items[c.object.key.Name]
		delete(items, o.key.Name)
		want.replace(id, nil, o)
		if !o.isHold && (got.Tag != o.tag() || !strings.HasPrefix(string(got.JSON), string(o.data[:o.tagged]))) {
			return fmt.Errorf("%s has %.60s, want %.60s", name, got.JSON, o.data)
		}
	}
	if got := p.views.views[name].digest(); len(items) > 0 || got != want {
		return fmt.Errorf("%s has %d objects too many, and its view the digest %v, want %v", name, len(items), got, want)
	}
	return nil
}

func (p *lanePair) mustAgree() {
	p.drain()
	for name := range p.sinks {
		if err := p.differs(name); err != nil {
			p.t.Fatalf("%v", err)
		}
	}
}

// Whatever the order of edits, messages and reconnects, each copy ends up as its view, no
// delta misses its base, and no copy ever has what only another's view had, or its
// own while it was suspended.
func TestAnyInterleavingOfViewsConverges(t *testing.T) {
	names, callers := rapid.SampledFrom([]string{"a", "b", "c", "d"}), rapid.SampledFrom(slices.Sorted(maps.Keys(tokens)))
	contents := rapid.SampledFrom([]string{"x", strings.Repeat("long ", 300) + "1", strings.Repeat("long ", 300) + "2"})
	rapid.Check(t, func(t *rapid.T) {
		p, version := newLanePair(t), 0
		var warnings strings.Builder
		p.client.log = slog.New(slog.NewTextHandler(&warnings, nil))
		draw := func(t *rapid.T) *Object {
			version++
			return testObject(names.Draw(t, "name"), contents.Draw(t, "content"), version, rapid.IntRange(0, 3).Draw(t, "verbatim") == 0)
		}
		anyView := func(t *rapid.T) *View {
			if rapid.IntRange(0, 2).Draw(t, "child") > 0 {
				return p.views.root
			}
			return p.views.views[callers.Draw(t, "view")]
		}
		anyID := func(t *rapid.T) ID { return IDOf(keyOf(names.Draw(t, "name"))) }
		for name := range tokens {
			p.subscribe(name)
		}
		step := func(t *rapid.T) { p.step(callers.Draw(t, "lane")) }
		set := func(t *rapid.T) { o := draw(t); anyView(t).Set(o.id, o) }
		t.Repeat(map[string]func(*rapid.T){
			"set": set, "set too": set, "step": step, "step too": step,
			"secret": func(*rapid.T) {
				version++
				o := testObject("secret", fmt.Sprint(version), version, true)
				p.views.views["kubelet"].Set(o.id, o)
			},
			"hold": func(t *rapid.T) {
				name := names.Draw(t, "name")
				anyView(t).Set(IDOf(keyOf(name)), Hold{UID: "uid-" + types.UID(name)}.Object(keyOf(name)))
			},
			"hide":    func(t *rapid.T) { anyView(t).Set(anyID(t), nil) },
			"remove":  func(t *rapid.T) { version++; anyView(t).Remove(anyID(t), uint64(version)) },
			"inherit": func(t *rapid.T) { p.views.views[callers.Draw(t, "view")].Inherit(anyID(t)) },
			"refresh": func(t *rapid.T) {
				o := draw(t)
				for s := range p.views.leaves {
					if current, _ := s.view.lookup(o.id); sameTag(current.object, o) {
						s.Refresh(o.id, o)
					}
				}
			},
			"suspend": func(t *rapid.T) {
				p.deliverUp() // no stream may start meanwhile
				name := callers.Draw(t, "caller")
				for s := range p.views.leaves {
					if s.Query().LabelSelector == name {
						defer s.Suspend()()
					}
				}
				view, id := p.views.views[name], anyID(t)
				version++
				interim := testObject(names.Draw(t, "name"), "interim", version, true)
				view.Set(interim.id, interim)
				p.views.catalog.Flush()
				for range rapid.IntRange(0, 4).Draw(t, "steps") {
					step(t)
					p.deliverUp()
				}
				version++
				anyView(t).Remove(id, uint64(version))
				set(t)
				if rapid.Bool().Draw(t, "removed") {
					version++
					view.Remove(interim.id, uint64(version))
				} else {
					view.Inherit(interim.id)
				}
			},
			"reload":      func(t *rapid.T) { p.views.replaceRoot(map[string]*Object{"1": draw(t), "2": draw(t)}) },
			"flush":       func(*rapid.T) { p.views.catalog.Flush() },
			"up":          func(*rapid.T) { p.deliverUp() },
			"agree":       func(*rapid.T) { p.mustAgree() },
			"resubscribe": func(t *rapid.T) { p.subscribe(callers.Draw(t, "caller")) },
			"reconnect":   func(t *rapid.T) { p.reconnect(rapid.IntRange(0, 3).Draw(t, "old agent") > 0) },
			"": func(t *rapid.T) {
				for _, name := range []string{"proxy", "dns"} {
					if items, _, _ := p.sinks[name].state(); items["secret"].JSON != nil {
						t.Fatalf("%s has an object of another view", name)
					}
				}
			},
		})
		p.mustAgree()
		if warnings.Len() > 0 {
			t.Fatal(warnings.String())
		}
		p.session.stop()
	})
}

// fill gives the root objects that do not compress well. Every tenth is for dns alone.
func (p *lanePair) fill(objects, version int) {
	for i := range objects {
		o := testObject(fmt.Sprint("o", i), rand.Text()+rand.Text()+strings.Repeat("same ", 300), version+i, false)
		if i%10 == 0 {
			p.views.views["dns"].Set(o.id, o)
		} else {
			p.views.root.Set(o.id, o)
		}
	}
}

func (p *lanePair) wantCounts(when string, want map[recordType]int) {
	p.mustAgree()
	for t, n := range want {
		if p.counts[t] != n {
			p.t.Fatalf("%s: %d records of type %d, want %d", when, p.counts[t], t, n)
		}
	}
	clear(p.counts)
}

func TestAnObjectCrossesALinkOnce(t *testing.T) {
	p := newLanePair(t)
	defer func() { p.session.stop() }()
	p.fill(1000, 1)
	p.subscribe("kubelet")
	p.subscribe("proxy")
	p.wantCounts("two first syncs at once", map[recordType]int{recPut: 900})
	p.subscribe("dns")
	p.wantCounts("a later first sync", map[recordType]int{recPut: 100})

	changed := testObject("o1", strings.Repeat("same ", 300), 2000, false)
	p.views.root.Set(changed.id, changed)
	p.wantCounts("a change", map[recordType]int{recPatch: 1, recAgain: 2, recBegin: 1})
	p.views.root.Remove(changed.id, 2001)
	p.wantCounts("a deletion", map[recordType]int{recDelete: 1, recAgain: 2, recBegin: 1})

	p.reconnect(true)
	p.wantCounts("an idle reconnect", map[recordType]int{recSummary: 0, recSynced: 3})
	p.subscribe("proxy")
	p.wantCounts("a first sync beside resumed streams", map[recordType]int{recPut: 0})
	p.reconnect(true)
	p.fill(500, 3000)
	p.wantCounts("a reconnect after changes", map[recordType]int{recPatch: 499, recPut: 1})

	p.reconnect(false)
	p.drain()
	p.fill(10, 4000)
	p.wantCounts("an agent that did not offer lending", map[recordType]int{recPatch: 28, recBorrow: 0, recAgain: 0})
}

func TestABorrowerOutlivesItsLender(t *testing.T) {
	p := newLanePair(t)
	defer func() { p.session.stop() }()
	p.fill(100, 1)
	p.subscribe("kubelet")
	p.drain()
	p.subscribe("dns")
	p.deliverUp()
	p.step("dns") // its batch is under way
	p.subs["kubelet"].Close()
	delete(p.sinks, "kubelet")
	clear(p.counts)
	p.wantCounts("after the lender closed", map[recordType]int{recSynced: 2})
}

func TestAStreamThatIsUpToDateKeepsNoObjects(t *testing.T) {
	p := newLanePair(t)
	defer func() { p.session.stop() }()
	p.fill(200, 1)
	p.subscribe("dns")
	p.drain()
	p.fill(200, 1000)
	for s := range p.views.leaves {
		if len(s.entries) != 200 {
			t.Errorf("a stream that is behind has %d entries, want 200", len(s.entries))
		}
		p.mustAgree()
		if s.entries != nil || s.round.transitions != nil {
			t.Errorf("a stream that is up to date has %d entries and %d transitions", len(s.entries), len(s.round.transitions))
		}
	}
}

func TestAFirstSyncIsCompressedOnceForAllNodes(t *testing.T) {
	first := newLanePair(t)
	first.fill(1000, 1)
	second := newLanePair(t)
	second.views, second.server.opts.Handler = first.views, first.views
	var packed [2][][]byte
	for i, p := range []*lanePair{first, second} {
		p.subscribe("dns")
		p.mustAgree()
		p.session.stop()
		packed[i] = first.views.catalog.packed.batches.Values()
	}
	sameBytes := func(a, b []byte) bool { return &a[0] == &b[0] }
	if len(packed[0]) < 2 || !slices.EqualFunc(packed[0], packed[1], sameBytes) {
		t.Errorf("the first node left %d packed batches, and the second %d or others", len(packed[0]), len(packed[1]))
	}
}
