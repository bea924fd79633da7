package app

import (
	"fmt"

	"github.com/spf13/cobra"

	"edgeproxy.io/edgeproxy/internal/certs"
	"edgeproxy.io/edgeproxy/internal/cli/podnetwork"
	"edgeproxy.io/edgeproxy/internal/kube/joined"
)

func newPodNetworkCommand(env *environment) *cobra.Command {
	opts := podnetwork.Options{ConfigFile: joined.NetworkConfig}
	var kubeconfig clusterFlag
	cmd := &cobra.Command{
		Use:   "pod-network --node-name NAME",
		Short: "Run the reference site's pod network on a node",
		Long: `Configure the stock CNI plugins with this Node's range, and keep a route to the range of
each other node of its group. The DaemonSet in examples/site runs this.`,
		Args:                  noArguments,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if err := certs.CheckNodeName(opts.Node); err != nil {
				return fmt.Errorf("--node-name: %w", err)
			}
			if opts.Cluster, err = kubeconfig.find(); err != nil {
				return err
			}
			opts.Log = env.log
			return podnetwork.Run(cmd.Context(), opts)
		},
	}
	cmd.Flags().StringVar(&opts.Node, "node-name", "", "this node's `name` (required)")
	kubeconfig.register(cmd)
	return cmd
}
