package app

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"edgeproxy.io/edgeproxy/internal/cli/fleet"
	"edgeproxy.io/edgeproxy/internal/textfile"
	"edgeproxy.io/edgeproxy/internal/wire/adminapi"
)

func newNodesCommand() *cobra.Command {
	var admin adminFlags
	var output, sortBy, group string
	cmd := &cobra.Command{
		Use:   "nodes [NAME...] [--group GROUP] [--admin URL] [-o json|wide] [--sort-by COLUMN]",
		Short: "List the nodes, with their traffic and lag",
		Long: `List the nodes that are connected to any replica of a running proxy, or were
lately. Names and --group narrow the list; a name that no replica knows is an
error. A replica that does not answer is named on standard error.`,
		Example: `  edgeproxy nodes --sort-by sent
  edgeproxy nodes edge-1 edge-2 -o wide
  edgeproxy nodes --group north
  edgeproxy nodes --admin http://127.0.0.1:10444 -o json`,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, names []string) error {
			if output != "" && output != "json" && output != "wide" {
				return fmt.Errorf("-o is %q; use json or wide", output)
			}
			order, err := fleet.Order(sortBy, time.Now())
			if err != nil {
				return fmt.Errorf("--sort-by: %w", err)
			}
			var onlyGroup *string
			if cmd.Flags().Changed("group") {
				onlyGroup = &group
			}
			selection, err := fleet.Select(names, onlyGroup)
			if err != nil {
				return err
			}
			client, err := admin.client(cmd)
			if err != nil {
				return err
			}
			list, err := client.Nodes(cmd.Context())
			if err != nil {
				return err
			}
			warnOfUnanswered(cmd, list.Unanswered)
			unknownNames := selection.Apply(list, func(message string) { cmd.PrintErrln("note:", message) })
			slices.SortFunc(list.Items, order)
			switch {
			case len(list.Items) == 0 && unknownNames != nil:
			case output == "json":
				err = writeJSON(cmd.OutOrStdout(), list)
			case len(list.Items) == 0:
				cmd.PrintErrln("No nodes found.")
			default:
				err = fleet.WriteTable(cmd.OutOrStdout(), list.Items, output == "wide", time.Now())
			}
			return errors.Join(err, unknownNames)
		},
	}
	admin.register(cmd)
	cmd.Flags().StringVar(&group, "group", "", "list only the nodes of the group with this `name`")
	cmd.Flags().StringVarP(&output, "output", "o", "", "the `format`: json or wide")
	cmd.Flags().StringVar(&sortBy, "sort-by", "name", "the `column` to sort by, largest number first: "+strings.Join(fleet.SortKeys(), ", "))
	return cmd
}

// adminFlags say how to reach the admin API.
type adminFlags struct{ url, token, tokenFile string }

func (f *adminFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.url, "admin", "http://127.0.0.1:10444", "the `URL` of any replica's admin port")
	flags.StringVar(&f.token, "token", "", "a bearer `token` that the cluster authorises; not needed on loopback")
	flags.StringVar(&f.tokenFile, "token-file", "", "a `file` that holds the token")
}

func (f *adminFlags) client(cmd *cobra.Command) (*fleet.Client, error) {
	token := strings.TrimSpace(f.token)
	if f.tokenFile != "" {
		if token != "" {
			return nil, errors.New("--token and --token-file are both given; use one")
		}
		const maxToken = 1 << 20
		content, err := textfile.Read(f.tokenFile, maxToken)
		if err != nil {
			return nil, fmt.Errorf("--token-file %s: %w", f.tokenFile, err)
		}
		if token = strings.TrimSpace(string(content)); token == "" {
			return nil, fmt.Errorf("--token-file %s: the file is empty", f.tokenFile)
		}
	}
	client, err := fleet.NewClient(f.url, token)
	if err == nil && client.ExposesToken() {
		cmd.PrintErrln("warning: the token is sent unencrypted; kubectl port-forward avoids that")
	}
	return client, err
}

func warnOfUnanswered(cmd *cobra.Command, unanswered []adminapi.UnansweredPeer) {
	for _, peer := range unanswered {
		cmd.PrintErrln("warning:", peer)
	}
}
