package app

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

func newValidateCommand(env *environment) *cobra.Command {
	var path string
	cmd := &cobra.Command{
		Use:   "validate --config FILE",
		Short: "Check a config file",
		Long: `Check a config file and build its filters, as serve does at start and on reload.
It needs no cluster, and does not open the files that the tls section names.`,
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := env.loadConfig(path)
			if err != nil {
				return err
			}
			var names []string
			for _, step := range cfg.Steps {
				names = append(names, step.Name)
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s is valid; filters: %s\n", path, cmp.Or(strings.Join(names, ", "), "none"))
			return err
		},
	}
	addConfigFlag(cmd, &path)
	return cmd
}
