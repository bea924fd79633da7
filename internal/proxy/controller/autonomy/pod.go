package autonomy

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/pkg/cache"
)

const fieldManager = "edgeproxy"

var (
	errBehind  = errors.New("the cache is behind the cluster")
	errAltered = errors.New("an admission webhook or policy altered the write")
)

// syncPod makes a pod's tolerations right.
func (s *syncer) syncPod(ctx context.Context, key cache.Key) error {
	err := s.syncVersion(ctx, key, s.pods.Get(key))
	if !apierrors.IsConflict(err) {
		return err
	}
	// The cache may never hold the latest version of a pod whose status keeps changing.
	latest, err := s.readLive(ctx, s.pods, key)
	if err != nil {
		return err
	}
	return s.syncVersion(ctx, key, latest)
}

// syncVersion acts on one version of a pod, or on nil if the pod is gone.
func (s *syncer) syncVersion(ctx context.Context, key cache.Key, o *cache.Object) error {
	p := readPod(o)
	if p == (pod{}) {
		s.count(key, false)
		s.pauses.forget(key)
		return nil
	}
	present, err := s.inspect(o, p)
	if err != nil {
		return err
	}
	s.count(key, len(present.edits) > 0)

	nodeKey := cache.Key{Name: p.node}
	cached := s.policyOf(s.nodes.Get(nodeKey))
	target := cached.target(p, present)
	if len(present.newLimits(target, outageTaints())) == 0 {
		s.pauses.forget(key)
		return s.write(ctx, o, present, target)
	}

	// A limit can evict the pod, so the cache's word on the Node is not enough.
	node, err := s.readLive(ctx, s.nodes, nodeKey)
	if err != nil {
		return err
	}
	live := s.policyOf(node)
	if err := s.approach(ctx, o, present, live.target(p, present), outageOf(node)); err != nil {
		return err
	}
	if live != cached {
		return errBehind
	}
	return nil
}

// inspect returns a pod's tolerations, and warns about annotations that cannot be used.
func (s *syncer) inspect(o *cache.Object, p pod) (tolerations, error) {
	if !slices.Contains([]string{"", "true", "false"}, p.optOut) {
		s.warn("Pod", o, reasonInvalidOptOut, fmt.Sprintf(`the annotation %s is ignored: it is %q, and only "false" opts a pod out`, optOutAnnotation, p.optOut))
	}
	list, err := p.tolerationList()
	if err != nil || p.record == "" {
		return tolerations{list: list}, err
	}
	edits, fault := decodeRecord(p.uid, p.record)
	if fault != nil {
		s.warn("Pod", o, reasonInvalidRecord,
			fmt.Sprintf("the annotation %s is ignored, and the pod's present tolerations count as its own: %v", recordAnnotation, fault))
	}
	return tolerations{list: list, edits: edits}, nil
}

// approach takes the next step to target, on a node that has the taints in outage. A
// countdown that runs is first cancelled, and the new one begins after a pause.
func (s *syncer) approach(ctx context.Context, o *cache.Object, present, target tolerations, outage []string) error {
	changing := present.newLimits(target, outage)
	counting := slices.ContainsFunc(changing, func(taint string) bool { return present.limit(taint) != forever })
	switch {
	case counting:
		s.pauses.forget(o.Key())
		// If a policy demands a limit, the pod still gets its new one, for the next outage.
		if err := s.write(ctx, o, present, present.lasting(forever)); !denied(err) {
			return err
		}
	case len(changing) > 0:
		if left := s.pauses.remaining(o.Key(), readPod(o)); left > 0 {
			s.queue.AddAfter(task{key: o.Key()}, left)
			return nil
		}
	}
	return s.write(ctx, o, present, target)
}

// podPatch is a JSON merge patch. Its resourceVersion confines it to the version that it was made from.
type podPatch struct {
	Metadata struct {
		ResourceVersion string             `json:"resourceVersion"`
		Annotations     map[string]*string `json:"annotations"`
	} `json:"metadata"`
	Spec struct {
		Tolerations []corev1.Toleration `json:"tolerations"`
	} `json:"spec"`
}

// write replaces the tolerations and their record in one step, if they differ.
func (s *syncer) write(ctx context.Context, o *cache.Object, present, next tolerations) error {
	if equality.Semantic.DeepEqual(present.list, next.list) && equality.Semantic.DeepEqual(present.edits, next.edits) {
		return nil
	}
	if err := s.patch(ctx, o, next); err != nil {
		if denied(err) || apierrors.IsInternalError(err) || errors.Is(err, errAltered) {
			s.warn("Pod", o, reasonRefused, fmt.Sprintf("cannot change how long the pod tolerates an outage: %v", err))
		}
		return fmt.Errorf("cannot patch the pod: %w", err)
	}
	action := actionSet
	if len(next.edits) == 0 {
		action = actionRestore
	}
	s.Metrics.writes.WithLabelValues(action).Inc()
	s.Log.Debug("wrote a pod's tolerations", "action", action, "pod", o.Key().String())
	return nil
}

func (s *syncer) patch(ctx context.Context, o *cache.Object, next tolerations) error {
	record, err := encodeRecord(o.UID(), next.edits)
	if err != nil {
		return err
	}
	var patch podPatch
	patch.Metadata.ResourceVersion = strconv.FormatUint(o.Version(), 10)
	patch.Metadata.Annotations = map[string]*string{recordAnnotation: record}
	patch.Spec.Tolerations = next.list
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	response, err := s.Writer.Resource(s.pods.Resource()).Namespace(o.Key().Namespace).
		Patch(ctx, o.Key().Name, types.MergePatchType, body, metav1.PatchOptions{FieldManager: fieldManager})
	if err != nil {
		return err
	}
	object, err := cache.NewObject(response)
	if err != nil {
		return err
	}
	stored := readPod(object)
	list, err := stored.tolerationList()
	if err != nil {
		return err
	}
	timesDiffer := slices.ContainsFunc(outageTaints(), func(taint string) bool { return tolerations{list: list}.limit(taint) != next.limit(taint) })
	if timesDiffer || record != nil && stored.record != *record {
		return errAltered
	}
	return nil
}

// denied reports whether authorisation, validation or admission turned a write down.
func denied(err error) bool {
	var status apierrors.APIStatus
	if !errors.As(err, &status) {
		return false
	}
	code := int(status.Status().Code)
	passing := []int{http.StatusUnauthorized, http.StatusNotFound, http.StatusConflict, http.StatusTooManyRequests}
	return code >= http.StatusBadRequest && code < http.StatusInternalServerError && !slices.Contains(passing, code)
}

// readLive gets an object of a store's resource from the API server. It returns nil if there is none.
func (s *syncer) readLive(ctx context.Context, store *cache.Store, key cache.Key) (*cache.Object, error) {
	u, err := s.Reader.Resource(store.Resource()).Namespace(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("cannot get %s %s: %w", store.Resource().Resource, key.Name, err)
	}
	return cache.NewObject(u)
}
