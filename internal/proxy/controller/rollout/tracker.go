package rollout

import (
	"encoding/json"
	"maps"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"edgeproxy.io/edgeproxy/pkg/cache"
)

type key = cache.Key

type stores struct{ pods, nodes, daemonSets, revisions *cache.Store }

func acquire(c *cache.Cache) stores {
	return stores{
		pods:       c.Acquire(corev1.SchemeGroupVersion.WithResource("pods")),
		nodes:      c.Acquire(corev1.SchemeGroupVersion.WithResource("nodes")),
		daemonSets: c.Acquire(appsv1.SchemeGroupVersion.WithResource("daemonsets")),
		revisions:  c.Acquire(appsv1.SchemeGroupVersion.WithResource("controllerrevisions")),
	}
}

func (s stores) all() []*cache.Store {
	return []*cache.Store{s.pods, s.nodes, s.daemonSets, s.revisions}
}

// tracker keeps, from the cache, what plans are made of. A change costs it the reading of one object.
type tracker struct {
	stores
	cache *cache.Cache
	warn  func(object corev1.ObjectReference, reason, message string)

	// pending are the keys that changed since absorb. The cache's lock guards them.
	pending map[schema.GroupVersionResource]sets.Set[key]

	sets       map[key]*daemonSet
	nodeByName map[string]*node
	podByKey   map[key]ownedPod
}

type ownedPod struct {
	*pod
	set *daemonSet
}

// newTracker follows the stores until stop is called.
func newTracker(c *cache.Cache, from stores, warn func(corev1.ObjectReference, string, string)) (t *tracker, stop func()) {
	t = &tracker{
		stores: from, cache: c, warn: warn, pending: map[schema.GroupVersionResource]sets.Set[key]{},
		sets: map[key]*daemonSet{}, nodeByName: map[string]*node{}, podByKey: map[key]ownedPod{},
	}
	for _, store := range t.all() {
		t.pending[store.Resource()] = sets.New[key]()
	}
	stop = c.Listen(func(change cache.Change) {
		if keys, ok := t.pending[change.Resource]; ok {
			keys.Insert(change.Key())
		}
	})
	now := time.Now()
	for _, o := range t.nodes.List(cache.Query{}) {
		t.updateNode(o.Key(), now)
	}
	for _, o := range t.daemonSets.List(cache.Query{}) {
		t.updateSet(o.Key(), false, now)
	}
	return t, stop
}

// absorb takes in the changes since its last call, and marks the DaemonSets that need a new plan.
func (t *tracker) absorb(now time.Time) {
	var changed map[schema.GroupVersionResource]sets.Set[key]
	t.cache.Freeze(func() {
		changed = maps.Clone(t.pending)
		for resource := range t.pending {
			t.pending[resource] = sets.New[key]()
		}
	})
	for k := range changed[t.nodes.Resource()] {
		t.updateNode(k, now)
	}
	for k := range changed[t.pods.Resource()] {
		t.updatePod(k, now)
	}
	for k := range changed[t.daemonSets.Resource()] {
		t.updateSet(k, false, now)
	}
	revised := sets.New[string]()
	for k := range changed[t.revisions.Resource()] {
		revised.Insert(k.Namespace)
	}
	for k := range t.sets {
		if revised.Has(k.Namespace) {
			t.updateSet(k, true, now)
		}
	}
}

func (t *tracker) updateNode(k key, now time.Time) {
	if o := t.nodes.Get(k); o == nil {
		delete(t.nodeByName, k.Name)
	} else {
		old, next := t.nodeByName[k.Name], readNode(o, now)
		if old != nil && old.sameCondition(next) {
			if old.samePlacement(next) {
				return
			}
			next.since = old.since
		}
		t.nodeByName[k.Name] = next
	}
	for _, set := range t.sets {
		set.touch(set.podsOn(k.Name)...)
		t.prune(set, k.Name)
	}
}

// prune forgets the slot of a node that has gone.
func (t *tracker) prune(set *daemonSet, node string) {
	if t.nodeByName[node] == nil && len(set.podsOn(node)) == 0 {
		delete(set.slots, node)
	}
}

func (t *tracker) updatePod(k key, now time.Time) {
	old, next := t.podByKey[k], ownedPod{}
	if o := t.pods.Get(k); o != nil && len(t.sets) > 0 {
		if name, uid := ownerOf(o); t.sets[name] != nil && t.sets[name].uid == uid {
			next = ownedPod{readPod(o, now), t.sets[name]}
		}
	}
	if old.set != nil && old.set == next.set && old.condition == next.condition {
		if old.podFacts == next.podFacts {
			old.version = next.version
			return
		}
		next.since = old.since
	}
	if old.set != nil {
		delete(t.podByKey, k)
		old.set.remove(old.pod, now)
		old.set.touch(old.pod)
		t.prune(old.set, old.node)
	}
	if next.set != nil {
		t.podByKey[k] = next
		next.set.add(next.pod)
		// A new pod can leave an outdated one beside it as the node's only pod, and the reverse.
		next.set.touch(next.set.podsOn(next.node)...)
	}
}

// updateSet reads a DaemonSet again. revised says that its ControllerRevisions may have changed.
func (t *tracker) updateSet(k key, revised bool, now time.Time) {
	ds, set := t.asking(k), t.sets[k]
	if set != nil && (ds == nil || ds.UID != set.uid) {
		t.forget(set)
		set = nil
	}
	if ds == nil {
		return
	}
	next, err := readSettings(ds)
	if err != nil {
		t.warn(daemonSetReference(k, ds.UID), reasonInvalidBudget, err.Error())
	}
	if set == nil {
		set = t.track(k, ds, now)
	} else if set.settings == next && !revised {
		return
	}
	var current revision
	if hash := currentHash(ds, t.revisions.List(cache.Query{Namespace: k.Namespace})); hash != "" && next.observed {
		current = revision{hash: hash, generation: next.templateGeneration}
	}
	set.changed = set.changed || set.settings != next || set.current != current
	set.settings, set.current, set.placement = next, current, newPlacement(&ds.Spec.Template.Spec)
}

// asking returns a DaemonSet if it asks for roll-outs in a way that works.
func (t *tracker) asking(k key) *appsv1.DaemonSet {
	o := t.daemonSets.Get(k)
	if o == nil {
		return nil
	}
	if _, asks := o.Annotation(strategyAnnotation); !asks {
		return nil
	}
	ds := &appsv1.DaemonSet{}
	err := json.Unmarshal(o.JSON(), ds)
	if err == nil {
		err = checkStrategy(ds)
	}
	if err != nil {
		t.warn(daemonSetReference(k, o.UID()), reasonInvalidStrategy, err.Error())
	}
	if err != nil || ds.DeletionTimestamp != nil {
		return nil
	}
	return ds
}

func (t *tracker) track(k key, ds *appsv1.DaemonSet, now time.Time) *daemonSet {
	set := &daemonSet{key: k, uid: ds.UID, slots: map[string]*slot{}, tracked: now}
	t.sets[k] = set
	for _, o := range t.pods.List(cache.Query{Namespace: k.Namespace}) {
		if _, owner := ownerOf(o); owner != ds.UID {
			continue
		}
		t.updatePod(o.Key(), now)
		if p := t.podByKey[o.Key()]; p.set == set {
			p.backdate(o)
		}
	}
	return set
}

func (t *tracker) forget(set *daemonSet) {
	for _, at := range set.slots {
		for _, p := range at.pods {
			delete(t.podByKey, key{Namespace: set.key.Namespace, Name: p.name})
		}
	}
	delete(t.sets, set.key)
}
