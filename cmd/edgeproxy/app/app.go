// Package app is edgeproxy's command line. Import it to build a binary that has
// filters of your own:
//
//	func main() { app.Main(filter.NewType("mine", nil, newMine)) }
package app

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"edgeproxy.io/edgeproxy/internal/proxy/config"
	"edgeproxy.io/edgeproxy/internal/version"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/builtin"
)

// Main runs the command line with the built-in filter types and extra. If the
// command fails, it prints the error and exits with status 1. The first SIGINT
// or SIGTERM asks the command to stop, and a second kills the process.
func Main(extra ...filter.Type) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	err := newCommand(extra...).ExecuteContext(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

// newCommand returns the command tree, with the built-in filter types and extra.
// Its commands stop when their context ends, and leave errors to the caller to print.
func newCommand(extra ...filter.Type) *cobra.Command {
	env := &environment{}
	var logging logFlags
	root := &cobra.Command{
		Use:           "edgeproxy",
		Short:         "Give each edge node its own view of a Kubernetes cluster",
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) (err error) {
			if env.log, err = logging.start(cmd.ErrOrStderr()); err != nil {
				return err
			}
			env.registry, err = filter.NewRegistry(append(builtin.Types(), extra...)...)
			return err
		},
	}
	logging.register(root)
	root.SetVersionTemplate("edgeproxy {{.Version}}\n")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
	})
	root.AddCommand(
		newAgentCommand(env),
		newExplainCommand(),
		newGCCommand(env),
		newJoinCommand(),
		newLeaveCommand(),
		newNodesCommand(),
		newPodNetworkCommand(env),
		newRenderCommand(env),
		newServeCommand(env),
		newStatusCommand(),
		newTunnelResetCommand(),
		newTokenCommand(),
		newValidateCommand(env),
		newVersionCommand(),
	)
	return root
}

// environment is what all commands share. It is filled in before one runs, so
// read it only inside RunE.
type environment struct {
	log      *slog.Logger
	registry *filter.Registry
}

// loadConfig reads the file that --config names.
func (e *environment) loadConfig(path string) (*config.Config, error) {
	if path == "" {
		return nil, errors.New("no config file; name one with --config FILE")
	}
	return config.Load(path, e.registry)
}

// addConfigFlag gives a command the flag whose value loadConfig takes.
func addConfigFlag(cmd *cobra.Command, path *string) {
	cmd.Flags().StringVar(path, "config", "", "the config `file`, in YAML or JSON (required)")
}

// noArguments is cobra.NoArgs with an error that suits a command without subcommands.
func noArguments(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("unexpected argument %q; the usage is: %s", args[0], cmd.UseLine())
	}
	return nil
}

// writeJSON prints a result as kubectl would.
func writeJSON(w io.Writer, result any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "    ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(result)
}
