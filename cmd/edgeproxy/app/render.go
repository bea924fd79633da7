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
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	"edgeproxy.io/edgeproxy/internal/cli/manifest"
	"edgeproxy.io/edgeproxy/internal/cli/render"
	"edgeproxy.io/edgeproxy/internal/kube/resourcename"
	"edgeproxy.io/edgeproxy/internal/proxy/config"
	"edgeproxy.io/edgeproxy/pkg/filter"
)

type renderFlags struct {
	config, against, node, output string
	diff                          bool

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
controllers.nodeGroups, NodeGroups label their Nodes first.

With --against, print only what changes for the node when the config replaces
an older one.`,
		Example: `  edgeproxy render --config edgeproxy.yaml --node edge-1 -f manifests/
  edgeproxy render --config edgeproxy.yaml --node edge-1 --kubeconfig ~/.kube/config --diff
  edgeproxy render --config new.yaml --node edge-1 -f manifests/ --diff --against old.yaml`,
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
	flags.StringVar(&f.against, "against", "", "print only what differs from the old config in this `file`; implies --diff")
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
	if f.against == "" && cmd.Flags().Changed("against") {
		return errors.New("--against is empty; name the file of the old config")
	}
	cfg, err := loadChain(env, f.config)
	if err != nil {
		return err
	}
	configs := []chainConfig{cfg}
	if f.against != "" {
		old, err := loadChain(env, f.against)
		if err != nil {
			return fmt.Errorf("--against: %w", err)
		}
		configs = append(configs, old)
	}

	ctx := cmd.Context()
	say := func(line string) { cmd.PrintErrln(line) }
	in, err := f.read(cmd, configs, prefixed("warning:", say))
	if err != nil {
		return err
	}
	if f.against != "" {
		return f.compare(cmd, cfg, configs[1], in)
	}
	view, err := cfg.render(ctx, f.node, in, say)
	if err != nil {
		return err
	}
	err = f.write(cmd.OutOrStdout(), view)
	if !f.diff {
		view.NotePreviews(prefixed("note:", say))
	}
	return errors.Join(err, report(view, say))
}

// compare prints what differs between two configs. Of the warnings and notes, it
// leaves out those that the old config gives too.
func (f *renderFlags) compare(cmd *cobra.Command, cfg, old chainConfig, in render.Input) error {
	known := sets.New[string]()
	remember := func(line string) { known.Insert(line) }
	oldView, err := old.render(cmd.Context(), f.node, in.Clone(), remember)
	if err != nil {
		return err
	}
	oldView.Registered = true     // a wrong --node makes both views wrong, so that warning must stay
	_ = report(oldView, remember) // what the old config holds is no failure

	say := func(line string) {
		if !known.Has(line) {
			cmd.PrintErrln(line)
		}
	}
	view, err := cfg.render(cmd.Context(), f.node, in, say)
	if err != nil {
		return err
	}
	switch denied, wasDenied := slices.Contains(cfg.DeniedNodes, f.node), slices.Contains(old.DeniedNodes, f.node); {
	case denied && !wasDenied:
		say("warning: deniedNodes now has " + f.node + ", which is disconnected and gets nothing new")
	case wasDenied && !denied:
		say("note: deniedNodes no longer has " + f.node + ", which may connect again")
	}
	return errors.Join(view.WriteDiffAgainst(cmd.OutOrStdout(), oldView), report(view, say))
}

// chainConfig is a config with its filters chained.
type chainConfig struct {
	*config.Config
	chain *filter.Chain
}

func loadChain(env *environment, path string) (chainConfig, error) {
	cfg, err := env.loadConfig(path)
	if err != nil {
		return chainConfig{}, err
	}
	chain, err := filter.NewChain(cfg.Steps, nil)
	return chainConfig{cfg, chain}, err
}

// render may change the labels of the input's Nodes. say gets the lines for standard error.
func (c chainConfig) render(ctx context.Context, node string, in render.Input, say func(line string)) (*render.View, error) {
	warn := prefixed("warning:", say)
	render.NodeGroups{Enabled: c.Controllers.NodeGroups.Enabled, Note: prefixed("note:", say), Warn: warn}.Apply(in)
	render.WarnOfResourceNames(c.Steps, in.Objects, warn)
	return render.Run(ctx, c.chain, node, in)
}

func report(view *render.View, say func(line string)) error {
	return view.Report(prefixed("warning:", say), prefixed("note:", say))
}

func prefixed(prefix string, say func(line string)) func(message string) {
	return func(message string) { say(prefix + " " + message) }
}

// read returns one input for all the configs, so that only they make their views differ.
func (f *renderFlags) read(cmd *cobra.Command, configs []chainConfig, warn func(string)) (render.Input, error) {
	if f.kubeconfig != "" {
		return f.fetch(cmd.Context(), configs, warn)
	}
	stdin := cmd.InOrStdin()
	if slices.Contains(f.files, "-") {
		stdin = interruptible(cmd.Context(), stdin)
	}
	objects, err := manifest.Read(f.files, manifest.Options{Stdin: stdin, Recursive: f.recursive, Warn: warn})
	return render.Input{Objects: objects}, err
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

func (f *renderFlags) fetch(ctx context.Context, configs []chainConfig, warn func(string)) (render.Input, error) {
	var chains []*filter.Chain
	var steps []filter.Step
	for _, c := range configs {
		chains, steps = append(chains, c.chain), append(steps, c.Steps...)
	}
	var resources []schema.GroupResource
	if len(f.resources) == 0 {
		resources = render.DefaultResources(steps)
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
	return render.Fetch(ctx, cluster, chains, f.node, resources, warn)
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
