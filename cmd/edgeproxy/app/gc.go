package app

import (
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"edgeproxy.io/edgeproxy/internal/proxy/config"
	"edgeproxy.io/edgeproxy/internal/proxy/controller/gc"
)

func newGCCommand(env *environment) *cobra.Command {
	var path, output string
	var kubeconfig clusterFlag
	cmd := &cobra.Command{
		Use:   "gc [--config FILE] [--kubeconfig FILE] [-o json]",
		Short: "Show what the garbage collector would delete",
		Long: `Show each Secret and ConfigMap that is labelled as collectable, whether the garbage
collector would delete it and, if not, what keeps it. This command never deletes.`,
		Args:                  noArguments,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if output != "" && output != "json" {
				return fmt.Errorf("-o is %q; use json, or leave it out", output)
			}
			cfg := config.Default()
			if path != "" {
				if cfg, err = env.loadConfig(path); err != nil {
					return err
				}
			}
			cluster, err := kubeconfig.find()
			if err != nil {
				return err
			}
			options := cfg.Controllers.GarbageCollector
			surveyor, err := gc.NewSurveyor(cluster, options.MinimumAge.Duration, options.Referrers, env.log)
			if err != nil {
				return err
			}
			findings, err := surveyor.Survey(cmd.Context())
			switch {
			case err != nil:
				return fmt.Errorf("a sweep would fail and delete nothing: %w", err)
			case output == "json":
				return writeJSON(cmd.OutOrStdout(), map[string][]gc.Finding{"items": findings})
			case len(findings) == 0:
				_, err = fmt.Fprintln(cmd.ErrOrStderr(), "No Secret or ConfigMap is labelled as collectable.")
				return err
			}
			return printFindings(cmd.OutOrStdout(), findings, options.MinimumAge.Duration)
		},
	}
	cmd.Flags().StringVar(&path, "config", "", "the config `file` that sets minimumAge and referrers")
	kubeconfig.register(cmd)
	cmd.Flags().StringVarP(&output, "output", "o", "", "the `format`: json")
	return cmd
}

func printFindings(out io.Writer, findings []gc.Finding, minimumAge time.Duration) error {
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "NAMESPACE\tOBJECT\tAGE\tACTION\tREASON")
	for _, f := range findings {
		action, reason := "keep", ""
		switch f.Verdict {
		case gc.Unreferenced:
			action, reason = "delete", "nothing refers to it"
		case gc.Young:
			reason = "younger than " + duration.HumanDuration(minimumAge)
		case gc.Terminating:
			reason = "already being deleted"
		case gc.Referenced:
			first := f.Referrers[0]
			reason = fmt.Sprintf("%s/%s (%s)", first.Resource, first.Name, first.Through)
			if f.ReferrerCount > 1 {
				reason += fmt.Sprintf(" and %d more", f.ReferrerCount-1)
			}
		}
		age := duration.HumanDuration(time.Since(f.Created.Time))
		fmt.Fprintf(table, "%s\t%s/%s\t%s\t%s\t%s\n", f.Namespace, f.Resource, f.Name, age, action, reason)
	}
	return table.Flush()
}
