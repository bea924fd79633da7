package rollout

import (
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
)

func TestCurrentRevision(t *testing.T) {
	c := newCluster(t, "1")
	expect := func(when, want string) {
		t.Helper()
		c.absorb(c.now)
		if got := c.set().current.hash; got != want {
			t.Errorf("%s: the hash is %q, want %q", when, got, want)
		}
	}
	expect("at first", "new")
	c.edit("newer")
	expect("after an edit", "")
	c.record("after-a-collision")
	expect("before the generation is observed", "")
	c.observe()
	expect("then", "after-a-collision")

	c.do("a1=new,ready")
	c.edit("new")
	c.observe()
	expect("in a rollback, with the revisions behind", "")
	c.record("new")
	expect("once the old revision has its new number", "new")
	c.expect("")

	c.ds.UID = "another"
	c.observe()
	expect("with only the revisions of a namesake", "")
	if pods := c.set().podsOn("a1"); len(pods) > 0 || len(c.podByKey) > 0 {
		t.Errorf("the namesake's pod is tracked: %v", pods)
	}
}

func TestANewHashOfTheSameTemplateReplacesNothing(t *testing.T) {
	c := newCluster(t, "1")
	c.do("+a1")
	pod := c.newPod("a1", "new", "ready")
	pod.Labels[templateGenerationLabel] = "1"
	c.put(c.pods, pod)
	c.record("after-an-upgrade")
	c.expect("")
	c.release("newer")
	c.expect("a1")
}

func TestStrategies(t *testing.T) {
	for value, accepted := range map[string]bool{"AdvancedRollingUpdate": true, "advancedrollingupdate": true, "Auto": true, "OTA": false, "": false} {
		c := newCluster(t, "1")
		c.ds.Annotations[strategyAnnotation] = value
		c.observe()
		c.absorb(c.now)
		if (c.set() != nil) != accepted || slices.Contains(c.warnings, reasonInvalidStrategy) == accepted {
			t.Errorf("%q: tracked is %t, with the warnings %v", value, c.set() != nil, c.warnings)
		}
	}
}

func TestNothingIsPlannedBeforeTheGroupsAreKnown(t *testing.T) {
	c := newCluster(t, "1")
	c.do("a1=old,ready")
	var labels []string
	leader := &term{tracker: c.tracker, Controller: &Controller{
		GroupLabels: func() []string { return labels }, Metrics: NewMetrics(prometheus.NewRegistry()), Log: slog.New(slog.DiscardHandler),
	}}
	for want, known := range [][]string{nil, {}} {
		labels = known
		leader.refresh()
		if !c.set().due(c.now) {
			t.Fatalf("with the labels %#v, no pass is due", known)
		}
		leader.replan(c.set())
		if got := len(c.set().plan.deletes); got != want {
			t.Errorf("with the labels %#v, %d pods are deleted, want %d", known, got, want)
		}
	}
}

// largeFleet has sites of two nodes with the new revision, and the offline site a with the old.
func largeFleet(t testing.TB, nodes int) *cluster {
	c := newCluster(t, "10%")
	for i := range nodes {
		n := c.newNode(fmt.Sprint("n", i), true)
		n.Labels[siteLabel] = fmt.Sprint(i / 2)
		c.put(c.nodes, n)
		c.put(c.pods, c.newPod(n.Name, "new", "ready"))
	}
	c.do("a1=old,silenced -a1")
	c.replan()
	return c
}

func TestWhichChangesCostAPass(t *testing.T) {
	c := largeFleet(t, 10)
	expect := func(change string, want bool) {
		t.Helper()
		c.absorb(c.now)
		if got := c.set().due(c.now.Add(time.Second)); got != want {
			t.Errorf("after %s, a pass is due: %t", change, got)
		}
		c.replan()
	}
	c.do("n1=new,failing n2= n3=new,deleted -n4 +n10")
	expect("changes of updated nodes, with only an offline site left", false)
	c.ds.Status.NumberReady++
	c.observe()
	expect("a change of the DaemonSet's status", false)

	c.do("+a1")
	expect("the site's return", true)
	node, pod := c.newNode("n5", true), c.newPod("n5", "new", "ready")
	c.put(c.nodes, node)
	c.put(c.pods, pod)
	expect("a new pod in a roll-out", true)
	node.Status.Conditions[0].LastHeartbeatTime.Time, pod.Status.PodIP = c.now, "10.0.0.1"
	c.put(c.nodes, node)
	c.put(c.pods, pod)
	c.put(c.pods, &corev1.Pod{ObjectMeta: node.ObjectMeta})
	expect("a heartbeat, an address and an unrelated pod in a roll-out", false)
}

func TestAChangeCostsTheSameInAnyFleet(t *testing.T) {
	cost := func(nodes int) float64 {
		c := largeFleet(t, nodes)
		return testing.AllocsPerRun(20, func() { c.do("n1=new,unready -n2 1s n1=new,ready +n2") })
	}
	if small, large := cost(10), cost(2000); large > 1.2*small {
		t.Errorf("a change makes %g allocations among 10 nodes, and %g among 2000", small, large)
	}
}

func BenchmarkPassOver10000Nodes(b *testing.B) {
	c := largeFleet(b, 10000)
	c.release("newer")
	for b.Loop() {
		c.replan()
	}
}
