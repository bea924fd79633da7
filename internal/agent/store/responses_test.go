package store

import (
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
	"edgeproxy.io/edgeproxy/internal/agent/responses"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

var notFound = transport.Response{Code: http.StatusNotFound, Body: []byte("{}")}

func TestAResponseStaysWhileItsPodLives(t *testing.T) {
	b, _ := withPods(t, "p", "q", "job")
	p, q, job := callerIn("p", ""), callerIn("q", ""), callerIn("job", "")
	own, absent, shared, jobs, unbound, strangers := getOf("things", "own"), getOf("things", "absent"), getOf("things", "shared"),
		getOf("things", "jobs"), getOf("things", "unbound"), getOf("things", "strangers")
	b.readLive(p, own, okWith("own"))
	b.readLive(p, absent, notFound)
	b.readLive(p, shared, okWith("shared"))
	b.readLive(q, shared, okWith("shared"))
	b.readLive(job, jobs, okWith("jobs"))
	b.readLive(pod, unbound, okWith("unbound"))
	b.readLive(callerIn("elsewhere", ""), strangers, okWith("strangers"))

	b = b.reconnect()
	pods := b.sync(node, nodePods, 20, podItem("job", "Succeeded", 15))
	b.sweep(24 * time.Hour)
	for get, want := range map[responses.Get]string{own: "own", absent: "404", shared: "shared", unbound: "unbound", jobs: "nothing", strangers: "nothing"} {
		b.expectCached(p, get, want)
	}

	change(pods, deletion("p"))
	b.sweep(pastLinger)
	for get, want := range map[responses.Get]string{own: "nothing", absent: "nothing", shared: "shared", unbound: "unbound"} {
		b.expectCached(p, get, want)
	}

	// A successor with the same account inherits nothing.
	change(pods, deletion("q"), podItem("successor", "Running", 30))
	b.sweep(pastLinger)
	check(t, b.file.Close())
	if contents := contentsOf(t, b.path); len(contents[responses.Bucket])+len(contents[responses.MissesBucket]) > 0 {
		t.Errorf("left are %q and %q", contents[responses.Bucket], contents[responses.MissesBucket])
	}
}

func contentsOf(t *testing.T, path string) disk.Contents {
	t.Helper()
	file, contents, err := disk.Open(path, slog.New(slog.DiscardHandler))
	check(t, err)
	check(t, file.Close())
	return contents
}

func TestA404IsNotWhereTheReleaseLooksFor200s(t *testing.T) {
	b, get := newBench(t), getOf("things", "a")
	b.readLive(node, get, okWith("a"))
	b.readLive(node, get, notFound)
	check(t, b.file.Close())
	if contents := contentsOf(t, b.path); len(contents[responses.Bucket]) != 0 || len(contents[responses.MissesBucket]) != 1 {
		t.Errorf("the disk has %q", contents)
	}
}

func TestAnIdlePodsResponsesAreRecheckedSparingly(t *testing.T) {
	b, _ := withPods(t, "p")
	secret, thing := getOf("secrets", "s"), getOf("things", "a")
	p := b.issue("p", "first")
	b.readLive(p, secret, okWith("same"))
	b.readLive(p, thing, okWith("same"))
	b.pass(pastLinger, okWith("same"))

	b = b.reconnect()
	b.pass(pastLinger, okWith("same"))
	newest := b.issue("p", "second").Token
	var used []string
	for range 12 * 60 {
		used = append(used, b.pass(30*time.Second, okWith("same"))...)
	}
	// In six hours: the Secret once a linger, and the other once.
	if len(used) != 36+1 || slices.ContainsFunc(used, func(token string) bool { return token != newest }) {
		t.Errorf("there were %d rechecks, with the tokens %q", len(used), slices.Compact(used))
	}

	b.pass(responses.RecheckOthers, transport.Response{Code: http.StatusUnauthorized})
	b.readLive(p, secret, transport.Response{Code: http.StatusUnauthorized})
	b.expectCached(p, secret, "same")
	b.pass(time.Minute, transport.Response{Code: http.StatusForbidden})
	b.expectCached(p, secret, "nothing")
	b.expectCached(p, thing, "nothing")
}

func TestAGetOutlivesTheCollectionThatAnsweredIt(t *testing.T) {
	b, pods := withPods(t, "p", "lister")
	p, get := callerIn("p", ""), getOf("things", "a")
	b.listOnce(callerIn("lister", ""), things, item("a", "x", 5))
	b.readLive(p, get, okWith("a"))
	b.expectCached(p, get, "nothing")

	change(pods, deletion("lister"))
	b.pass(pastLinger, transport.Response{Code: http.StatusServiceUnavailable})
	b.expectCollections("pods spec.nodeName=n", "things ")
	b.pass(time.Minute, okWith("a"))
	b.sweep(0)
	b.expectCollections("pods spec.nodeName=n")
	b.expectCached(p, get, "a")
}

func TestNewsOvertakesAGet(t *testing.T) {
	selected := transport.Query{Resource: things.Resource, LabelSelector: "a=b"}
	p, get := callerIn("p", ""), getOf("things", "a")
	for name, c := range map[string]struct {
		lister Caller
		query  transport.Query
		news   func(*bench, *Collection)
	}{
		"a deletion":                 {p, things, func(_ *bench, c *Collection) { change(c, deletion("a")) }},
		"a deletion, by a selector":  {p, selected, func(_ *bench, c *Collection) { change(c, deletion("a")) }},
		"a deletion, told to others": {node, things, func(_ *bench, c *Collection) { change(c, deletion("a")) }},
		"a local client's deletion": {node, things, func(b *bench, _ *Collection) {
			b.BeginWrite(node, things.Resource).End(key("a"), Deleted, okWith("{}"))
		}},
		"a later get's 404": {node, things, func(b *bench, _ *Collection) { b.readLive(p, get, notFound) }},
		"a later get's 403": {node, things, func(b *bench, _ *Collection) { b.readLive(p, get, transport.Response{Code: http.StatusForbidden}) }},
	} {
		t.Run(name, func(t *testing.T) {
			b, _ := withPods(t, "p")
			collection := b.sync(c.lister, c.query, 10, item("a", "x", 5))
			read := b.BeginRead(p, get)
			c.news(b, collection)
			read.Cache(okWith("a"))
			read.End()
			for _, b := range []*bench{b, b.restart()} {
				if response, _ := b.CachedResponse(p.Owner, get); response.Code == http.StatusOK {
					t.Error("the object is still served")
				}
			}
		})
	}
}

func TestADeletionOvertakesAWrite(t *testing.T) {
	b, _ := withPods(t, "p")
	p, get := callerIn("p", ""), getOf("things", "a")
	c := b.sync(node, things, 10, item("a", "x", 5))
	b.readLive(p, get, okWith("a"))
	write := b.BeginWrite(node, things.Resource)
	change(c, deletion("a"))
	write.End(key("a"), Stored, okWith("written"))
	b.expectCached(p, get, "404")
}

func TestWritesLeaveALivingPodAnAnswer(t *testing.T) {
	p := callerIn("p", "")
	for name, c := range map[string]struct {
		resource string
		writer   Caller
		outcome  Outcome
		// What is cached at once, and after the next sweep.
		want, then string
	}{
		"kubelet's status":       {"pods", node, Stored, "written", "written"},
		"the link breaks":        {"pods", node, Unknown, "read", "fetched"},
		"its own, link breaks":   {"pods", p, Unknown, "read", "fetched"},
		"its own":                {"secrets", p, Stored, "written", "written"},
		"another's, of a Secret": {"secrets", node, Stored, "read", "fetched"},
		"its own, of a scale":    {"things", p, Changed, "nothing", "fetched"},
		"a lease":                {"leases", p, Stored, "nothing", "nothing"},
	} {
		t.Run(name, func(t *testing.T) {
			b, _ := withPods(t, "p")
			get := getOf(c.resource, "p")
			b.readLive(p, get, okWith("read"))
			b.BeginWrite(c.writer, get.Resource).End(get.Object, c.outcome, okWith("written"))
			b.expectCached(p, get, c.want)
			b.pass(sweepEvery, okWith("fetched"))
			b.expectCached(p, get, c.then)
		})
	}
}

// The cluster has yet to say whether the reader may have the object.
func TestAWriteGivesNothingToAGetUnderWay(t *testing.T) {
	b, _ := withPods(t, "p")
	p, get := callerIn("p", ""), getOf("things", "a")
	read := b.BeginRead(p, get)
	defer read.End()
	b.BeginWrite(node, get.Resource).End(get.Object, Stored, okWith("written"))
	b.expectCached(p, get, "nothing")
	read.Cache(okWith("read"))
	b.expectCached(p, get, "read")
}

func TestAGreedyPodDisplacesOnlyItsOwnResponses(t *testing.T) {
	b, _ := withPods(t, "greedy", "early", "late")
	greedy, large := callerIn("greedy", ""), strings.Repeat("x", responses.Budget/16)
	for i := range 10 {
		b.readLive(node, getOf("nodes", strconv.Itoa(i)), okWith(large))
	}
	b.readLive(callerIn("early", ""), getOf("things", "early"), okWith("early"))
	b.readLive(greedy, getOf("things", "first"), okWith("first"))
	for i := range 20 {
		b.readLive(greedy, getOf("things", strconv.Itoa(i)), okWith(large))
	}
	b = b.reconnect()
	b.readLive(callerIn("late", ""), getOf("things", "late"), okWith(large))

	for name, want := range map[string]string{"early": "early", "late": large, "first": "first", "3": large, "4": "nothing", "19": "nothing"} {
		b.expectCached(greedy, getOf("things", name), want)
	}
	for i := range 10 {
		b.expectCached(node, getOf("nodes", strconv.Itoa(i)), large)
	}
}

func TestAListThatDoesNotFitIsNotFetchedOverAndOver(t *testing.T) {
	b, _ := withPods(t, "p")
	list := responses.Get{Path: "/api/v1/things", Resource: things.Resource}
	huge, fetches := okWith(strings.Repeat("x", responses.Budget)), 0
	for range 10 {
		page := b.BeginRead(callerIn("p", ""), list)
		page.Answered()
		page.End()
		fetches += len(b.pass(time.Minute, huge))
	}
	if fetches != 1 {
		t.Errorf("the list was fetched %d times", fetches)
	}
}
