package controller

import (
	"context"
	"fmt"

	"k8s.io/client-go/dynamic"

	"edgeproxy.io/edgeproxy/internal/proxy/controller/rollout"
)

func newRollout(o Options) (func(context.Context), error) {
	metrics := rollout.NewMetrics(o.Metrics)
	if !o.Config.Rollout.Enabled {
		return nil, nil
	}
	client, err := dynamic.NewForConfig(withOwnLimits(o.Cluster))
	if err != nil {
		return nil, fmt.Errorf("starting the roll-out controller: %w", err)
	}
	c := &rollout.Controller{
		Cache: o.Cache, Client: client, Events: o.Events, GroupLabels: o.GroupLabels,
		Metrics: metrics, Log: o.Log.With("controller", "rollout"),
	}
	return c.Run, nil
}
