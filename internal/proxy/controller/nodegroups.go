package controller

import (
	"context"
	"fmt"
	"time"

	"k8s.io/client-go/dynamic"

	"edgeproxy.io/edgeproxy/internal/proxy/controller/nodegroups"
)

func newNodeGroups(o Options) (func(context.Context), error) {
	series := nodegroups.NewMetrics(o.Metrics)
	if !o.Config.NodeGroups.Enabled {
		return nil, nil
	}
	client, err := dynamic.NewForConfig(withOwnLimits(o.Cluster))
	if err != nil {
		return nil, fmt.Errorf("starting the controller of NodeGroups: %w", err)
	}
	c := &nodegroups.Controller{
		Cache: o.Cache, Client: client, Events: o.Events, RestoreGrace: time.Minute,
		Metrics: series, Log: o.Log.With("controller", "nodeGroups"),
	}
	return c.Run, nil
}

// newNodeGroupsAdvisor returns what every replica runs while that controller is off.
func newNodeGroupsAdvisor(o Options) (*nodegroups.Advisor, error) {
	client, err := dynamic.NewForConfig(withOwnLimits(o.Cluster))
	if err != nil {
		return nil, fmt.Errorf("making the client for NodeGroups: %w", err)
	}
	return &nodegroups.Advisor{Cache: o.Cache, Client: client, Events: o.Events, Log: o.Log}, nil
}
