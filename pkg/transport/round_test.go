package transport

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"edgeproxy.io/edgeproxy/internal/wire/canon"
)

// story is a Sink that describes each change, and the end of each round.
type story []string

func (s *story) Failed(err error) { *s = append(*s, err.Error()) }

func (s *story) Update(u Update) {
	for _, item := range u.Items {
		if item.JSON == nil {
			*s = append(*s, fmt.Sprintf("-%s@%d", item.Key.Name, u.Deleted[item.Key]))
		} else {
			*s = append(*s, fmt.Sprintf("%s@%d", item.Key.Name, canon.Version(item.JSON)))
		}
	}
	if !u.Partial {
		*s = append(*s, fmt.Sprint("end@", u.Reached))
	}
}

func (s *story) expect(t *testing.T, want string) {
	t.Helper()
	if diff := cmp.Diff(want, strings.Join(*s, " ")); diff != "" {
		t.Error(diff)
	}
	*s = nil
}

// syncedStream returns a stream whose node has a@1 and b@2.
func syncedStream(t *testing.T) (*manualPair, *Stream, *story) {
	p, told := newManualPair(t), &story{}
	t.Cleanup(func() { p.session.stop() })
	p.handler.set("b", testObject("b", "x", 2, true))
	p.handler.set("a", testObject("a", "x", 1, true))
	p.client.Subscribe(SubscribeOptions{Query: testQuery, Sink: told})
	p.connect()
	p.settle()
	told.expect(t, "a@1 b@2 end@0")
	return p, p.handler.openStreams()[0], told
}

func TestRoundsKeepTheOrderAndStarveNothing(t *testing.T) {
	p, stream, told := syncedStream(t)
	large := func(name string, version int) {
		p.handler.set(name, testObject(name, strings.Repeat("x", batchSize), version, true))
	}
	large("a", 3)
	large("b", 4)
	large("a", 5)
	p.deliverDown()
	told.expect(t, "b@4")
	large("b", 6)
	large("a", 7)
	stream.Announce(9)
	if !stream.Delivery(IDOf(keyOf("a"))).Pending || p.session.Stats().Backlog != 3 {
		t.Errorf("%+v does not count the round", p.session.Stats())
	}
	p.settle()
	told.expect(t, "a@5 end@0 b@6 a@7 end@9")

	stream.Announce(12)
	p.settle()
	told.expect(t, "end@12")
}

func TestDeletionsFollowTheLastState(t *testing.T) {
	p, stream, told := syncedStream(t)
	p.handler.set("a", testObject("a", "done", 3, true))
	stream.Remove(IDOf(keyOf("b")), 4)
	stream.Remove(IDOf(keyOf("a")), 5)
	p.handler.set("a", testObject("a", "again", 6, true))
	if got := stream.Delivery(IDOf(keyOf("b"))); got != (Delivery{Present: true, Pending: true}) {
		t.Errorf("a deletion that waits is %+v", got)
	}
	p.settle()
	told.expect(t, "a@3 -b@4 -a@5 a@6 end@0")
}

func TestShortLivedObjectsAreBounded(t *testing.T) {
	p, stream, told := syncedStream(t)
	for i := range 100 {
		p.handler.set("c", testObject("c", strings.Repeat("x", maxShortLivedBytes/2), 10+2*i, true))
		stream.Remove(IDOf(keyOf("c")), uint64(11+2*i))
	}
	p.settle()
	told.expect(t, "c@10 -c@11 c@12 -c@13 end@0")
}
