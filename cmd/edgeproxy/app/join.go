package app

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"edgeproxy.io/edgeproxy/internal/certs"
	"edgeproxy.io/edgeproxy/internal/cli/join"
	"edgeproxy.io/edgeproxy/internal/textfile"
)

// maxCredentialFile bounds a file with a token or with CAs.
const maxCredentialFile = 1 << 20

func newJoinCommand() *cobra.Command {
	var opts join.Options
	var tokenFile, caFile string
	cmd := &cobra.Command{
		Use:   "join --server wss://HOST:PORT --token TOKEN --ca-cert-hash sha256:HEX [--node-name NAME] [--root DIR] [--dry-run]",
		Short: "Make this machine a node",
		Long: `Check this machine and the proxy, get the node's certificate, install and start the agent
and kubelet, and wait for the Node. 'edgeproxy token' prints the whole command.

Run it again to repair or upgrade the node: flags that you leave out keep their values.
It reaches the proxy through HTTPS_PROXY if that is set, and so will the agent.`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 { // It is not repeated, since it may be the token.
				return fmt.Errorf("unexpected argument; the usage is: %s", cmd.UseLine())
			}
			return nil
		},
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if err := completeTarget(cmd, &opts.Target); err != nil {
				return err
			}
			if opts.Timeout <= 0 {
				return errors.New("--timeout must be above zero")
			}
			if opts.Token, err = joinToken(cmd, opts.Token, tokenFile); err != nil {
				return join.Redact(err, "")
			}
			ca, err := readCAFile(caFile)
			if err != nil {
				return join.Redact(err, opts.Token)
			}
			opts.CA = string(ca)
			return join.Join(cmd.Context(), opts)
		},
	}
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return join.Redact(cmd.Parent().FlagErrorFunc()(cmd, err), opts.Token)
	})
	flags := cmd.Flags()
	flags.StringSliceVar(&opts.Servers, "server", nil, "a proxy, as `wss://HOST:PORT`; repeat it for failover")
	flags.StringVar(&opts.Token, "token", "", "a bootstrap `token`")
	flags.StringVar(&tokenFile, "token-file", "", "a `file` that holds the token, or - for standard input")
	flags.StringSliceVar(&opts.Pins, "ca-cert-hash", nil, "the SHA-256 of the public key of the proxy's CA, as `sha256:HEX`; may be repeated")
	flags.StringVar(&caFile, "ca-file", "", "a `file` with that CA, if the proxy does not have it to offer")
	flags.StringVar(&opts.NodeName, "node-name", "", "the node's `name` (default: the host name)")
	flags.StringVar(&opts.Group, "group", "", "the `name` of the node's site")
	flags.StringToStringVar(&opts.Labels, "node-labels", nil, "more `KEY=VALUE` labels with which the node registers")
	flags.StringVar(&opts.NodeIP, "node-ip", "", "the node's `address` on the site's network (default: that of the default route)")
	flags.StringVar(&opts.SiteListen, "site-listen", "", "where the site's other agents reach this one, as `HOST:PORT`, or off (default: port 7946 of the node's address)")
	flags.StringSliceVar(&opts.ClusterDNS, "cluster-dns", nil, "the `addresses` of pods' DNS servers (default: the cluster's)")
	flags.StringVar(&opts.ClusterDomain, "cluster-domain", "", "the cluster's DNS `domain` (default: the cluster's)")
	flags.StringVar(&opts.RuntimeEndpoint, "runtime-endpoint", "", "the container runtime, as `unix:///PATH` (default: the one that runs)")
	flags.StringVar(&opts.CgroupDriver, "cgroup-driver", "", "the `driver`: systemd or cgroupfs (default: the runtime's)")
	flags.StringArrayVar(&opts.AgentFlags, "agent-flag", nil, "one more flag for the agent, as `--NAME=VALUE`; may be repeated")
	flags.StringSliceVar(&opts.IgnoreChecks, "ignore-checks", nil, "the `checks` that only warn: "+strings.Join(join.Checks, ", "))
	flags.DurationVar(&opts.Timeout, "timeout", 5*time.Minute, "how long to wait for the certificate, and again for the Node")
	addTargetFlags(cmd, &opts.Target)
	return cmd
}

func newLeaveCommand() *cobra.Command {
	var target join.Target
	cmd := &cobra.Command{
		Use:   "leave [--root DIR] [--dry-run]",
		Short: "Undo join on this machine",
		Long: `Stop kubelet, the pods and the agent, and remove the files that join wrote, the node's
certificate and the agent's store. It needs no link, and leaves the Node for you to delete.`,
		Args:                  noArguments,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := completeTarget(cmd, &target); err != nil {
				return err
			}
			return join.Leave(cmd.Context(), target)
		},
	}
	addTargetFlags(cmd, &target)
	return cmd
}

func addTargetFlags(cmd *cobra.Command, target *join.Target) {
	cmd.Flags().StringVar(&target.Root, "root", "/", "the `folder` below which every file is; with another than /, nothing is started or stopped")
	cmd.Flags().BoolVar(&target.DryRun, "dry-run", false, "print what would change, and change nothing")
}

func completeTarget(cmd *cobra.Command, target *join.Target) error {
	// An unset shell variable must not turn a run on an image into one on this machine.
	if target.Root == "" {
		return errors.New("--root is empty; name a folder, or leave it out")
	}
	target.Out, target.Warnings = cmd.OutOrStdout(), cmd.ErrOrStderr()
	return nil
}

// joinToken returns the token of --token or --token-file, or "" if neither is given.
func joinToken(cmd *cobra.Command, token, file string) (string, error) {
	content := []byte(token)
	var err error
	switch {
	case file != "" && token != "":
		return "", errors.New("--token and --token-file are both given; use one")
	case file == "-":
		content, err = textfile.ReadAll(cmd.InOrStdin(), maxCredentialFile)
	case file != "":
		content, err = textfile.Read(file, maxCredentialFile)
	}
	if err != nil {
		return "", fmt.Errorf("--token-file %s: %w", file, err)
	}
	return strings.TrimSpace(string(textfile.Normalize(content))), nil
}

// readCAFile returns the PEM text of --ca-file, or nil if that is not given.
func readCAFile(path string) ([]byte, error) {
	if path == "" {
		return nil, nil
	}
	content, err := textfile.ReadRaw(path, maxCredentialFile)
	if err == nil {
		_, err = certs.ParseCertificates(content)
	}
	if err != nil {
		return nil, fmt.Errorf("--ca-file %s: %w", path, err)
	}
	return textfile.Normalize(content), nil
}
