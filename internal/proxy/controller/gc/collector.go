package gc

import (
	"context"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
)

const concurrentDeletes = 4

// Collector deletes what two surveys in a row find unreferenced.
type Collector struct {
	Surveyor *Surveyor
	Period   time.Duration
	DryRun   bool
	Metrics  *Metrics
}

// streaks counts the sweeps in a row that found an object unreferenced. It goes
// by UID, so an object recreated under the same name starts again.
type streaks map[types.UID]int

// Run sweeps at once, and then a period after the end of each sweep, until ctx
// ends. Each call starts with no memory of earlier sweeps.
func (c *Collector) Run(ctx context.Context) {
	defer c.Metrics.found(nil)
	var last streaks
	wait.UntilWithContext(ctx, func(ctx context.Context) { last = c.sweep(ctx, last) }, c.Period)
}

func (c *Collector) sweep(ctx context.Context, last streaks) streaks {
	log, began := c.Surveyor.log, time.Now()
	findings, err := c.Surveyor.Survey(ctx)
	if err != nil {
		if ctx.Err() == nil {
			log.Error("the sweep failed and deleted nothing", "error", err)
			c.Metrics.sweeps.WithLabelValues(failure).Inc()
		}
		return nil
	}
	c.Metrics.found(findings)

	next := streaks{}
	var deletes errgroup.Group
	deletes.SetLimit(concurrentDeletes)
	for _, f := range findings {
		if f.Verdict != Unreferenced || ctx.Err() != nil {
			continue
		}
		streak := last[f.UID] + 1
		next[f.UID] = streak
		switch {
		case c.DryRun && streak == 2: // once, as a real deletion would be
			c.deleted(f, "would delete an unreferenced object, but this is a dry run")
		case !c.DryRun && streak >= 2:
			deletes.Go(func() error { return c.delete(ctx, f) })
		}
	}
	// A group without a context lets the other deletes carry on after a failure.
	err = deletes.Wait()
	if ctx.Err() != nil {
		return nil
	}
	log.Debug("swept", "labelled", len(findings), "unreferenced", len(next))
	c.Metrics.duration.Set(time.Since(began).Seconds())
	if err != nil {
		c.Metrics.sweeps.WithLabelValues(failure).Inc()
		return next
	}
	c.Metrics.lastSuccess.SetToCurrentTime()
	c.Metrics.sweeps.WithLabelValues(success).Inc()
	return next
}

func (c *Collector) delete(ctx context.Context, f Finding) error {
	client := c.Surveyor.metadata.Resource(corev1.SchemeGroupVersion.WithResource(f.Resource)).Namespace(f.Namespace)
	err := client.Delete(ctx, f.Name, metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &f.UID, ResourceVersion: &f.version},
	})
	log := c.Surveyor.log.With("resource", f.Resource, "namespace", f.Namespace, "name", f.Name)
	switch {
	case err == nil:
		c.deleted(f, "deleted an unreferenced object")
	case apierrors.IsNotFound(err), ctx.Err() != nil:
	case apierrors.IsConflict(err):
		log.Info("kept an object that changed during the sweep")
	default:
		log.Error("cannot delete an unreferenced object; the next sweep tries again", "error", err)
		c.Metrics.deleteErrors.WithLabelValues(f.Resource).Inc()
		return err
	}
	return nil //nolint:nilerr // an object that is gone or has changed is no failure
}

func (c *Collector) deleted(f Finding, message string) {
	c.Surveyor.log.Info(message, "resource", f.Resource, "namespace", f.Namespace, "name", f.Name, "uid", f.UID)
	c.Metrics.deleted.WithLabelValues(f.Resource, strconv.FormatBool(c.DryRun)).Inc()
}
