package app

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/resource"

	"edgeproxy.io/edgeproxy/internal/agent"
	"edgeproxy.io/edgeproxy/internal/agent/limits"
	"edgeproxy.io/edgeproxy/internal/agent/site"
	"edgeproxy.io/edgeproxy/internal/agent/tunnel"
)

func newAgentCommand(env *environment) *cobra.Command {
	var opts agent.Options
	callerLimit := resource.QuantityValue{Quantity: *resource.NewQuantity(limits.DefaultBytes, resource.BinarySI)}
	cmd := &cobra.Command{
		Use:   "agent --server wss://HOST:PORT --ca-file FILE --cert-file FILE --key-file FILE --data-dir DIR",
		Short: "Serve the Kubernetes API on a node, also offline",
		Long: `Connect to the proxy and serve this node's view as the Kubernetes API. Point kubelet at
DIR/kubeconfig. With --bootstrap-token-file the agent gets its certificate by itself.
It reaches the proxy through HTTPS_PROXY if that is set.`,
		Args:                  noArguments,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case len(opts.Servers) == 0:
				return errors.New("no proxy; name one with --server wss://HOST:PORT")
			case opts.CAFile == "":
				return errors.New("no CA for the proxy's certificate; name one with --ca-file FILE")
			case opts.DataDir == "":
				return errors.New("no data folder; name one with --data-dir DIR")
			case (opts.CertFile == "") != (opts.KeyFile == ""), opts.CertFile == "" && opts.TokenFile == "":
				return errors.New("no identity; give both --cert-file and --key-file, or --bootstrap-token-file")
			case len(opts.Listen) == 0:
				return errors.New("--listen is empty; give it HOST:PORT")
			case opts.Linger <= 0:
				return errors.New("--linger must be above zero")
			case callerLimit.CmpInt64(1<<20) < 0:
				return fmt.Errorf("--caller-limit is %s; give it at least 1Mi, such as 128Mi", callerLimit.String())
			}
			if opts.SiteListen != "" {
				if err := site.CheckListen(opts.SiteListen); err != nil {
					return fmt.Errorf("--site-listen %q: %w", opts.SiteListen, err)
				}
			}
			opts.Log, opts.CallerBytes = env.log, int(min(callerLimit.AsApproximateFloat64(), math.MaxInt/2))
			return agent.Run(cmd.Context(), opts)
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&opts.Servers, "server", nil, "a proxy, as `wss://HOST:PORT`; repeat it for failover")
	flags.StringVar(&opts.CAFile, "ca-file", "", "the `file` of the CA that signed the proxy's certificate")
	flags.StringVar(&opts.CertFile, "cert-file", "", "the `file` of the node's client certificate; renewals are written to it")
	flags.StringVar(&opts.KeyFile, "key-file", "", "the `file` of that certificate's key")
	flags.StringVar(&opts.TokenFile, "bootstrap-token-file", "", "a `file` with a bootstrap token, to enrol when there is no valid certificate")
	flags.StringVar(&opts.NodeName, "node-name", "", "the `name` under which to enrol (default: the host name)")
	flags.StringVar(&opts.DataDir, "data-dir", "", "the `folder` for the store and the kubeconfig")
	flags.StringSliceVar(&opts.Listen, "listen", []string{"127.0.0.1:10550"}, "where to serve the API, as `HOST:PORT`; may be repeated, and the kubeconfig names the first")
	flags.StringVar(&opts.Admin, "admin", "", "where to serve /metrics, /healthz and /readyz over plain HTTP, as `HOST:PORT`")
	flags.StringVar(&opts.SiteListen, "site-listen", "", "where the site's other agents reach this one, as `HOST:PORT`; turns on failover between them")
	flags.StringVar(&opts.ClusterDomain, "cluster-domain", "cluster.local", "the cluster's DNS domain, by whose `name` pods may dial the API")
	flags.DurationVar(&opts.Linger, "linger", 10*time.Minute, "how long a subscription outlives its last reader")
	flags.StringVar(&opts.Kubelet, "kubelet", tunnel.DefaultKubelet, "the `URL` at which the tunnel reaches this node's kubelet")
	flags.Var(&callerLimit, "caller-limit", "the `size` of the objects that one service account may have the agent hold")
	return cmd
}
