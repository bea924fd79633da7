package access

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"edgeproxy.io/edgeproxy/pkg/cache"
)

const recheck = 30 * time.Second

var (
	edge1        = Caller{Node: "edge-1"}
	watchSecrets = Action{Verb: "watch", Resource: schema.GroupVersionResource{Version: "v1", Resource: "secrets"}, Namespace: "ns"}
)

// answers says how the fake API server behaves. The zero value allows everything at once.
type answers struct {
	deny, notReady bool
	reviewCode     int
	delay          time.Duration

	reason, evaluationError, tokenError string

	tokenExpired, podsUnlisted bool
}

// fixture is a running Checker and its API server, on synctest's clock.
type fixture struct {
	*testing.T
	checker *Checker

	mu                 sync.Mutex
	answers            answers
	exceptions         map[string]answers // for the access reviews in a namespace, or of NAMESPACE/NAME
	reviews            []authorizationv1.SubjectAccessReviewSpec
	tokenReviews       int
	inFlight, mostSeen int
	revoked            []error
}

func run(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{T: t}
		var err error
		f.checker, err = New(&rest.Config{Transport: f, QPS: -1, ContentConfig: rest.ContentConfig{ContentType: runtime.ContentTypeJSON}}, recheck, slog.New(slog.DiscardHandler))
		if err != nil {
			t.Fatal(err)
		}
		f.checker.Cache = cache.New(nil, cache.Options{})
		go f.checker.Run(t.Context())
		test(f)
	})
}

func (f *fixture) locked(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

func (f *fixture) answer(a answers) { f.locked(func() { f.answers = a }) }

func (f *fixture) RoundTrip(r *http.Request) (*http.Response, error) {
	var a answers
	f.locked(func() {
		f.inFlight++
		a, f.mostSeen = f.answers, max(f.mostSeen, f.inFlight)
	})
	defer f.locked(func() { f.inFlight-- })
	time.Sleep(a.delay)

	w := httptest.NewRecorder()
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	var err error
	switch path.Base(r.URL.Path) {
	case "readyz":
		if a.notReady {
			w.WriteHeader(http.StatusInternalServerError)
		}
	case "pods":
		if a.podsUnlisted {
			w.WriteHeader(http.StatusInternalServerError)
		}
		_, err = w.WriteString(`{"metadata":{"resourceVersion":"1"}}`)
	case "tokenreviews":
		f.locked(func() { f.tokenReviews++ })
		var review authenticationv1.TokenReview
		err = json.NewDecoder(r.Body).Decode(&review)
		review.Status.Authenticated = review.Spec.Token == "valid" && !a.tokenExpired
		review.Status.Error = a.tokenError
		review.Status.User = authenticationv1.UserInfo{Username: "account", Groups: []string{"accounts"}, Extra: map[string]authenticationv1.ExtraValue{"pod": {"web"}}}
		err = cmp.Or(err, json.NewEncoder(w).Encode(review))
	default:
		var review authorizationv1.SubjectAccessReview
		err = json.NewDecoder(r.Body).Decode(&review)
		exception, excepted := answers{}, false
		f.locked(func() {
			f.reviews = append(f.reviews, review.Spec)
			object := review.Spec.ResourceAttributes
			if exception, excepted = f.exceptions[object.Namespace]; !excepted {
				exception, excepted = f.exceptions[object.Namespace+"/"+object.Name]
			}
		})
		if excepted {
			a = exception
			select {
			case <-time.After(a.delay):
			case <-r.Context().Done():
				return nil, r.Context().Err()
			}
		}
		review.Status.Allowed, review.Status.Reason, review.Status.EvaluationError = !a.deny, a.reason, a.evaluationError
		w.WriteHeader(cmp.Or(a.reviewCode, http.StatusCreated))
		err = cmp.Or(err, json.NewEncoder(w).Encode(review))
	}
	return w.Result(), err
}

func (f *fixture) monitor(ctx context.Context, caller Caller, action Action) error {
	return f.checker.Monitor(ctx, caller, action, func(err error) { f.locked(func() { f.revoked = append(f.revoked, err) }) })
}

func (f *fixture) mustMonitor(ctx context.Context, caller Caller, action Action) {
	f.Helper()
	if err := f.monitor(ctx, caller, action); err != nil {
		f.Fatal(err)
	}
}

// after lets time pass, and demands so many reviews and revocations since the test began.
func (f *fixture) after(d time.Duration, reviews, revocations int) {
	f.Helper()
	time.Sleep(d)
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.reviews) != reviews || len(f.revoked) != revocations {
		f.Fatalf("%d reviews and %d revocations, want %d and %d", len(f.reviews), len(f.revoked), reviews, revocations)
	}
}

