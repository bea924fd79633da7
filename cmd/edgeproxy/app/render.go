package app

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	"edgeproxy.io/edgeproxy/internal/cli/manifest"
	"edgeproxy.io/edgeproxy/internal/cli/render"
	"edgeproxy.io/edgeproxy/internal/kube/resourcename"
	"edgeproxy.io/edgeproxy/pkg/filter"
)

type renderFlags struct {
	config, node, output string
	diff                 bool

	files     []string
	recursive bool

	kubeconfig, context string
	resources           []string
}

func newRenderCommand(env *environment) *cobra.Command {
	var f renderFlags
	cmd := &cobra.Command{
		Use:   "render --config FILE --node NAME (-f FILE|DIR|- ... | --kubeconfig FILE)",
		Short: "Show objects as a node would see them",
		Long: `Run a config's filters over manifests, or over a live cluster, and print the
objects as one node would get them. The manifests also supply the Nodes,
Services and other objects that filters read. If the config enables
controllers.nodeGroups, NodeGroups label their Nodes first.`,
		Example: `  edgeproxy render --config edgeproxy.yaml --node edge-1 -f manifests/
  edgeproxy render --config edgeproxy.yaml --node edge-1 --kubeconfig ~/.kube/config --diff`,
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd, env) },
	}
	addConfigFlag(cmd, &f.config)
	flags := cmd.Flags()
	flags.StringVar(&f.node, "node", "", "the `name` of the node (required)")
	flags.StringArrayVarP(&f.files, "filename", "f", nil, "the `path` of a file or folder of manifests, or - for standard input; may be repeated")
	flags.BoolVarP(&f.recursive, "recursive", "R", false, "also read the folders within a folder")
	flags.StringVar(&f.kubeconfig, "kubeconfig", "", "read the cluster in this `file`, in place of -f")
	flags.StringVar(&f.context, "context", "", "the `name` of a context in the kubeconfig")
	flags.StringSliceVar(&f.resources, "resource", nil, "with --kubeconfig, render only this `plural[.group]`; may be repeated")
	flags.StringVarP(&f.output, "output", "o", "yaml", "the `format` of the List: yaml or json")
	flags.BoolVar(&f.diff, "diff", false, "print which filter changed or hid what, in place of the List")
	return cmd
}

func (f *renderFlags) check() error {
	switch {
	case f.node == "":
		return errors.New("no node; name one with --node NAME")
	case len(validation.IsDNS1123Subdomain(f.node)) > 0:
		return fmt.Errorf("--node is %q, which is not a node name (lower-case letters, digits, - and .)", f.node)
	case f.output != "yaml" && f.output != "json":
		return fmt.Errorf("-o is %q; use yaml or json", f.output)
	case len(f.files) == 0 && f.kubeconfig == "":
		return errors.New("no objects; name manifests with -f FILE|DIR|-, or a cluster with --kubeconfig FILE")
	case len(f.files) > 0 && f.kubeconfig != "":
		return errors.New("-f and --kubeconfig are both given; use one")
	case f.kubeconfig == "" && (f.context != "" || len(f.resources) > 0):
		return errors.New("--context and --resource need --kubeconfig")
	}
	return nil
}

func (f *renderFlags) run(cmd *cobra.Command, env *environment) error {
	if err := f.check(); err != nil {
		return err
	}
	cfg, err := env.loadConfig(f.config)
	if err != nil {
		return err
	}
	chain, err := filter.NewChain(cfg.Steps, nil)
	if err != nil {
		return err
	}

	ctx := cmd.Context()
	warn := func(message string) { cmd.PrintErrln("warning:", message) }
	var in render.Input
	if f.kubeconfig != "" {
		in, err = f.fetch(ctx, chain, render.DefaultResources(cfg.Steps), warn)
	} else {
		stdin := cmd.InOrStdin()
		if slices.Contains(f.files, "-") {
			stdin = interruptible(ctx, stdin)
		}
		in.Objects, err = manifest.Read(f.files, manifest.Options{Stdin: stdin, Recursive: f.recursive, Warn: warn})
	}
	if err != nil {
		return err
	}

	note := func(message string) { cmd.PrintErrln("note:", message) }
	render.NodeGroups{Enabled: cfg.Controllers.NodeGroups.Enabled, Note: note, Warn: warn}.Apply(in)
	view, err := render.Run(ctx, chain, f.node, in)
	if err != nil {
		return err
	}
	render.WarnOfSingulars(cfg.Steps, in.Objects, warn)
	return errors.Join(f.write(cmd.OutOrStdout(), view), view.Report(warn))
}

func (f *renderFlags) write(w io.Writer, view *render.View) error {
	switch {
	case f.diff:
		return view.WriteDiff(w)
	case f.output == "json":
		return writeJSON(w, view.List())
	}
	data, err := yaml.Marshal(view.List())
	if err == nil {
		_, err = w.Write(data)
	}
	return err
}

func (f *renderFlags) fetch(ctx context.Context, chain *filter.Chain, resources []schema.GroupResource, warn func(string)) (render.Input, error) {
	if len(f.resources) > 0 {
		resources = nil
	}
	for _, name := range f.resources {
		resource, err := resourcename.Parse(name)
		if err != nil {
			return render.Input{}, fmt.Errorf("--resource: %w", err)
		}
		resources = append(resources, resource)
	}
	// Not the deferred loader, which would take an empty file to mean the pod's own cluster.
	rules := &clientcmd.ClientConfigLoadingRules{ExplicitPath: f.kubeconfig}
	kubeconfig, err := rules.Load()
	if err != nil {
		return render.Input{}, fmt.Errorf("--kubeconfig: %w", err)
	}
	cluster, err := clientcmd.NewNonInteractiveClientConfig(*kubeconfig, f.context, &clientcmd.ConfigOverrides{}, rules).ClientConfig()
	if err != nil {
		return render.Input{}, fmt.Errorf("--kubeconfig %s: %w", f.kubeconfig, err)
	}
	// Requests go one at a time, so they need no rate limit.
	cluster.QPS, cluster.Timeout, cluster.WarningHandler = -1, time.Minute, rest.NoWarnings{}
	return render.Fetch(ctx, cluster, chain, f.node, resources, warn)
}

// interruptible lets Ctrl-C end a command that waits for standard input. It starts
// to read at once. Such a read cannot be cancelled, so it is left to end with the process.
func interruptible(ctx context.Context, source io.Reader) io.Reader {
	reader, writer := io.Pipe()
	context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) })
	go func() {
		_, err := io.Copy(writer, source)
		writer.CloseWithError(err)
	}()
	return reader
}
