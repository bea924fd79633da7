package apirequest_test

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"edgeproxy.io/edgeproxy/internal/inputlimit/inputtest"
	"edgeproxy.io/edgeproxy/internal/kube/apirequest"
)

func TestOnlyHeavyBodiesWaitAtTheGate(t *testing.T) {
	gate, list := apirequest.NewGate(1), "["+strings.Repeat("1,", 20_000)+"1]"
	leave := must(gate.Enter(t.Context(), "first", http.Header{}, []byte(list)))
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for _, c := range []struct {
		mediaType, body string
		waits           bool
	}{
		{asJSON, list, true},
		{asJSON, `{"a":"` + strings.Repeat("x", 1<<20) + `"}`, false},
		{asYAML, strings.Repeat("-\n", 20_000), true},
		{asYAML, "[&a " + strings.Repeat("a", 1000) + strings.Repeat(",*a", 100) + "]", true},
		{asYAML, "a: &a b\nc: *a", false},
		{asProtobuf, inputtest.Protobuf()["fewer, but large"].Text, true},
		{asProtobuf, inputtest.Envelope("ConfigMap", inputtest.Field(2, inputtest.Field(2, strings.Repeat("x", 1<<20)))), false},
	} {
		_, err := gate.Enter(ended, "second", http.Header{"Content-Type": {c.mediaType}}, []byte(c.body))
		if apierrors.IsTooManyRequests(err) != c.waits {
			t.Errorf("%.20q in %s: got %v", c.body, c.mediaType, err)
		}
	}
	leave()
	must(gate.Enter(t.Context(), "first", http.Header{}, []byte(list)))()
}

func TestOneSenderTakesOnePlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate, list := apirequest.NewGate(2), []byte("["+strings.Repeat("1,", 20_000)+"1]")
		entered := make(chan func(), 10)
		enter := func(sender string) {
			go func() {
				if leave, err := gate.Enter(t.Context(), sender, http.Header{}, list); err == nil {
					entered <- leave
				}
			}()
			synctest.Wait()
		}
		for range 5 {
			enter("greedy")
		}
		greedy := len(entered)
		enter("modest")
		if greedy != 1 || len(entered) != 2 {
			t.Fatalf("one sender took %d places, and with another %d are taken", greedy, len(entered))
		}
		for range 6 {
			(<-entered)() // each gets its turn, or the test deadlocks
		}
	})
}
