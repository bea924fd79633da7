package nodegroups

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"

	"edgeproxy.io/edgeproxy/internal/kube/nodegroup"
	"edgeproxy.io/edgeproxy/internal/proxy/events"
	"edgeproxy.io/edgeproxy/internal/sleep"
	"edgeproxy.io/edgeproxy/pkg/cache"
)

const (
	probeInterval = 15 * time.Second
	// forbiddenInterval keeps refusals out of the audit log, as far as it can.
	forbiddenInterval = 10 * time.Minute
	// adviceInterval is also the time that another controller has to label a node.
	adviceInterval = 3 * time.Second
)

// Advisor stands in for a Controller that is off, and warns of NodeGroups that label nothing.
type Advisor struct {
	Cache  *cache.Cache
	Client dynamic.Interface
	Events *events.Recorder
	Log    *slog.Logger
}

// Run advises until ctx ends. It starts an informer only while there are NodeGroups,
// because one that lacks its CRD or its rights would keep retrying and logging.
func (a *Advisor) Run(ctx context.Context) {
	for {
		list, err := a.Client.Resource(nodegroup.Resource()).List(ctx, metav1.ListOptions{Limit: 1})
		if err == nil && len(list.Items) > 0 {
			err = a.follow(ctx)
		}
		wait := probeInterval
		if apierrors.IsForbidden(err) {
			wait = forbiddenInterval
		}
		if !sleep.For(ctx, wait) {
			return
		}
	}
}

// follow warns of each group that is unapplied at two checks in a row. It returns
// when no group is left, or with the error if it may not watch them.
func (a *Advisor) follow(ctx context.Context) error {
	from := acquire(a.Cache)
	defer from.release()
	var changed atomic.Bool
	changed.Store(true)
	defer a.Cache.Listen(func(c cache.Change) {
		if c.Resource == from.groups.Resource() || c.Resource == from.nodes.Resource() && labelsDiffer(c.Old, c.New) {
			changed.Store(true)
		}
	})()

	var suspects sets.Set[types.UID]
	for sleep.For(ctx, adviceInterval) {
		if err := from.groups.Refusal(); err != nil || from.groups.Synced() && from.groups.Len() == 0 {
			return err
		}
		if !from.usable() || !changed.Swap(false) {
			continue
		}
		found := sets.New[types.UID]()
		for _, o := range from.groups.List(cache.Query{}) {
			if g, err := nodegroup.Parse(o.JSON()); err != nil || !from.unapplied(g) {
				continue
			}
			found.Insert(o.UID())
			if !suspects.Has(o.UID()) {
				changed.Store(true)
				continue
			}
			warner{a.Events, a.Log}.warn(o, reasonControllerOff,
				"nothing gives this NodeGroup's nodes the label "+nodegroup.Label+"; set controllers.nodeGroups.enabled in edgeproxy's config")
		}
		suspects = found
	}
	return nil
}

// unapplied reports whether a group has a node without a label. If it has no nodes
// yet, it reports whether the group shows no trace of a controller.
func (s stores) unapplied(g *nodegroup.Group) bool {
	nodes := s.selected(g)
	for _, node := range nodes {
		if _, ok := node.Labels()[nodegroup.Label]; !ok {
			return true
		}
	}
	tended := len(g.Statuses) > 0 || slices.Contains(g.Finalizers, nodegroup.KubeEdgeFinalizer)
	return len(nodes) == 0 && !tended && !g.Deleting
}