func TestAReviewNamesTheRealCallerAndItsSelectors(t *testing.T) {
	run(t, func(f *fixture) {
		action := watchSecrets
		action.LabelSelector, action.FieldSelector = "app=web", "metadata.name=a"
		f.mustMonitor(f.Context(), edge1, action)
		f.mustMonitor(f.Context(), Caller{Node: "edge-1", Token: "valid"}, action)
		f.after(0, 2, 0)
		node, pod := f.reviews[0], f.reviews[1]
		if node.User != "system:node:edge-1" || !slices.Contains(node.Groups, "system:nodes") {
			f.Errorf("the node was reviewed as %+v", node)
		}
		if pod.User != "account" || !slices.Equal(pod.Groups, []string{"accounts"}) || len(pod.Extra["pod"]) != 1 {
			f.Errorf("the pod was reviewed as %+v", pod)
		}
		if a := node.ResourceAttributes; a.Namespace != "ns" || a.LabelSelector.RawSelector != "app=web" || a.FieldSelector.RawSelector != "metadata.name=a" {
			f.Errorf("the review asks for %+v", a)
		}
	})
}

func TestOnlyAReadyServersVerdictIsADenial(t *testing.T) {
	for name, c := range map[string]struct {
		answers answers
		token   string
		is      func(error) bool
	}{
		"denied":                   {answers{deny: true}, "", apierrors.IsForbidden},
		"an unknown token":         {answers{}, "forged", apierrors.IsUnauthorized},
		"denied while starting":    {answers{deny: true, notReady: true}, "", apierrors.IsServiceUnavailable},
		"the proxy may not review": {answers{reviewCode: http.StatusForbidden}, "", apierrors.IsServiceUnavailable},
	} {
		run(t, func(f *fixture) {
			f.answer(c.answers)
			if err := f.checker.Check(f.Context(), Caller{Node: "edge-1", Token: c.token}, watchSecrets); !c.is(err) {
				f.Errorf("%s: got %v", name, err)
			}
		})
	}
}

func TestAGrantIsCachedForOneCallerAndAction(t *testing.T) {
	run(t, func(f *fixture) {
		f.mustMonitor(f.Context(), edge1, watchSecrets)
		f.mustMonitor(f.Context(), edge1, watchSecrets)
		f.after(0, 1, 0)

		f.answer(answers{deny: true})
		elsewhere := watchSecrets
		elsewhere.Namespace = "other"
		for _, key := range []struct {
			caller Caller
			action Action
		}{{Caller{Node: "edge-2"}, watchSecrets}, {Caller{Node: "edge-1", Token: "valid"}, watchSecrets}, {edge1, elsewhere}} {
			if err := f.monitor(f.Context(), key.caller, key.action); !Denied(err) {
				f.Errorf("%+v: got %v", key, err)
			}
		}
	})
}

func TestADenialIsNotCached(t *testing.T) {
	run(t, func(f *fixture) {
		f.answer(answers{deny: true})
		if err := f.monitor(f.Context(), edge1, watchSecrets); !strings.Contains(err.Error(), `User "system:node:edge-1" cannot watch resource "secrets"`) {
			f.Errorf("got %v", err)
		}
		f.answer(answers{})
		f.mustMonitor(f.Context(), edge1, watchSecrets)
	})
}

