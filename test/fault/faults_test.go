package fault

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"edgeproxy.io/edgeproxy/test/fault/check"
	"edgeproxy.io/edgeproxy/test/rig"
)

var (
	duration = flag.Duration("duration", time.Minute, "how long TestFaults keeps starting rounds; it also goes on until every kind of fault has occurred")
	only     = flag.String("faults", "", "a regular expression for the kinds of fault to inject (default: all)")
	seed     = flag.Uint64("seed", 0, "the seed of the faults and the churn (default: a new one)")
)

const (
	faultsPerRound = 12
	// A full round's faults begin within faultWindow, and so overlap.
	faultWindow = 18 * time.Second
)

// TestFaults runs rounds of overlapping faults under constant churn. Each round
// ends at a quiet point, where its history goes to the checkers.
func TestFaults(t *testing.T) {
	for *seed == 0 {
		*seed = rand.Uint64()
	}
	t.Logf("seed %d", *seed)
	random := rand.New(rand.NewPCG(*seed, 0))
	wanted := rig.Must(regexp.Compile(*only))(t)
	kinds := slices.DeleteFunc(faultKinds(), func(kind faultKind) bool { return !wanted.MatchString(kind.name) })
	if len(kinds) == 0 {
		t.Fatalf("no kind of fault matches %q", *only)
	}
	f := newFleet(t, 3)
	counts, began := tally{kinds: kinds, faults: map[string]int{}, checked: map[string]int{}, longest: map[string]time.Duration{}}, time.Now()
	defer func() {
		t.Logf("in %v:\n%v", time.Since(began).Round(time.Second), counts)
		if t.Failed() {
			t.Logf("repeat with: go test ./test/fault -v -count 1 -run TestFaults -timeout 40m -args -duration=%v -seed=%d -faults=%q", *duration, *seed, *only)
		}
	}()

	var deck []faultKind
	for round := 1; time.Since(began) < *duration || len(counts.missing()) > 0; round++ {
		if time.Since(began) > *duration+5*rig.Patience {
			t.Fatalf("some faults never found their moment: %d kinds are missing", len(counts.missing()))
		}
		if len(deck) < faultsPerRound {
			deck = append(deck, shuffledDeck(kinds, random)...)
		}
		hand := deck[:min(faultsPerRound, len(deck))]
		if deck = deck[len(hand):]; round > 2 && time.Since(began) >= *duration {
			hand = counts.missing()
		}
		h := f.round(t, fork(random), hand)
		violations := f.verify(t, h)
		counts.add(h, violations)
		t.Logf("round %d ended at %v: %d faults, %d violations", round, f.now().Round(time.Second), len(h.Faults), violations)
		if len(check.Convergence(h))+len(check.Delivery(h)) > 0 {
			t.Fatal("the next round would have no quiet point to start from")
		}
	}
	if *only != "" {
		return
	}
	for _, what := range []string{acknowledged, renewals, firstSyncs, offlineWords, verdicts, string(check.Deleted), string(check.Forbidden)} {
		if counts.checked[what] == 0 {
			t.Errorf("the histories hold no %s, so they prove too little", what)
		}
	}
}

func shuffledDeck(kinds []faultKind, random *rand.Rand) (deck []faultKind) {
	for _, kind := range kinds {
		deck = append(deck, slices.Repeat([]faultKind{kind}, kind.copies)...)
	}
	random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
	return deck
}

func (f *fleet) round(t *testing.T, random *rand.Rand, hand []faultKind) *check.History {
	t.Helper()
	ctx, before := t.Context(), f.currentFacts()
	stopWorkload := f.workload.run(ctx, fork(random))
	stopChurn := f.churn(ctx, fork(random))
	var faults errgroup.Group
	for _, kind := range hand {
		in := f.plan(kind, random, faultWindow*time.Duration(len(hand))/faultsPerRound)
		faults.Go(func() error { return in.run(ctx) })
	}
	err := faults.Wait()
	pause(ctx, 2*time.Second) // the recovery, too, happens under churn
	err = errors.Join(err, stopChurn())
	stopWorkload()
	if err != nil {
		var others strings.Builder
		f.with(func(h *check.History) {
			for _, fault := range h.Faults {
				fmt.Fprintf(&others, "\n%9.3fs %s %s, until %.3fs", fault.From.Seconds(), fault.Kind, fault.Target, fault.To.Seconds())
			}
		})
		t.Fatalf("%v\nthe round's other faults:%s", err, &others)
	}
	for key, state := range before {
		if key.Resource == check.Access && !state.Exists {
			rig.Check(t, f.setAccess(ctx, key.Name, true))
		}
	}
	return f.settle(t)
}

// tally counts what a run did and checked.
type tally struct {
	kinds           []faultKind
	faults, checked map[string]int
	longest         map[string]time.Duration // by kind of fault
}

const (
	acknowledged = "writes acknowledged through agents"
	renewals     = "leases renewed"
	firstSyncs   = "first syncs by probes"
	offlineWords = "words of kubelets that were answered with an error"
	verdicts     = "verdicts on pods of silent nodes"
)

func (c tally) add(h *check.History, violations int) {
	for _, fault := range h.Faults {
		c.faults[fault.Kind]++
		c.longest[fault.Kind] = max(c.longest[fault.Kind], fault.To-fault.From)
	}
	c.checked["quiet points"]++
	c.checked["violations"] += violations
	for _, w := range h.Writes {
		switch {
		case !w.Acknowledged:
			c.checked["writes refused or of unknown outcome"]++
		case w.Via != "":
			if c.checked[acknowledged]++; !h.Journal[w.State.Counter] {
				c.checked[acknowledged+", and missing at the quiet point"]++
			}
		default:
			c.checked["writes to "+string(w.Key.Resource)]++
		}
	}
	for _, call := range h.Calls {
		switch {
		case call.Kind == check.Renewal && call.Code == http.StatusOK:
			c.checked[renewals]++
		case call.Caller != check.NodeItself:
			c.checked[fmt.Sprintf("answers with %03d to %s", call.Code, call.Caller)]++
		}
	}
	for _, word := range h.Words {
		c.checked["words of kubelets"]++
		if word.Unacknowledged {
			c.checked[offlineWords]++
		}
	}
	for _, statuses := range h.Stored {
		c.checked[verdicts] += len(slices.DeleteFunc(slices.Clone(statuses), func(s check.Status) bool { return !isVerdict(s) }))
	}
	carried := 0 // each observer that stays begins with what it held
	for _, observer := range h.Observers {
		if !observer.Passing {
			carried++
		}
	}
	c.checked["views compared at quiet points"] += carried
	for _, s := range h.Sightings[carried:] {
		c.checked[string(s.Event)]++
		c.checked["objects received"] += len(s.Objects)
		if s.Event == check.Listed && strings.Contains(s.Observer, "/probe-") {
			c.checked[firstSyncs]++
		}
	}
}

func (c tally) missing() []faultKind {
	return slices.DeleteFunc(slices.Clone(c.kinds), func(kind faultKind) bool { return c.faults[kind.name] > 0 })
}

func (c tally) String() string {
	var out strings.Builder
	total := 0
	for _, kind := range c.kinds {
		total += c.faults[kind.name]
		fmt.Fprintf(&out, "%8d %s, for up to %.0f s\n", c.faults[kind.name], kind.name, c.longest[kind.name].Seconds())
	}
	fmt.Fprintf(&out, "%8d faults in all\n\n", total)
	for _, what := range slices.Sorted(maps.Keys(c.checked)) {
		fmt.Fprintf(&out, "%8d %s\n", c.checked[what], what)
	}
	return out.String()
}
