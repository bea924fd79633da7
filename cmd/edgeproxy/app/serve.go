package app

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"edgeproxy.io/edgeproxy/internal/proxy"
)

func newServeCommand(env *environment) *cobra.Command {
	var path string
	var cluster clusterFlag
	cmd := &cobra.Command{
		Use:   "serve --config FILE [--kubeconfig FILE]",
		Short: "Run the proxy beside the API server",
		Long: `Watch the cluster, filter it for each node, and serve the nodes' agents. The config
is read again whenever it changes, and on SIGHUP.`,
		Args:                  noArguments,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			reload := make(chan os.Signal, 1)
			signal.Notify(reload, syscall.SIGHUP)
			defer signal.Stop(reload)
			opts := proxy.Options{Reload: reload, Log: env.log}
			if opts.Config, err = env.loadConfig(path); err != nil {
				return err
			}
			if err := opts.Config.CheckServe(); err != nil {
				return err
			}
			if opts.Cluster, err = cluster.find(); err != nil {
				return err
			}
			return proxy.Run(cmd.Context(), opts)
		},
	}
	addConfigFlag(cmd, &path)
	cluster.register(cmd)
	return cmd
}

// clusterFlag finds the cluster as kubectl does, or from inside a pod.
type clusterFlag struct{ kubeconfig string }

func (f *clusterFlag) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.kubeconfig, "kubeconfig", "", "the kubeconfig `file`; by default it is found as kubectl does")
}

func (f *clusterFlag) find() (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = f.kubeconfig
	cluster, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("no cluster found; name one with --kubeconfig FILE or %s", clientcmd.RecommendedConfigPathEnvVar)
	} else if err != nil {
		return nil, fmt.Errorf("finding the cluster: %w", err)
	}
	return cluster, nil
}
