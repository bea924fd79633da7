package main

import (
	"context"
	"errors"

	"edgeproxy.io/edgeproxy/test/rig"
)

const (
	namespace    = "default"
	service      = "web"
	north, south = "north", "south"
)

// demo is everything that runs.
type demo struct {
	cluster *rig.Cluster
	proxy   *rig.Proxy
	nodes   []*node
}

// node is an edge node, with one endpoint of the Service on it.
type node struct {
	name, group, endpoint string

	link  *rig.Link // between the agent and the proxy, to count the bytes
	agent *rig.Agent

	shownDown, shownUp int64 // the link's counts in the last table
}

func startCluster(ctx context.Context) (*demo, error) {
	cluster, err := rig.StartCluster(ctx, rig.ClusterOptions{})
	if err != nil {
		return nil, err
	}
	d := &demo{cluster: cluster, nodes: []*node{
		{name: "edge-1", group: north, endpoint: "10.0.0.1"},
		{name: "edge-2", group: north, endpoint: "10.0.0.2"},
		{name: "edge-3", group: south, endpoint: "10.0.0.3"},
	}}
	if err := d.createObjects(ctx); err != nil {
		return nil, errors.Join(err, d.close())
	}
	return d, nil
}

func (d *demo) createObjects(ctx context.Context) error {
	slice := rig.EndpointSlice(namespace, service+"-1", service)
	for _, n := range d.nodes {
		if err := d.cluster.CreateNode(ctx, n.name, map[string]string{rig.GroupLabel: n.group}); err != nil {
			return err
		}
		slice.Endpoints = append(slice.Endpoints, rig.Endpoint(n.endpoint, n.name))
	}
	return errors.Join(d.cluster.BindNodeProxier(ctx), d.cluster.ApplyObjects(ctx, rig.ScopedService(namespace, service), slice))
}

func (d *demo) startEdge(ctx context.Context) (err error) {
	if d.proxy, err = d.cluster.StartProxy(ctx, rig.ProxyOptions{Config: "filters: [{type: topology}]"}); err != nil {
		return err
	}
	for _, n := range d.nodes {
		if n.link, err = rig.StartLink(d.proxy.Addr); err != nil {
			return err
		}
		if n.agent, err = d.proxy.StartAgent(ctx, rig.AgentOptions{Node: n.name, Servers: []string{n.link.Addr}}); err != nil {
			return err
		}
	}
	return nil
}

func (d *demo) move(ctx context.Context, n *node, group string) error {
	n.group = group
	return d.cluster.LabelNode(ctx, n.name, rig.GroupLabel, group)
}

func (d *demo) close() error {
	for _, n := range d.nodes {
		if n.link != nil {
			n.link.Close()
		}
	}
	return d.cluster.Close()
}
