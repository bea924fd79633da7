package rollout

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func TestPlan(t *testing.T) {
	const (
		a = "a1=old,ready a2=old,ready "
		b = "b1=old,ready b2=old,ready "
		// Site a has been offline for an hour.
		away = "a1=old,silenced a2=old,silenced -a1 -a2 1h "
	)
	for _, test := range []struct {
		name, budget, steps, deletes string
		stalled                      bool
	}{
		{"one of each group", "9", a + b, "a1 b1", false},
		{"the budget", "1", a + b, "a1", false},
		{"nodes without a group", "9", "x1=old,ready x2=old,ready", "x1 x2", false},
		{"a group of one", "1", "a1=old,ready", "a1", false},
		{"a pod that serves alone comes last", "1", "a1=old,ready " + b, "b1", false},
		{"a percentage counts offline nodes", "50%", away + "x1=old,ready x2=old,ready x3=old,ready x4=old,ready", "x1 x2 x3", false},

		{"a deleted pod holds its group", "9", a + b + "a2=old,deleted", "b1", false},
		{"and the budget", "1", a + b + "a2=old,deleted", "", false},
		{"so does a missing pod", "1", a + b + "a2=", "", false},
		{"and an unscheduled one", "1", a + b + "a2=new,unscheduled", "", false},
		{"a new pod that is Ready frees both", "1", a + b + "a2=new,ready", "a1", false},

		{"a new pod that is slow", "1", a + b + "a1=new,unready 59s", "", false},
		{"a new pod that is overdue", "1", a + b + "a1=new,unready 1m", "", true},
		{"a new pod that fails later", "1", a + b + "a1=new,ready a2=new,ready 1h a1=new,failing", "", true},
		{"a pod that is never created", "1", a + b + "1h a1= 1m", "", true},
		{"a failure within the budget", "2", a + b + "a1=new,failing", "b1", false},
		{"a failure that holds only its group", "9", a + "a1=new,failing", "", true},
		{"a finalizer", "1", a + b + "a1=old,finalizing 1h", "", true},

		{"an offline site", "1", away + b, "b1", false},
		{"offline after the deletion", "1", a + b + "a1=old,deleted -a1", "b1", false},
		{"offline with a new pod that is not Ready", "1", a + b + "a1=new,unready -a1", "b1", false},
		{"still ending", "1", a + b + "a1=old,deleted 59s", "", false},
		{"dead while called Ready", "1", a + b + "a1=old,deleted 1m", "b1", false},
		{"a deleted pod's time starts again on its return", "1", a + b + "a1=old,deleted -a1 1h +a1 59s", "", false},

		{"the last serving pod waits", "9", a + "1h -a2 4m59s", "", false},
		{"but not for ever", "9", a + "1h -a2 5m", "a1", false},
		{"with a third node it need not", "9", a + "a3=old,ready -a3", "a1", false},
		{"unless that went in mid update", "9", a + "a3=old,deleted -a3 4m59s", "", false},
		{"which is not awaited for ever", "9", a + "a3=old,deleted -a3 5m", "a1", false},

		{"the first node back waits for the other", "9", away + "+a1 a1=old,ready 59s", "", false},
		{"for a time", "9", away + "+a1 a1=old,ready 1m", "a1", false},
		{"the verdict is no reason to delete", "9", away + "+a1 5s +a2 54s", "", false},
		{"nor to take the other pod", "9", away + "+a1 +a2 a1=old,ready 59s", "", false},
		{"both are back", "9", away + "+a1 +a2 a1=old,ready a2=old,ready", "a1", false},
		{"a verdict that is never lifted", "9", away + "+a1 +a2 1m", "a1", false},
		{"a silenced pod may serve alone", "9", a + "a1=old,silenced -a2 1m", "", false},
		{"and outlasts a broken one", "9", a + "a1=old,silenced a2=old,failing 1m", "a2", false},
		{"not Ready before the outage", "9", "a1=old,unready -a1 1h +a1 59s", "", false},
		{"and after it", "9", "a1=old,unready -a1 1h +a1 1m", "a1", false},

		{"a broken pod goes first", "1", a + b + "b2=old,failing", "b2", false},
		{"as does a gated one", "1", a + b + "b2=old,gated", "b2", false},
		{"and an unscheduled one", "1", a + b + "b2=old,unscheduled", "b2", false},
		{"more broken pods than the budget", "1", a + b + "a2=old,failing b2=old,failing", "a2", false},
		{"two broken pods of one group", "9", "a1=old,failing a2=old,failing", "a1", false},
		{"a broken pod beside an offline node", "9", a + "a1=old,failing -a2", "a1", false},
		{"a stopped roll-out takes no broken pod", "1", a + b + "a1=new,failing b1=old,failing", "", true},
	} {
		t.Run(test.name, func(t *testing.T) {
			c := newCluster(t, test.budget)
			c.do(test.steps)
			c.expect(test.deletes)
			if stalled := c.set().plan.stalledOn != nil; stalled != test.stalled {
				t.Errorf("stalled is %t", stalled)
			}
		})
	}
}

