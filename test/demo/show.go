package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"edgeproxy.io/edgeproxy/test/rig"
)

// showViews prints what each agent serves, and the bytes on its link since the
// last table. It fails unless the views come to be right, so it is also a test.
func (d *demo) showViews(ctx context.Context) error {
	for _, n := range d.nodes {
		if !n.cut {
			n.shown = d.endpointsIn(n.group)
		}
		if err := n.agent.AwaitAddresses(ctx, namespace, service, n.shown...); err != nil {
			return fmt.Errorf("%s: %w\nend of its agent's log:\n%s", n.name, err, n.agent.Tail(20))
		}
	}
	const row = "   %-6s   %-5s   %-4s   %-19s   %8v   %9v\n"
	fmt.Printf(row, "NODE", "GROUP", "LINK", "SEES", "BYTES IN", "BYTES OUT")
	for _, n := range d.nodes {
		seen, err := n.agent.ServiceAddresses(ctx, namespace, service)
		if err != nil {
			return fmt.Errorf("%s: %w", n.name, err)
		}
		state := "up"
		if n.cut {
			state = "down"
		}
		down, up := n.link.Down(), n.link.Up()
		fmt.Printf(row, n.name, n.group, state, strings.Join(seen, ", "), down-n.shownDown, up-n.shownUp)
		n.shownDown, n.shownUp = down, up
	}
	return nil
}

func (d *demo) endpointsIn(group string) (endpoints []string) {
	for _, n := range d.nodes {
		if n.group == group {
			endpoints = append(endpoints, n.endpoint)
		}
	}
	return endpoints
}

// suggestCommands gives each kubeconfig a short name, and prints things to try.
func (d *demo) suggestCommands() error {
	kubectl, err := rig.Tool("kubectl")
	if err != nil {
		return err
	}
	kubeconfigs := map[string]string{"cluster": d.cluster.Kubeconfig}
	for _, n := range d.nodes {
		kubeconfigs[n.name] = n.agent.Kubeconfig
	}
	for name, path := range kubeconfigs {
		if err := os.Symlink(path, filepath.Join(d.cluster.Dir, name)); err != nil {
			return err
		}
	}
	fmt.Printf(`
Try these in another terminal:

  export PATH="%[1]s:%[2]s:$PATH"
  cd %[3]s

  # What the cluster holds, and what a node sees
  kubectl --kubeconfig cluster get endpointslices
  kubectl --kubeconfig edge-1 get endpointslices --watch

  # Move a node; lift the Service's scope
  kubectl --kubeconfig cluster label node edge-3 --overwrite %[4]s=%[5]s
  kubectl --kubeconfig cluster annotate service %[6]s apps.kubeedge.io/service-topology-

  # The connected nodes and their traffic
  edgeproxy nodes --admin %[7]s
  curl -s %[7]s/metrics | grep edgeproxy_node_
`, filepath.Dir(kubectl), filepath.Dir(d.proxy.Path), d.cluster.Dir, rig.GroupLabel, north, service, d.proxy.AdminURL())
	return nil
}
