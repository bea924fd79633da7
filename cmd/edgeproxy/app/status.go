package app

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"edgeproxy.io/edgeproxy/internal/cli/status"
)

func newStatusCommand() *cobra.Command {
	var dataDir, output string
	cmd := &cobra.Command{
		Use:   "status --data-dir DIR [-o json]",
		Short: "Show this node's link, store, certificate and pods",
		Long: `Ask the agent that runs on this node for its state, and for what kubelet last said of
each pod. It needs no link, only the right to read DIR/kubeconfig.`,
		Example:               `  sudo edgeproxy status --data-dir /var/lib/edgeproxy`,
		Args:                  noArguments,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case dataDir == "":
				return errors.New("no data folder; name the agent's with --data-dir DIR")
			case output != "" && output != "json":
				return fmt.Errorf("-o is %q; use json, or leave it out", output)
			}
			report, err := status.Fetch(cmd.Context(), dataDir)
			if err != nil {
				return err
			}
			if output == "json" {
				return writeJSON(cmd.OutOrStdout(), report)
			}
			return status.WriteText(cmd.OutOrStdout(), report, time.Now())
		},
	}
	cmd.Flags().StringVar(&dataDir, "data-dir", "", "the agent's data `folder` (required)")
	cmd.Flags().StringVarP(&output, "output", "o", "", "the `format`: json")
	return cmd
}
