package app

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"edgeproxy.io/edgeproxy/internal/cli/join"
	"edgeproxy.io/edgeproxy/internal/cli/token"
	"edgeproxy.io/edgeproxy/internal/kube/nodegroup"
)

func newTokenCommand() *cobra.Command {
	var opts token.Options
	var kubeconfig clusterFlag
	var caFile string
	cmd := &cobra.Command{
		Use:   "token [--group GROUP] [--ttl DURATION] [--kubeconfig FILE]",
		Short: "Make a bootstrap token, and print the command that joins a machine",
		Long: `Make a bootstrap token, and print the 'edgeproxy join' command for it on standard output.
The proxy's address and CA come from the chart's release. If the cluster would not approve
such a token's certificate, or a node's renewal, this makes the bindings and says so.`,
		Example: `  edgeproxy token --group leeds
  edgeproxy token --server wss://edge.example.com:10443 --ca-file ca.crt`,
		Args:                  noArguments,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if opts.TTL < time.Second {
				return errors.New("--ttl must be at least 1s")
			}
			err = join.CheckLabel(nodegroup.Label, opts.Group)
			for _, server := range opts.Servers {
				err = errors.Join(err, join.CheckServer(server))
			}
			if err != nil {
				return err
			}
			if opts.CA, err = readCAFile(caFile); err != nil {
				return err
			}
			if opts.Cluster, err = kubeconfig.find(); err != nil {
				return err
			}
			opts.Cluster.Timeout, opts.Notes = time.Minute, cmd.ErrOrStderr()
			command, err := token.Create(cmd.Context(), opts)
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), command)
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&opts.Group, "group", "", "the `name` of the site that the machines join")
	flags.DurationVar(&opts.TTL, "ttl", 24*time.Hour, "how long the token lasts")
	flags.StringVarP(&opts.Namespace, "namespace", "n", "", "the `namespace` of the chart's release (default: any)")
	flags.StringSliceVar(&opts.Servers, "server", nil, "how nodes reach the proxy, as `wss://HOST:PORT` (default: the names in its certificate)")
	flags.StringVar(&caFile, "ca-file", "", "the `file` of the CA that signed the proxy's certificate (default: the release's)")
	flags.BoolVar(&opts.NoBindings, "no-bindings", false, "make no ClusterRoleBinding; a request that none covers waits for kubectl certificate approve")
	kubeconfig.register(cmd)
	return cmd
}