func TestARecheckRevokesEveryRemainingUserOnce(t *testing.T) {
	run(t, func(f *fixture) {
		ended, end := context.WithCancel(f.Context())
		for _, ctx := range []context.Context{f.Context(), f.Context(), ended} {
			f.mustMonitor(ctx, edge1, watchSecrets)
		}
		end()
		f.after(recheck-time.Second, 1, 0)
		f.after(time.Second, 2, 0)

		f.answer(answers{deny: true})
		f.after(recheck, 4, 2) // a denial is confirmed by a second review
		f.after(10*recheck, 4, 2)
		if err := f.monitor(f.Context(), edge1, watchSecrets); !Denied(err) || !Denied(f.revoked[0]) {
			f.Errorf("a new subscription got %v, and an old one %v", err, f.revoked[0])
		}
	})
}

func TestAnUnusedGrantExpiresWithoutAReview(t *testing.T) {
	run(t, func(f *fixture) {
		ctx, end := context.WithCancel(f.Context())
		f.mustMonitor(ctx, edge1, watchSecrets)
		end()
		f.after(recheck, 1, 0)
		f.mustMonitor(f.Context(), edge1, watchSecrets)
		f.after(0, 2, 0)
	})
}

func TestTheLastAnswerStandsWhileReviewsFail(t *testing.T) {
	run(t, func(f *fixture) {
		f.mustMonitor(f.Context(), edge1, watchSecrets)
		f.answer(answers{reviewCode: http.StatusServiceUnavailable})
		f.after(recheck+9*time.Second, 11, 0) // one try a second
		f.mustMonitor(f.Context(), edge1, watchSecrets)

		f.answer(answers{deny: true})
		f.after(time.Second, 13, 2)
	})
}

func TestATokenIsReviewedOnceForAllItsGrants(t *testing.T) {
	run(t, func(f *fixture) {
		const grants = 5
		for i := range grants {
			f.mustMonitor(f.Context(), Caller{Node: "edge-1", Token: "valid"}, inNamespace("ns", i))
			time.Sleep(2 * time.Second)
		}
		wantTokenReviews := func(want int) {
			f.Helper()
			f.locked(func() {
				if f.tokenReviews != want {
					f.Errorf("%d TokenReviews, want %d", f.tokenReviews, want)
				}
			})
		}
		f.after(2*recheck-grants*2*time.Second, 3*grants, 0)
		wantTokenReviews(grants + 2)

		f.answer(answers{tokenExpired: true})
		f.after(recheck, 3*grants, grants)
		wantTokenReviews(grants + 4)
	})
}

func TestTheIntervalGrowsWithTheGrants(t *testing.T) {
	for grants, want := range map[int]time.Duration{1: recheck, 1500: recheck, 3000: time.Minute, 20_000: 5 * time.Minute} {
		c := &Checker{recheck: recheck, grants: grants}
		if got := c.interval(); got != want {
			t.Errorf("%d grants: got %s, want %s", grants, got, want)
		}
	}
}

func TestReviewsArePaced(t *testing.T) {
	run(t, func(f *fixture) {
		const nodes = 2 * concurrentReviews
		f.answer(answers{delay: time.Millisecond})
		var fleet sync.WaitGroup
		for i := range nodes {
			fleet.Go(func() {
				if err := f.monitor(f.Context(), Caller{Node: strconv.Itoa(i)}, watchSecrets); err != nil {
					f.Error(err)
				}
			})
		}
		fleet.Wait()
		wantMost := func(want int) {
			f.locked(func() {
				if f.mostSeen != want {
					f.Errorf("%d reviews at once, want %d", f.mostSeen, want)
				}
				f.mostSeen = 0
			})
		}
		wantMost(concurrentReviews)
		f.after(recheck+1500*time.Millisecond, 2*nodes, 0)
		wantMost(recheckWorkers)

		f.answer(answers{reviewCode: http.StatusServiceUnavailable, delay: time.Millisecond})
		time.Sleep(recheck)
		f.locked(func() {
			if failed := len(f.reviews) - 2*nodes; failed == 0 || failed >= nodes {
				f.Errorf("%d of %d grants were tried; a round should end at its first failure", failed, nodes)
			}
		})
	})
}
