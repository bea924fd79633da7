package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"text/tabwriter"

	"edgeproxy.io/edgeproxy/test/rig"
)

// showViews prints what each agent serves, and the bytes on its link since the
// last table. It fails unless the views come to be right, so it is also a test.
func (d *demo) showViews(ctx context.Context) error {
	var rows strings.Builder
	rows.WriteString("\n  NODE\tGROUP\tSEES\tBYTES TO NODE\tBYTES FROM NODE\n")
	for _, n := range d.nodes {
		if err := n.agent.AwaitAddresses(ctx, namespace, service, d.endpointsIn(n.group)...); err != nil {
			return fmt.Errorf("%s: %w\nend of its agent's log:\n%s", n.name, err, n.agent.Tail(20))
		}
		seen, err := n.agent.ServiceAddresses(ctx, namespace, service)
		if err != nil {
			return fmt.Errorf("%s: %w", n.name, err)
		}
		down, up := n.link.Down(), n.link.Up()
		fmt.Fprintf(&rows, "  %s\t%s\t%s\t%d\t%d\n", n.name, n.group, strings.Join(seen, " "), down-n.shownDown, up-n.shownUp)
		n.shownDown, n.shownUp = down, up
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	if _, err := table.Write([]byte(rows.String())); err != nil {
		return err
	}
	return table.Flush()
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
