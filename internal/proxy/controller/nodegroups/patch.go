package nodegroups

import (
	"context"
	"encoding/json"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/kube/nodegroup"
	"edgeproxy.io/edgeproxy/pkg/cache"
)

// patch is a JSON merge patch.
type patch struct {
	Metadata patchMetadata `json:"metadata"`
	Status   *patchStatus  `json:"status,omitempty"`
}

type patchMetadata struct {
	ResourceVersion string             `json:"resourceVersion"`
	Labels          map[string]*string `json:"labels,omitempty"`
	Finalizers      *[]string          `json:"finalizers,omitempty"`
}

type patchStatus struct {
	NodeStatuses []nodegroup.NodeStatus `json:"nodeStatuses"`
}

// patch changes an object only if it is still the cached version, so that it
// never overwrites what somebody has just set.
func (s *syncer) patch(ctx context.Context, store *cache.Store, o *cache.Object, p patch, subresource ...string) error {
	p.Metadata.ResourceVersion = strconv.FormatUint(o.Version(), 10)
	body, err := json.Marshal(p)
	if err != nil {
		return err
	}
	_, err = s.Client.Resource(store.Resource()).Patch(ctx, o.Key().Name, types.MergePatchType, body,
		metav1.PatchOptions{FieldManager: fieldManager}, subresource...)
	return err
}
