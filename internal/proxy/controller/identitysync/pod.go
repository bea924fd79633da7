package identitysync

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"

	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/dynamic"

	"edgeproxy.io/edgeproxy/internal/kube/podidentity"
	"edgeproxy.io/edgeproxy/pkg/cache"
)

var errBehind = errors.New("the cache is behind the cluster")

// isStale reports a failure that mends itself when the cache catches up.
func isStale(err error) bool {
	return errors.Is(err, errBehind) || apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err)
}

func terminating(o *cache.Object) bool {
	return gjson.GetBytes(o.JSON(), "metadata.deletionTimestamp").Str != ""
}

// syncPod makes a pod's assignments right. One that fails does not stop the others.
func (s *syncer) syncPod(ctx context.Context, key cache.Key) error {
	held := map[string]*cache.Object{} // the assignments that the pod had when its sync began
	for _, k := range s.assignmentsByPod.get(key) {
		if o := s.assignments.Get(k); o != nil {
			if owner, ours := podOf(o); ours && owner == key {
				held[k.Name] = o
			}
		}
	}
	unwanted := maps.Clone(held)
	var failures []error
	if pod := s.pods.Get(key); pod != nil {
		described := podidentity.Pod{Namespace: key.Namespace, NodeName: pod.NodeName(), Labels: pod.Labels()}
		for _, match := range podidentity.Resolve(described, s, s.CrossNamespace) {
			failures = append(failures, s.ensure(ctx, pod, match, held, unwanted))
		}
	}
	for _, assignment := range unwanted {
		failures = append(failures, s.remove(ctx, key, assignment))
	}
	// A stale read must not mask a fault that needs the operator.
	if err := errors.Join(slices.DeleteFunc(slices.Clone(failures), isStale)...); err != nil {
		return err
	}
	return errors.Join(failures...)
}

// ensure creates or updates the assignment for match, and takes it out of unwanted.
func (s *syncer) ensure(ctx context.Context, pod *cache.Object, match podidentity.Match, held, unwanted map[string]*cache.Object) error {
	namespace := pod.Key().Namespace
	identity := cache.Key{Namespace: match.Identity.GetNamespace(), Name: match.Identity.GetName()}
	choices := names(pod.Key(), identity)
	var existing *cache.Object
	// The hashed name first: only that one is sure to be this identity's.
	for _, name := range slices.Backward(choices) {
		if existing = unwanted[name]; existing != nil {
			delete(unwanted, name)
			break
		}
	}
	// Kubernetes deletes or orphans what a terminating pod owns. Do not fight it.
	if terminating(pod) {
		return nil
	}

	if existing != nil {
		have := s.Cache.Decode(existing)
		want := assign(have, pod, match)
		if reflect.DeepEqual(want.Object, have.Object) {
			return nil
		}
		_, err := s.client(namespace).Update(ctx, want, metav1.UpdateOptions{FieldManager: manager})
		return s.wrote("update", want.GetName(), err)
	}
	name, err := s.freeName(pod.Key(), choices, held)
	if err != nil {
		return err
	}
	want := assign(blankAssignment(namespace, name), pod, match)
	_, err = s.client(namespace).Create(ctx, want, metav1.CreateOptions{FieldManager: manager})
	switch {
	case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		return nil
	case apierrors.IsInvalid(err), apierrors.IsForbidden(err):
		s.warn(pod, reasonNotAssigned, fmt.Sprintf("cannot record the identity %s: %v", identity, err))
	}
	return s.wrote("create", want.GetName(), err)
}

func (s *syncer) freeName(pod cache.Key, choices []string, held map[string]*cache.Object) (string, error) {
	for _, name := range choices {
		taken := s.assignments.Get(cache.Key{Namespace: pod.Namespace, Name: name})
		if taken == nil {
			return name, nil
		}
		// An earlier sync's write has only just arrived, and must not be made twice.
		if owner, ours := podOf(taken); ours && owner == pod && held[name] == nil {
			return "", errBehind
		}
	}
	return "", fmt.Errorf("other assignments have the names %v", choices)
}

func (s *syncer) remove(ctx context.Context, pod cache.Key, assignment *cache.Object) error {
	if terminating(assignment) {
		return nil
	}
	if err := s.confirmAbsences(ctx, pod, assignment); err != nil {
		return err
	}
	err := s.client(pod.Namespace).Delete(ctx, assignment.Key().Name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{
		UID: new(assignment.UID()), ResourceVersion: new(strconv.FormatUint(assignment.Version(), 10)),
	}})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return s.wrote("delete", assignment.Key().Name, err)
}

// confirmAbsences asks the cluster about whichever of an assignment's pod,
// binding and identity the cache lacks. Each store has its own watch, so a new
// leader may hear of an assignment before it hears of the reasons for it.
func (s *syncer) confirmAbsences(ctx context.Context, pod cache.Key, assignment *cache.Object) error {
	recorded := func(field string) cache.Key {
		metadata := gjson.GetBytes(assignment.JSON(), "spec."+field+".metadata")
		return cache.Key{Namespace: metadata.Get("namespace").Str, Name: metadata.Get("name").Str}
	}
	for store, key := range map[*cache.Store]cache.Key{
		s.pods: pod, s.bindings: recorded("azureBindingRef"), s.identities: recorded("azureIdentityRef"),
	} {
		if !addressable(key) || store.Get(key) != nil {
			continue
		}
		switch _, err := s.Client.Resource(store.Resource()).Namespace(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{}); {
		case err == nil:
			return errBehind
		case !apierrors.IsNotFound(err):
			return fmt.Errorf("checking that %s %s is gone: %w", store.Resource().Resource, key, err)
		}
	}
	return nil
}

// addressable is false for a name, edited by hand, that no object can have.
func addressable(key cache.Key) bool {
	return len(validation.IsDNS1123Label(key.Namespace)) == 0 && len(validation.IsDNS1123Subdomain(key.Name)) == 0
}

func (s *syncer) client(namespace string) dynamic.ResourceInterface {
	return s.Client.Resource(podidentity.Assignments()).Namespace(namespace)
}

func (s *syncer) wrote(verb, name string, err error) error {
	if err != nil {
		return fmt.Errorf("cannot %s the assignment %s: %w", verb, name, err)
	}
	s.Metrics.writes.WithLabelValues(verb).Inc()
	s.Log.Debug("wrote an assignment", "verb", verb, "name", name)
	return nil
}
