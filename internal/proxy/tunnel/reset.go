package tunnel

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"

	"edgeproxy.io/edgeproxy/internal/proxy/tunnel/route"
	"edgeproxy.io/edgeproxy/pkg/filter"
)

// Reset gives every Node its real address back, with the caller's own rights, and
// returns the names of those that it changed. One that fails does not stop the others.
func Reset(ctx context.Context, cluster *rest.Config) (changed []string, _ error) {
	cluster = rest.CopyConfig(cluster)
	cluster.QPS = -1 // the workers bound the load
	names, namesErr := metadata.NewForConfig(cluster)
	client, clientErr := corev1client.NewForConfig(cluster)
	if err := errors.Join(namesErr, clientErr); err != nil {
		return nil, err
	}
	nodes, err := names.Resource(filter.Nodes()).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("listing the Nodes: %w", err)
	}
	var mu sync.Mutex
	var patches errgroup.Group
	patches.SetLimit(workers)
	for _, node := range nodes.Items {
		if !metav1.HasAnnotation(node.ObjectMeta, route.Annotation) {
			continue
		}
		patches.Go(func() error {
			err := retry.RetryOnConflict(retry.DefaultBackoff, func() error { return resetNode(ctx, client, node.Name) })
			if err != nil && !apierrors.IsNotFound(err) {
				return fmt.Errorf("node %s: %w", node.Name, err)
			}
			mu.Lock()
			defer mu.Unlock()
			changed = append(changed, node.Name)
			return nil
		})
	}
	err = patches.Wait()
	slices.Sort(changed)
	return changed, err
}

func resetNode(ctx context.Context, client corev1client.NodesGetter, name string) error {
	node, err := client.Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	encoded, err := json.Marshal(node)
	if current := route.Read(encoded); current.Record != nil {
		return patch(ctx, client, name, node.ResourceVersion, current.Real())
	}
	return err
}
