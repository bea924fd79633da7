package rollout

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/pkg/cache"
)

const (
	siteLabel = "site"
	poolLabel = "pool"
	grace     = 30 * time.Second
)

// cluster is a cache without an API server, a tracker of it, and a clock. Its one
// DaemonSet's revisions have their version as the hash, and a pod has its node's name.
type cluster struct {
	*tracker
	t        testing.TB
	now      time.Time
	ds       *appsv1.DaemonSet
	warnings []string
	uids     int
}

func newCluster(t testing.TB, budget string) *cluster {
	c := &cluster{t: t, now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)}
	objects := cache.New(nil, cache.Options{})
	c.tracker, _ = newTracker(objects, acquire(objects), func(_ corev1.ObjectReference, reason, _ string) { c.warnings = append(c.warnings, reason) })
	c.ds = &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{
		Namespace: "shop", Name: "till", UID: "till", Annotations: map[string]string{strategyAnnotation: strategy, budgetAnnotation: budget},
	}}
	c.ds.Spec.UpdateStrategy.Type = appsv1.OnDeleteDaemonSetStrategyType
	c.release("new")
	c.absorb(c.now)
	return c
}

func (c *cluster) put(store *cache.Store, object runtime.Object) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err == nil {
		err = store.Put(&unstructured.Unstructured{Object: content})
	}
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) owned(name, version string) metav1.ObjectMeta {
	c.uids++
	return metav1.ObjectMeta{
		Namespace: c.ds.Namespace, Name: name, UID: types.UID(fmt.Sprint(c.uids)), CreationTimestamp: metav1.NewTime(c.now),
		Labels:          map[string]string{appsv1.DefaultDaemonSetUniqueLabelKey: version},
		OwnerReferences: []metav1.OwnerReference{{Kind: "DaemonSet", Name: c.ds.Name, UID: c.ds.UID, Controller: new(true)}},
	}
}

// release changes the template, and does what the DaemonSet controller then does.
func (c *cluster) release(version string) {
	c.edit(version)
	c.record(version)
	c.observe()
}

func (c *cluster) edit(version string) {
	c.ds.Generation++
	c.ds.Annotations[appsv1.DeprecatedTemplateGeneration] = fmt.Sprint(c.ds.Generation)
	c.ds.Spec.Template.Spec.Containers = []corev1.Container{{Name: "main", Image: version}}
	c.put(c.daemonSets, c.ds)
}

func (c *cluster) record(hash string) {
	data := &appsv1.DaemonSet{Spec: appsv1.DaemonSetSpec{Template: c.ds.Spec.Template}}
	c.put(c.revisions, &appsv1.ControllerRevision{ObjectMeta: c.owned(hash, hash), Revision: int64(c.uids), Data: runtime.RawExtension{Object: data}})
}

func (c *cluster) observe() {
	c.ds.Status.ObservedGeneration = c.ds.Generation
	c.put(c.daemonSets, c.ds)
}

// newNode builds a node of the site that its first letter names. The letter x is for none.
func (c *cluster) newNode(name string, ready bool) *corev1.Node {
	n := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{}}}
	if name[0] != 'x' {
		n.Labels[siteLabel] = name[:1]
	}
	n.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(c.now)}}
	if !ready {
		n.Status.Conditions[0].Status = corev1.ConditionUnknown
		n.Spec.Taints = []corev1.Taint{
			{Key: corev1.TaintNodeUnreachable, Effect: corev1.TaintEffectNoSchedule}, {Key: corev1.TaintNodeUnreachable, Effect: corev1.TaintEffectNoExecute},
		}
	}
	return n
}

// newPod builds a pod in a state: ready, silenced, gated, unready, failing, unscheduled, deleted or finalizing.
func (c *cluster) newPod(node, version, state string) *corev1.Pod {
	p := &corev1.Pod{ObjectMeta: c.owned(node, version), Spec: corev1.PodSpec{NodeName: node}}
	ready, containers, reason := corev1.ConditionFalse, corev1.ConditionFalse, ""
	switch state {
	case "ready":
		ready, containers = corev1.ConditionTrue, corev1.ConditionTrue
	case "silenced":
		containers = corev1.ConditionTrue
	case "gated":
		containers, reason = corev1.ConditionTrue, "ReadinessGatesNotReady"
	case "unready":
	case "failing":
		p.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}}}
	case "unscheduled":
		term := corev1.NodeSelectorTerm{MatchFields: []corev1.NodeSelectorRequirement{{Key: "metadata.name", Operator: "In", Values: []string{node}}}}
		p.Spec = corev1.PodSpec{Affinity: &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term}},
		}}}
		return p
	case "finalizing":
		p.Status.Phase = corev1.PodSucceeded
		fallthrough
	case "deleted":
		p.DeletionTimestamp, p.DeletionGracePeriodSeconds = new(metav1.NewTime(c.now.Add(grace))), new(int64(grace.Seconds()))
	default:
		c.t.Fatalf("unknown state %q", state)
	}
	p.Status.Conditions = []corev1.PodCondition{
		{Type: corev1.PodReady, Status: ready, Reason: reason, LastTransitionTime: metav1.NewTime(c.now)},
		{Type: corev1.ContainersReady, Status: containers, LastTransitionTime: metav1.NewTime(c.now)},
	}
	return p
}

// do takes steps such as "a1=old,ready" for a pod, "a1=" for none, "-a1" and "+a1" for a node
// that goes offline or returns, and "5m" for time that passes. A new node is online.
func (c *cluster) do(steps string) {
	for step := range strings.FieldsSeq(steps) {
		name, pod, isPod := strings.Cut(step, "=")
		version, state, _ := strings.Cut(pod, ",")
		if isPod && c.nodes.Get(key{Name: name}) == nil {
			c.put(c.nodes, c.newNode(name, true))
		}
		switch d, err := time.ParseDuration(step); {
		case err == nil:
			c.absorb(c.now)
			c.now = c.now.Add(d)
		case !isPod:
			c.put(c.nodes, c.newNode(step[1:], step[0] == '+'))
		case pod == "":
			c.pods.Delete(key{Namespace: c.ds.Namespace, Name: name})
		default:
			c.put(c.pods, c.newPod(name, version, state))
		}
	}
	c.absorb(c.now)
}

func (c *cluster) set() *daemonSet { return c.sets[key{Namespace: c.ds.Namespace, Name: c.ds.Name}] }

// replan returns the nodes whose pods are to be deleted.
func (c *cluster) replan() (nodes []string) {
	c.absorb(c.now)
	set := c.set()
	set.plan, set.changed = makePlan(set, c.nodeByName, []string{siteLabel, poolLabel}, c.now), false
	for _, p := range set.plan.deletes {
		nodes = append(nodes, p.node)
	}
	slices.Sort(nodes)
	return nodes
}

func (c *cluster) expect(want string) {
	c.t.Helper()
	if got := strings.Join(c.replan(), " "); got != want {
		c.t.Errorf("the pods on %q are deleted, want %q", got, want)
	}
}
