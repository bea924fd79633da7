package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"edgeproxy.io/edgeproxy/internal/kube/edgelabel"
	"edgeproxy.io/edgeproxy/test/rig"
)

const (
	namespace = "default"
	// writers keeps the API server busy without making it shed load.
	writers = 16
	// patience bounds each wait. It is long so that a slow product gives a bad
	// figure, and not an error.
	patience = 10 * time.Minute
)

// site is a cluster with its nodes.
type site struct {
	*bench
	cluster *rig.Cluster
	client  kubernetes.Interface // an administrator who speaks protobuf
	nodes   []node
	layout
	revision atomic.Int64 // the last that touch wrote
	// fail ends the site's context, for faults that come up in the background.
	fail context.CancelCauseFunc
}

// layout says how a site's nodes are grouped.
type layout struct {
	size, perGroup int
	// hostGroups is the number of groups, from the first, that have endpoints.
	hostGroups int
}

func evenLayout(size, perGroup int) layout {
	return layout{size, perGroup, (size + perGroup - 1) / perGroup}
}

type node struct {
	name, group string
	tls         *tls.Config
	uid         types.UID
	tokens      map[caller]string
}

func nodeName(i int) string { return fmt.Sprintf("edge-%05d", i) }

// onSite runs some stages on a new cluster.
func (b *bench) onSite(ctx context.Context, l layout, stages ...func(*site, context.Context) error) (err error) {
	b.logf("N=%d: starting a cluster", l.size)
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	cluster, err := rig.StartCluster(ctx, rig.ClusterOptions{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	s := &site{bench: b, cluster: cluster, nodes: make([]node, l.size), layout: l, fail: fail}
	if s.client, err = protobufClient(cluster.Config); err != nil {
		return err
	}
	version, err := cluster.Client.Discovery().ServerVersion()
	if err != nil {
		return err
	}
	b.kubernetes = version.GitVersion
	if err := s.createNodes(ctx); err != nil {
		return err
	}
	for _, stage := range stages {
		if err := stage(s, ctx); err != nil {
			if cause := context.Cause(ctx); cause != nil {
				return cause
			}
			return err
		}
	}
	return context.Cause(ctx)
}

// bindNodeProxier lets the nodes themselves watch slices.
func (s *site) bindNodeProxier(ctx context.Context) error { return s.cluster.BindNodeProxier(ctx) }

func protobufClient(config *rest.Config) (kubernetes.Interface, error) {
	config = rest.CopyConfig(config)
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeProtobuf, runtime.ContentTypeProtobuf
	config.DisableCompression = true // it costs more than it saves on loopback
	return kubernetes.NewForConfig(config)
}

func (s *site) logf(format string, args ...any) {
	s.bench.logf("N=%d: %s", len(s.nodes), fmt.Sprintf(format, args...))
}

func (s *site) measuresDirect() bool { return len(s.nodes) <= s.directLimit }

func (s *site) createNodes(ctx context.Context) error {
	roots := s.cluster.CA.Pool()
	return s.each(ctx, "creating nodes", len(s.nodes), writers, func(ctx context.Context, i int) error {
		name, group := nodeName(i), fmt.Sprintf("site-%03d", i/s.perGroup)
		cert, err := s.cluster.CA.Issue(rig.NodeSpec(name))
		if err != nil {
			return err
		}
		s.nodes[i] = node{name: name, group: group, tls: &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{cert.TLS}, MinVersion: tls.VersionTLS13}}
		labels := map[string]string{rig.GroupLabel: group, corev1.LabelHostname: name, corev1.LabelOSStable: "linux", corev1.LabelArchStable: "arm64"}
		labels[edgelabel.Key] = edgelabel.Value // as a node that registered through the proxy has
		created, err := s.client.CoreV1().Nodes().Create(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}, metav1.CreateOptions{})
		if err == nil {
			s.nodes[i].uid = created.UID
		}
		return err
	})
}

// each calls do for 0 to n-1, some at a time, and shows how far it has got.
func (s *site) each(ctx context.Context, what string, n, workers int, do func(context.Context, int) error) error {
	s.logf("%s (%d)", what, n)
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(workers)
	var done atomic.Int64
	for i, shown := 0, time.Now(); i < n && groupCtx.Err() == nil; i++ {
		group.Go(func() error {
			defer done.Add(1)
			return do(groupCtx, i)
		})
		if time.Since(shown) > 15*time.Second {
			s.logf("%s: %d of %d", what, done.Load(), n)
			shown = time.Now()
		}
	}
	if err := group.Wait(); err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return context.Cause(ctx)
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}

func await(ctx context.Context, signal <-chan struct{}) error {
	select {
	case <-signal:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(patience):
		return fmt.Errorf("nothing came within %s", patience)
	}
}
