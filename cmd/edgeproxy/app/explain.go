package app

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"edgeproxy.io/edgeproxy/internal/cli/fleet"
	"edgeproxy.io/edgeproxy/internal/wire/adminapi"
)

func newExplainCommand() *cobra.Command {
	var admin adminFlags
	var q adminapi.Question
	var output string
	cmd := &cobra.Command{
		Use:   "explain --node NAME (RESOURCE/NAME | RESOURCE NAME) [-n NAMESPACE] [--admin URL] [-o json]",
		Short: "Say why a node sees an object as it does",
		Long: `Ask a running proxy which filters ran on an object for a node, what each read
and changed, and whether the node has the latest version. A Secret's data is
never shown.`,
		Example: `  edgeproxy explain --node edge-1 svc/web -n shop
  edgeproxy explain --node edge-1 endpointslices web-x7k2p -o json`,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 {
				args = strings.SplitN(args[0], "/", 2)
			}
			if len(args) != 2 {
				return fmt.Errorf("name one object; the usage is: %s", cmd.UseLine())
			}
			q.Resource, q.Name = args[0], args[1]
			if err := q.Check(); err != nil {
				return err
			}
			if output != "" && output != "json" {
				return fmt.Errorf("-o is %q; use json, or leave it out", output)
			}
			client, err := admin.client(cmd)
			if err != nil {
				return err
			}
			explanation, err := client.Explain(cmd.Context(), q)
			if err != nil {
				return err
			}
			warnOfUnanswered(cmd, explanation.Unanswered)
			if output == "json" {
				return writeJSON(cmd.OutOrStdout(), explanation)
			}
			return fleet.WriteText(cmd.OutOrStdout(), explanation)
		},
	}
	admin.register(cmd)
	cmd.Flags().StringVar(&q.Node, "node", "", "the `name` of the node (required)")
	cmd.Flags().StringVarP(&q.Namespace, "namespace", "n", "default", "the object's `namespace`")
	cmd.Flags().StringVarP(&output, "output", "o", "", "the `format`: json")
	return cmd
}
