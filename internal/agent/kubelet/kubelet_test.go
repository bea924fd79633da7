package kubelet

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/agent/local"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

var web = types.NamespacedName{Namespace: "ns", Name: "web"}

const notReady = `{"metadata":{"uid":"u"},"status":{"conditions":[{"type":"Ready","status":"False"}]}}`

func pod(ready, address string, version int) []byte {
	return fmt.Appendf(nil, `{"metadata":{"uid":"u","resourceVersion":"%d"},"status":{"podIP":%q,"conditions":[{"type":"Ready","status":%q}]}}`, version, address, ready)
}

// node has the one pod web, and describes the reports that it gets.
type node struct {
	mu       sync.Mutex
	reports  []string
	presumed []local.Report
}

func (n *node) OwnPod(key types.NamespacedName) []byte {
	if key != web {
		return nil
	}
	return pod("True", "10.0.0.1", 1)
}

func (n *node) Report(r local.Report) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.reports = append(n.reports, fmt.Sprintf("%s %s delivered=%t", r.Status.Conditions[0].Status, r.Status.PodIP, r.Delivered))
}

func (n *node) Presume(key types.NamespacedName, status *corev1.PodStatus) {
	n.presumed = nil
	if status != nil {
		n.presumed = []local.Report{{Pod: key, UID: "u", Status: *status}}
	}
}

func (n *node) Presumed() []local.Report { return n.presumed }

func TestAGetOutlastsACrash(t *testing.T) {
	get := func(l *Listener) { l.Got(web, pod("True", "10.0.0.1", 1), false) }
	patch := func(l *Listener) { _ = l.Patch(web, types.MergePatchType, []byte(notReady))(transport.Response{}) }
	nothing := func(*Listener) {}
	for name, c := range map[string]struct {
		before, after func(*Listener)
		want          string
	}{
		"kubelet agreed":          {nothing, nothing, "True 10.0.0.1 delivered=false"},
		"its patch had come":      {patch, nothing, ""},
		"it repeats a lost patch": {nothing, func(l *Listener) { get(l); patch(l) }, "False 10.0.0.1 delivered=false"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				old := &node{}
				crashed := NewListener(old)
				get(crashed)
				c.before(crashed)

				n := &node{presumed: old.presumed}
				l := NewListener(n)
				time.Sleep(10 * time.Second)
				c.after(l)
				time.Sleep(retryWait)
				synctest.Wait()
				if got := strings.Join(n.reports, ", "); got != c.want {
					t.Errorf("the reports are %q, want %q", got, c.want)
				}
			})
		})
	}
}

func TestWhatKubeletSays(t *testing.T) {
	offline := transport.Response{}
	patch := func(l *Listener, body string, response transport.Response) {
		_ = l.Patch(web, types.StrategicMergePatchType, []byte(body))(response) // the reports show the result
	}
	for name, c := range map[string]struct {
		act  func(*Listener)
		want string
	}{
		"a patch applies to the copy from the get": {func(l *Listener) {
			l.Got(web, pod("True", "10.0.0.2", 2), false)
			patch(l, notReady, offline)
		}, "False 10.0.0.2 delivered=false"},
		"and not to the last patch": {func(l *Listener) {
			patch(l, notReady, offline)
			patch(l, `{"status":{"conditions":[{"type":"Ready","lastTransitionTime":"2026-01-01T00:00:00Z"}]}}`, offline)
		}, "False 10.0.0.1 delivered=false, True 10.0.0.1 delivered=false"},
		"a get alone, from the store":   {func(l *Listener) { l.Got(web, pod("True", "10.0.0.1", 1), false) }, "True 10.0.0.1 delivered=false"},
		"a get alone, from the cluster": {func(l *Listener) { l.Got(web, pod("True", "10.0.0.1", 7), true) }, "True 10.0.0.1 delivered=true"},
		"a slow patch": {func(l *Listener) {
			l.Got(web, pod("True", "10.0.0.1", 1), true)
			answered := l.Patch(web, types.MergePatchType, []byte(notReady))
			time.Sleep(2 * patchWait)
			_ = answered(transport.Response{Code: http.StatusGatewayTimeout})
		}, "False 10.0.0.1 delivered=false"},
		"a verdict between the get and the patch": {func(l *Listener) {
			l.Got(web, pod("True", "10.0.0.1", 1), true)
			patch(l, `{"status":{"podIP":"10.0.0.2"}}`, transport.Response{Code: http.StatusOK, Body: pod("False", "10.0.0.2", 3)})
		}, "True 10.0.0.2 delivered=true"},
		"a patch that the cluster refuses": {func(l *Listener) {
			l.Got(web, pod("True", "10.0.0.1", 1), true)
			patch(l, notReady, transport.Response{Code: http.StatusUnprocessableEntity})
		}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n := &node{}
				c.act(NewListener(n))
				time.Sleep(2 * patchWait)
				synctest.Wait()
				if got := strings.Join(n.reports, ", "); got != c.want {
					t.Errorf("the reports are %q, want %q", got, c.want)
				}
			})
		})
	}
}

func TestBadPatchesSayNothing(t *testing.T) {
	n := &node{}
	l := NewListener(n)
	for _, body := range []string{
		``, `{"status":`, `[]`, `{"status":null}`, `{"status":7}`, `{"status":{"conditions":"none"}}`, `{"status":{"conditions":[{"status":"False"}]}}`,
		`{"status":{"conditions":[{"type":"Ready","status":"no"}]}}`, `{"status":{"podIP":"shop"}}`, `{"status":{"podIPs":[{"ip":"0.0.0.0"}]}}`,
		`{"status":{"$setElementOrder/conditions":7}}`, `{"status":{"conditions":[{"type":{}}]}}`, `{"status":{"conditions":[null]}}`,
		`{"status":{"$setElementOrder/conditions":[{"type":[]}],"conditions":[{"type":[]}]}}`,
	} {
		if l.Patch(web, types.StrategicMergePatchType, []byte(body))(transport.Response{}) == nil {
			t.Errorf("%s was taken", body)
		}
	}
	if l.Patch(types.NamespacedName{Name: "another"}, types.StrategicMergePatchType, []byte(notReady))(transport.Response{}) == nil {
		t.Error("a patch of another node's pod was taken")
	}
	if len(n.reports) > 0 {
		t.Errorf("the reports are %q", n.reports)
	}
}
