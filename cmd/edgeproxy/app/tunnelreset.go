package app

import (
	"fmt"

	"github.com/spf13/cobra"

	"edgeproxy.io/edgeproxy/internal/proxy/tunnel"
)

func newTunnelResetCommand() *cobra.Command {
	var kubeconfig clusterFlag
	cmd := &cobra.Command{
		Use:   "tunnel-reset [--kubeconfig FILE]",
		Short: "Give every Node its real address back",
		Long: `Remove the tunnel's address and port from every Node. It is for a cluster whose proxy
has been removed: a running replica that has the tunnel on writes them again.`,
		Args:                  noArguments,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cluster, err := kubeconfig.find()
			if err != nil {
				return err
			}
			changed, err := tunnel.Reset(cmd.Context(), cluster)
			for _, node := range changed {
				_, _ = fmt.Fprintf(cmd.OutOrStdout(), "node/%s has its real address\n", node)
			}
			if len(changed) == 0 && err == nil {
				_, err = fmt.Fprintln(cmd.ErrOrStderr(), "No Node leads to the tunnel.")
			}
			return err
		},
	}
	kubeconfig.register(cmd)
	return cmd
}
