package delta_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"edgeproxy.io/edgeproxy/internal/wire/delta"
)

// slice resembles an EndpointSlice: long, and repetitive but for its UIDs.
func slice(notReady int, version string) []byte {
	random := rand.New(rand.NewPCG(1, 2))
	var b bytes.Buffer
	for i := range 100 {
		fmt.Fprintf(&b, `{"addresses":["10.0.0.%d"],"conditions":{"ready":%t,"serving":true,"terminating":false},"nodeName":"node-%d","targetRef":{"kind":"Pod","uid":"%016x%016x"}},`,
			i, i != notReady, i, random.Uint64(), random.Uint64())
	}
	return append(b.Bytes(), `"resourceVersion":"`+version+`"}}`...)
}

func TestSmallChangeGivesSmallDelta(t *testing.T) {
	base := slice(-1, "1000")
	for i := range 100 {
		target := slice(i, "1017")
		edits := delta.Append(nil, base, target)
		if got, err := delta.Apply(base, edits, len(target)); err != nil || !bytes.Equal(got, target) {
			t.Fatalf("flipping endpoint %d does not round-trip: %v", i, err)
		}
		if len(edits) > 32 {
			t.Errorf("flipping endpoint %d takes %d bytes", i, len(edits))
		}
	}
}

func TestRandomEditsRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		base := slice(-1, "1")[:rapid.IntRange(0, 3000).Draw(t, "length")]
		target := slices.Clone(base)
		for range rapid.IntRange(0, 6).Draw(t, "edits") {
			from := rapid.IntRange(0, len(target)).Draw(t, "from")
			to := rapid.IntRange(from, len(target)).Draw(t, "to")
			insert := rapid.SliceOf(rapid.Byte()).Draw(t, "insert")
			if rapid.Bool().Draw(t, "move") {
				insert = base[rapid.IntRange(0, len(base)).Draw(t, "source"):]
			}
			target = slices.Replace(target, from, to, insert...)
		}
		if got, err := delta.Apply(base, delta.Append(nil, base, target), len(target)); err != nil || !bytes.Equal(got, target) {
			t.Fatalf("got %q, %v; want %q", got, err, target)
		}
	})
}

func TestApplyRefusesWhatDoesNotFit(t *testing.T) {
	for name, edits := range map[string][]byte{
		"a literal that is cut short": {5 << 1, 'a'},
		"a copy past the end":         {9<<1 | 1, 0},
		"a copy before the start":     {1<<1 | 1, 1},
		"a copy without an offset":    {1<<1 | 1},
		"an endless varint":           bytes.Repeat([]byte{0xff}, 11),
		"a result over the limit":     {8<<1 | 1, 0, 8<<1 | 1, 15},
	} {
		if got, err := delta.Apply([]byte("12345678"), edits, 12); err == nil {
			t.Errorf("%s gave %q", name, got)
		}
	}
}

func FuzzDelta(f *testing.F) {
	f.Add([]byte("the quick brown fox jumps"), []byte("the quick brown cat jumps"))
	f.Add([]byte("12345678"), []byte{8<<1 | 1, 0, 2, 'x'})
	f.Fuzz(func(t *testing.T, base, other []byte) {
		if got, err := delta.Apply(base, delta.Append(nil, base, other), len(other)); err != nil || !bytes.Equal(got, other) {
			t.Fatalf("got %q, %v", got, err)
		}
		if got, err := delta.Apply(base, other, 64); err == nil && len(got) > 64 {
			t.Fatalf("%d bytes are over the limit", len(got))
		}
	})
}

func BenchmarkAppend(b *testing.B) {
	base, target := slice(-1, "1000"), slice(50, "1017")
	for b.Loop() {
		delta.Append(nil, base, target)
	}
}
