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

	cut bool // its link is down

	// What the last table showed.
	shown              []string
	shownDown, shownUp int64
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
	for _, n := range d.nodes {
		if err := d.cluster.CreateNode(ctx, n.name, map[string]string{rig.GroupLabel: n.group}); err != nil {
			return err
		}
	}
	// kube-proxy's role has no get, which kubectl needs for a single object.
	err := d.cluster.Grant(ctx, "demo", rig.Group("system:nodes"), rig.ReadRule("discovery.k8s.io", "endpointslices"))
	return errors.Join(err, d.cluster.ApplyObjects(ctx, rig.ScopedService(namespace, service)), d.writeSlice(ctx))
}

func (d *demo) writeSlice(ctx context.Context) error {
	slice := rig.EndpointSlice(namespace, service+"-1", service)
	for _, n := range d.nodes {
		slice.Endpoints = append(slice.Endpoints, rig.Endpoint(n.endpoint, n.name))
	}
	return d.cluster.ApplyObjects(ctx, slice)
}

func (d *demo) readdress(ctx context.Context, n *node, endpoint string) error {
	n.endpoint = endpoint
	return d.writeSlice(ctx)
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
