package identitysync

import (
	"bytes"
	"maps"
	"slices"
	"time"

	"github.com/tidwall/gjson"

	"edgeproxy.io/edgeproxy/internal/kube/podidentity"
	"edgeproxy.io/edgeproxy/pkg/cache"
)

// checkDelay lets a binding and its identity be applied together, in either
// order, without a warning.
const checkDelay = 2 * time.Second

type job uint8

const (
	syncPod      job = iota // make the assignments of the pod key right
	spreadChange            // find the pods that change affects
	checkBinding            // warn if the binding key cannot work
)

type task struct {
	job    job
	key    cache.Key
	change cache.Change
}

// observe runs with the whole cache frozen, so it leaves all searching to the workers.
func (s *syncer) observe(c cache.Change) {
	switch c.Resource {
	case s.pods.Resource():
		if podChangeMatters(c) {
			s.queue.Add(task{job: syncPod, key: c.Key()})
		}
	case s.assignments.Resource():
		s.assignmentsByPod.update(c, podOf)
		for _, o := range versions(c) {
			if pod, ours := podOf(o); ours {
				s.queue.Add(task{job: syncPod, key: pod})
			}
		}
	case s.bindings.Resource():
		s.bindingsBySelector.update(c, selectorOf)
		s.bindingsByIdentity.update(c, identityOf)
		fallthrough
	case s.identities.Resource(), s.exceptions.Resource():
		if c.Old == nil || c.New == nil || !bytes.Equal(c.Old.Significant(), c.New.Significant()) {
			s.queue.Add(task{job: spreadChange, change: c})
		}
	}
}

func podChangeMatters(c cache.Change) bool {
	bindable := func(pod *cache.Object) bool {
		return pod != nil && pod.NodeName() != "" && pod.Labels()[podidentity.BindingLabel] != ""
	}
	if was, is := bindable(c.Old), bindable(c.New); !was || !is {
		return was || is
	}
	// After a gap in the watch, a pod that was replaced arrives as an update.
	return c.Old.UID() != c.New.UID() || c.Old.NodeName() != c.New.NodeName() || !maps.Equal(c.Old.Labels(), c.New.Labels())
}

// versions returns those of the old and the new object that exist.
func versions(c cache.Change) []*cache.Object {
	return slices.DeleteFunc([]*cache.Object{c.Old, c.New}, func(o *cache.Object) bool { return o == nil })
}

// These read the JSON in place, because decoding is too slow for a listener.

func selectorOf(binding *cache.Object) (string, bool) {
	selector := gjson.GetBytes(binding.JSON(), "spec.selector").Str
	return selector, selector != ""
}

func identityOf(binding *cache.Object) (cache.Key, bool) {
	name := gjson.GetBytes(binding.JSON(), "spec.azureIdentity").Str
	return cache.Key{Namespace: binding.Key().Namespace, Name: name}, name != ""
}

// podOf names the pod of an assignment, if edgeproxy made that assignment.
func podOf(assignment *cache.Object) (cache.Key, bool) {
	if assignment.Labels()[managedByLabel] != manager {
		return cache.Key{}, false
	}
	name := gjson.GetBytes(assignment.JSON(), `metadata.ownerReferences.#(kind=="Pod").name`).Str
	if name == "" { // orphaned
		name = gjson.GetBytes(assignment.JSON(), "spec.pod").Str
	}
	return cache.Key{Namespace: assignment.Key().Namespace, Name: name}, true
}

// spread queues the pods that a change to a binding, identity or exception affects.
func (s *syncer) spread(c cache.Change) {
	switch c.Resource {
	case s.bindings.Resource():
		for _, binding := range versions(c) {
			s.touchBinding(binding)
		}
	case s.identities.Resource():
		s.check(c.New, reasonInvalidIdentity, podidentity.CheckIdentity)
		for _, key := range s.bindingsByIdentity.get(c.Key()) {
			if binding := s.bindings.Get(key); binding != nil {
				s.touchBinding(binding)
			}
		}
	case s.exceptions.Resource():
		s.check(c.New, reasonInvalidException, podidentity.CheckException)
		excepts := func(exception, pod *cache.Object) bool {
			return exception != nil && podidentity.Excepts(s.Cache.Decode(exception), pod.Labels())
		}
		for _, pod := range s.pods.List(cache.Query{Namespace: c.Key().Namespace}) {
			if pod.Labels()[podidentity.BindingLabel] != "" && excepts(c.Old, pod) != excepts(c.New, pod) {
				s.queue.Add(task{job: syncPod, key: pod.Key()})
			}
		}
	}
}

func (s *syncer) touchBinding(binding *cache.Object) {
	s.queue.AddAfter(task{job: checkBinding, key: binding.Key()}, checkDelay)
	selector, ok := selectorOf(binding)
	if !ok {
		return
	}
	query := cache.Query{Label: cache.LabelMatch{Key: podidentity.BindingLabel, Value: selector}}
	if !s.CrossNamespace {
		query.Namespace = binding.Key().Namespace
	}
	for _, pod := range s.pods.List(query) {
		s.queue.Add(task{job: syncPod, key: pod.Key()})
	}
}
