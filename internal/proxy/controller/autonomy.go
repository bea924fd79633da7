package controller

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/dynamic"

	"edgeproxy.io/edgeproxy/internal/proxy/controller/autonomy"
)

func newAutonomy(o Options) (func(context.Context), error) {
	metrics, c := autonomy.NewMetrics(o.Metrics), o.Config.Autonomy
	if !c.Enabled {
		return nil, nil
	}
	selector, err := labels.Parse(c.NodeSelector)
	if err != nil {
		return nil, fmt.Errorf("starting autonomy: nodeSelector: %w", err)
	}
	reader, err := dynamic.NewForConfig(withOwnLimits(o.Cluster))
	if err != nil {
		return nil, fmt.Errorf("starting autonomy: %w", err)
	}
	writer, err := dynamic.NewForConfig(withOwnLimits(o.Cluster))
	if err != nil {
		return nil, fmt.Errorf("starting autonomy: %w", err)
	}
	controller := &autonomy.Controller{
		Cache: o.Cache, Reader: reader, Writer: writer, Events: o.Events, NodeSelector: selector, Duration: c.Duration.Duration,
		Metrics: metrics, Log: o.Log.With("controller", "autonomy"),
	}
	return controller.Run, nil
}
