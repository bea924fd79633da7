package traffic

import (
	"testing"

	"pgregory.net/rapid"
)

// Messages are queued, sent in parts with framing, and booked at any moment.
func TestPurposesNeverFallAndAddUpToTheStream(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var f flow
		var stream, queued, framing int64
		counted, booked := map[string]int64{}, map[string]int64{}
		book := func(t *rapid.T) {
			before := booked[Overhead]
			f.book(booked, stream, counted)
			var sum int64
			for purpose, bytes := range booked {
				if sum += bytes; purpose != Overhead && bytes > counted[purpose] {
					t.Fatalf("%s has %d bytes of %d", purpose, bytes, counted[purpose])
				}
			}
			if sum != stream || booked[Overhead] < before || booked[Overhead] > framing {
				t.Fatalf("%v is booked of a stream of %d with %d of framing", booked, stream, framing)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"queue": func(t *rapid.T) {
				size := rapid.Int64Range(1, 1000).Draw(t, "size")
				counted[rapid.SampledFrom([]string{"pods", Requests, Tunnel}).Draw(t, "purpose")] += size
				queued += size
			},
			"send": func(t *rapid.T) {
				part := rapid.Int64Range(0, queued).Draw(t, "part")
				queued, framing, stream = queued-part, framing+25, stream+part+25
			},
			"book": book,
		})
		stream += queued
		if book(t); booked[Overhead] != framing {
			t.Fatalf("with all sent, the overhead is %d, want %d", booked[Overhead], framing)
		}
	})
}

func TestBytesStayWithTheGroupThatUsedThem(t *testing.T) {
	group := "north"
	l := New(func(string) string { return group })
	a := l.Account("mover")
	a.Received.Add(1000)
	a.Link.Unfinished.Add(900) // a request is on its way
	l.Statements()
	group = "south"
	a.Received.Add(100)
	a.Link.RequestBytes.Add(990)
	a.Link.Unfinished.Add(-900)
	l.Statements()
	north, south := l.Groups()["north"].Received, l.Groups()["south"].Received
	if north[Overhead] != 100 || north[Requests] != 0 || south[Overhead] != 10 || south[Requests] != 990 {
		t.Errorf("the north has %v, and the south %v", north, south)
	}
}
