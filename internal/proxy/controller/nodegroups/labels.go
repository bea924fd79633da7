package nodegroups

import (
	"context"
	"fmt"
	"maps"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/internal/kube/nodegroup"
	"edgeproxy.io/edgeproxy/pkg/cache"
)

// confirmationLife lets the nodes that leave a group together share one live read.
const confirmationLife = time.Second

// syncNode gives one Node the labels of the group that it belongs in.
func (s *syncer) syncNode(ctx context.Context, name string) error {
	o := s.nodes.Get(cache.Key{Name: name})
	if o == nil {
		s.setRefusal(nodegroup.Node{Name: name}, "")
		return nil
	}
	node := asNode(o)
	// Read before the decision, so that the version that is confirmed is no newer than the one that decided.
	recorded := s.parsed.Get(node.Recorded())
	group := s.parsed.GroupOf(node)
	want := node.In(group)
	if maps.Equal(node.Labels, want.Labels) {
		s.setRefusal(node, "")
		return nil
	}

	leaves := !node.LabelledByOthers() && node.Recorded() != "" && node.Recorded() != group
	if leaves {
		if wait := s.graceLeft(node.Recorded()); wait > 0 {
			s.nodeQueue.AddAfter(name, wait)
			return nil
		}
		if recorded.Selects(node) {
			return errStale
		}
		if err := s.confirm(ctx, node.Recorded(), recorded); err != nil {
			return err
		}
	}

	labels := map[string]*string{nodegroup.Label: nil, nodegroup.RecordLabel: nil}
	for key := range labels {
		if value, ok := want.Labels[key]; ok {
			labels[key] = &value
		}
	}
	err := s.patch(ctx, s.nodes, o, patch{Metadata: patchMetadata{Labels: labels}})
	switch {
	case err == nil:
		s.setRefusal(node, "")
		s.Metrics.writes.WithLabelValues(wroteLabel).Inc()
		s.Log.Info("set a node's group", "node", name, "from", node.Labels[nodegroup.Label], "to", group)
	case isRefusal(err):
		s.setRefusal(node, err.Error())
	}
	return err
}

// confirm asks the API server whether a group is still as it is cached, which may be
// absent. No node leaves a group on the word of a cache that may be behind.
func (s *syncer) confirm(ctx context.Context, name string, cached *nodegroup.Group) error {
	type version struct {
		name  string
		group *nodegroup.Group
	}
	if _, ok := s.confirmed.Get(version{name, cached}); ok {
		return nil
	}
	// Unlike a get, a list tells a missing object from a missing CRD.
	list, err := s.Client.Resource(nodegroup.Resource()).List(ctx,
		metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()})
	if err != nil {
		return fmt.Errorf("reading the NodeGroup %s: %w", name, err)
	}
	var live *nodegroup.Group
	if len(list.Items) > 0 {
		data, err := list.Items[0].MarshalJSON()
		if err == nil {
			live, err = nodegroup.Parse(data)
		}
		if err != nil {
			return fmt.Errorf("reading the NodeGroup %s: %w", name, err)
		}
	}
	if !live.SelectsAs(cached) {
		return errStale
	}
	if live == nil || live.Deleting {
		if err := s.confirmCRD(ctx); err != nil {
			return err
		}
	}
	s.confirmed.Set(version{name, cached}, nil, confirmationLife)
	return nil
}

// confirmCRD fails if the CRD is going. The API server then deletes each group
// first, and that is no wish to merge every site into one.
func (s *syncer) confirmCRD(ctx context.Context) error {
	definitions := schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
	crd, err := s.Client.Resource(definitions).Get(ctx, nodegroup.Resource().GroupResource().String(), metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err), err == nil && crd.GetDeletionTimestamp() != nil:
		return errStale
	case err != nil:
		return fmt.Errorf("reading the CRD of NodeGroups: %w", err)
	}
	return nil
}

// graceLeft returns how much longer a group's nodes wait for it to be restored.
func (s *syncer) graceLeft(group string) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.awaited.Has(group) {
		return 0
	}
	return time.Until(s.graceEnds)
}

// arrived ends the wait for a group, and queues the nodes that waited.
func (s *syncer) arrived(group string) {
	s.mu.Lock()
	awaited := s.awaited.Has(group)
	s.awaited.Delete(group)
	s.mu.Unlock()
	if !awaited {
		return
	}
	for name := range s.nodes.Names(cache.LabelMatch{Key: nodegroup.RecordLabel, Value: group}) {
		s.nodeQueue.Add(name)
	}
}

// setRefusal records for the groups' status why a node cannot be labelled, or with "" that it can.
func (s *syncer) setRefusal(node nodegroup.Node, why string) {
	s.mu.Lock()
	changed := s.refusals[node.Name] != why
	if why == "" {
		delete(s.refusals, node.Name)
	} else {
		s.refusals[node.Name] = why
	}
	s.mu.Unlock()
	if changed {
		s.touchGroupsOf(node)
	}
}

func (s *syncer) refusal(node string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.refusals[node]
}
