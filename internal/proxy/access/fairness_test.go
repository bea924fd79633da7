package access

import (
	"context"
	"net/http"
	"strconv"
	"testing"
	"testing/synctest"
	"time"
)

func inNamespace(namespace string, i int) Action {
	action := watchSecrets
	action.Namespace, action.Name = namespace, strconv.Itoa(i)
	return action
}

func TestFailingGrantsDelayNoOthersRevocation(t *testing.T) {
	for name, failure := range map[string]answers{
		"an authoriser is down":  {deny: true, evaluationError: webhookDown},
		"an authoriser is slow":  {deny: true, evaluationError: webhookDown, delay: 4 * time.Second},
		"an authoriser hangs":    {delay: time.Hour},
		"the reviews get errors": {reviewCode: http.StatusInternalServerError, delay: time.Millisecond},
	} {
		run(t, func(f *fixture) {
			const others = 20
			for i := range 500 {
				f.mustMonitor(f.Context(), Caller{Node: "edge-1", Token: "valid"}, inNamespace("failing", i))
			}
			for i := range others {
				f.mustMonitor(f.Context(), Caller{Node: "edge-" + strconv.Itoa(i)}, watchSecrets)
			}
			f.locked(func() { f.answers, f.exceptions = answers{deny: true}, map[string]answers{"failing": failure} })
			time.Sleep(recheck)
			synctest.Wait()
			f.locked(func() {
				if len(f.revoked) != others {
					f.Errorf("%s: %d revocations, want %d", name, len(f.revoked), others)
				}
			})
		})
	}
}

func TestAGrantWhoseAuthoriserFailsIsRecheckedAtTheUsualPace(t *testing.T) {
	run(t, func(f *fixture) {
		f.mustMonitor(f.Context(), edge1, watchSecrets)
		f.answer(answers{deny: true, evaluationError: webhookDown})
		f.after(3*recheck, 4, 0)
		f.answer(answers{deny: true})
		f.after(recheck, 6, 1)
	})
}

func TestSlowReviewsDelayNoOtherCaller(t *testing.T) {
	pod := func(node, token int) Caller {
		return Caller{Node: "edge-" + strconv.Itoa(node), Token: strconv.Itoa(token)}
	}
	edge2 := Caller{Node: "edge-2"}
	for name, c := range map[string]struct {
		greedy func(i int) Caller
		others []Caller
	}{
		"one pod":          {func(int) Caller { return pod(1, 0) }, []Caller{pod(1, 1), edge1, pod(2, 0), edge2}},
		"one node's pods":  {func(i int) Caller { return pod(1, i) }, []Caller{edge1, pod(2, 0), edge2}},
		"all nodes' pods":  {func(i int) Caller { return pod(i, i) }, []Caller{edge1, edge2}},
		"one node, itself": {func(int) Caller { return edge1 }, []Caller{pod(1, 0), pod(2, 0), edge2}},
	} {
		run(t, func(f *fixture) {
			ctx, stop := context.WithCancel(f.Context())
			f.answer(answers{delay: time.Second})
			for i := range 10 * concurrentReviews {
				go func() { _ = f.checker.Check(ctx, c.greedy(i), inNamespace("ns", i)) }()
			}
			synctest.Wait()
			f.answer(answers{})
			began := time.Now()
			for _, caller := range c.others {
				if err := f.checker.Check(f.Context(), caller, watchSecrets); err != nil && !Denied(err) {
					f.Error(err)
				}
				if waited := time.Since(began); waited > 0 {
					f.Fatalf("%s: %+v waited %s", name, caller, waited)
				}
			}
			stop()
			time.Sleep(time.Minute)
			f.checker.slots.mu.Lock()
			defer f.checker.slots.mu.Unlock()
			if n := len(f.checker.slots.shares); n > 0 {
				f.Errorf("%s: %d shares outlive their users", name, n)
			}
		})
	}
}
