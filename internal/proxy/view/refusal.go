package view

import (
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// missingRightError says that the proxy may not follow the resource of a subscription.
// It is a 405, on which the node forwards its lists, and not the caller's 403.
type missingRightError struct{ *apierrors.StatusError }

func newMissingRight(resource schema.GroupResource) error {
	refusal := apierrors.NewMethodNotSupported(resource, "watch")
	refusal.ErrStatus.Message = fmt.Sprintf("edgeproxy itself may not list and watch %s; add that to its ClusterRole", resource)
	return missingRightError{refusal}
}

// keepingCopy turns the proxy's missing right into a 503 for a node that has a copy
// of the view. It would erase that on a 405, and not ask again.
func keepingCopy(stream *transport.Stream, err error) error {
	hasCopy := stream.Resumed() || len(stream.Position()) > 0
	if hasCopy && errors.As(err, new(missingRightError)) {
		return apierrors.NewServiceUnavailable(err.Error())
	}
	return err
}

// refusal returns an error if the API server refuses the proxy a store that a view is computed from.
func (cs *chainState) refusal(own *cache.Store) error {
	resource := own.Resource().GroupResource()
	if err := own.Refusal(); err != nil {
		return proxyReadError(resource, err)
	}
	return cs.inputRefusal(resource)
}

func (cs *chainState) inputRefusal(resource schema.GroupResource) error {
	for _, input := range cs.chain.ReadsFor(resource) {
		if err := cs.stores[input].Refusal(); err != nil {
			cause := proxyReadError(input.GroupResource(), err)
			return apierrors.NewServiceUnavailable(fmt.Sprintf("the filters of %s read %s: %v", resource, input.GroupResource(), cause))
		}
	}
	return nil
}

// InputRefusal returns a 503 if the API server refuses the proxy something that the
// filters of a resource read. There must be a chain.
func (v *Views) InputRefusal(resource schema.GroupResource) error {
	return v.current.Load().inputRefusal(resource)
}

// endRefused ends the subscriptions whose views have gone stale by a refusal. With
// a 503 their nodes keep their copies, and ask again until the right is back.
func (v *Views) endRefused() {
	cs := v.current.Load()
	anyRefused := slices.ContainsFunc(v.Cache.Stores(), func(s *cache.Store) bool { return s.Refusal() != nil })
	if cs == nil || !anyRefused {
		return
	}
	refusals := map[*cache.Store]error{}
	for _, s := range v.subscriptions() {
		if _, known := refusals[s.store]; !known {
			refusals[s.store] = cs.refusal(s.store)
		}
		if err := refusals[s.store]; err != nil {
			s.stream.End(apierrors.NewServiceUnavailable(err.Error()))
		}
	}
}