func TestMinReadySecondsAreCountedByOurClock(t *testing.T) {
	c := newCluster(t, "9")
	c.ds.Spec.MinReadySeconds = 20
	c.release("new")
	c.do("a1=old,ready a2=old,ready 1h")
	pod := c.newPod("a1", "new", "ready")
	pod.Status.Conditions[0].LastTransitionTime.Time = time.Unix(1, 0)
	c.put(c.pods, pod)
	c.do("19s")
	c.expect("")
	if c.set().due(c.now) || !c.set().due(c.now.Add(time.Second)) {
		t.Errorf("the next pass is in %s, want 1s", c.set().plan.reviewAt.Sub(c.now))
	}

	t.Log("a new leader counts from the pod's creation at the earliest")
	c.forget(c.set())
	c.updateSet(key{Namespace: c.ds.Namespace, Name: c.ds.Name}, false, c.now)
	c.expect("")
	c.do("1s")
	c.expect("a2")
}

func TestNodesThatShareAnyLabelAreAGroup(t *testing.T) {
	c := newCluster(t, "9")
	c.do("a1=old,ready b1=old,ready c1=old,ready")
	for name, pool := range map[string]string{"a1": "north", "b1": "north", "c1": "a"} {
		n := c.newNode(name, true)
		n.Labels[poolLabel] = pool
		c.put(c.nodes, n)
	}
	c.expect("a1 c1")
}

func TestPlacement(t *testing.T) {
	taint := func(key string, effect corev1.TaintEffect) func(*corev1.Node) {
		return func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{{Key: key, Effect: effect}} }
	}
	for name, test := range map[string]struct {
		change               func(*corev1.Node)
		withPod, withoutAPod string
	}{
		"not selected":        {func(n *corev1.Node) { n.Labels["role"] = "other" }, "a2", "a2"},
		"evicting":            {taint("own", corev1.TaintEffectNoExecute), "a2", "a2"},
		"closed to new pods":  {taint("own", corev1.TaintEffectNoSchedule), "a2", "a2"},
		"still unreachable":   {taint(corev1.TaintNodeUnreachable, corev1.TaintEffectNoSchedule), "", ""},
		"cordoned":            {taint(corev1.TaintNodeUnschedulable, corev1.TaintEffectNoSchedule), "a1", ""},
		"tolerated":           {taint("tolerated", corev1.TaintEffectNoSchedule), "a1", ""},
		"only less preferred": {taint("own", corev1.TaintEffectPreferNoSchedule), "a1", ""},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, "1")
			c.ds.Spec.Template.Spec.Tolerations = []corev1.Toleration{{Key: "tolerated", Operator: corev1.TolerationOpExists}}
			c.ds.Spec.Template.Spec.NodeSelector = map[string]string{"role": "till"}
			c.release("new")
			for _, name := range []string{"a1", "a2"} {
				n := c.newNode(name, true)
				n.Labels["role"] = "till"
				if name == "a1" {
					test.change(n)
				}
				c.put(c.nodes, n)
			}
			c.do("a1=old,ready a2=old,ready")
			c.expect(test.withPod)
			c.do("a1=")
			c.expect(test.withoutAPod)
		})
	}
}

func TestBudget(t *testing.T) {
	for text, want := range map[string]int{"10%": 3, "100%": 25, "1%": 1, "0%": 1, "0": 1, "7": 7, "400": 400} {
		if b, err := parseBudget(text); err != nil || b.of(25) != want {
			t.Errorf("%q of 25 is %d (%v), want %d", text, b.of(25), err, want)
		}
	}
	for _, text := range []string{"", "%", "-1", "-5%", "101%", "2.5", "5 ", "5%%", "ten", "99999999999999999999"} {
		if b, err := parseBudget(text); err == nil || b.of(1000) != 1 {
			t.Errorf("%q allows %d (%v), want 1 and an error", text, b.of(1000), err)
		}
	}
	c := newCluster(t, "")
	delete(c.ds.Annotations, budgetAnnotation)
	if s, err := readSettings(c.ds); err != nil || s.budget.of(101) != 11 {
		t.Errorf("the default of 101 is %d (%v), want 11", s.budget.of(101), err)
	}
}
