// Package controllers tests the controllers against a real API server, under a
// service account that holds configs/rbac and nothing else.
//
// The controllers act on the whole cluster, so the tests run one at a time.
package controllers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/internal/kube/podidentity"
	"edgeproxy.io/edgeproxy/test/rig"
)

var (
	cluster *rig.Cluster
	account *rig.Clients // the proxy's service account

	namesGiven atomic.Int64
)

func TestMain(m *testing.M) {
	if err := runWithCluster(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runWithCluster(m *testing.M) (err error) {
	ctx := context.Background()
	// The plugin is off by default, and asks more rights of whoever sets an owner.
	flags := []string{"--enable-admission-plugins=OwnerReferencesPermissionEnforcement"}
	if cluster, err = rig.StartCluster(ctx, rig.ClusterOptions{APIServerFlags: flags}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	if err := errors.Join(applyConfigs(ctx, "rbac"), applyConfigs(ctx, "crds")); err != nil {
		return err
	}
	token, err := cluster.ServiceAccountToken(ctx, "kube-system", "edgeproxy")
	if err != nil {
		return err
	}
	if account, err = cluster.WithToken(token); err != nil {
		return err
	}
	if m.Run() != 0 {
		return fmt.Errorf("end of the API server's log:\n%s", cluster.APIServer.Tail(5))
	}
	return nil
}

func applyConfigs(ctx context.Context, folder string) error {
	files, _ := filepath.Glob(filepath.Join("..", "..", "configs", folder, "*.yaml"))
	if len(files) == 0 {
		return fmt.Errorf("configs/%s has no manifests", folder)
	}
	for _, file := range files {
		manifests, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		if err := cluster.Apply(ctx, string(manifests)); err != nil {
			return err
		}
	}
	return nil
}

// namespace is one test's part of the cluster.
type namespace struct {
	t    *testing.T
	name string
}

// newNamespace returns a namespace that is emptied of work for the controllers
// when the test ends. No controller manager runs that could delete it.
func newNamespace(t *testing.T) namespace {
	t.Helper()
	n := namespace{t, fmt.Sprintf("ns%d", namesGiven.Add(1))}
	rig.Check(t, cluster.CreateNamespace(t.Context(), n.name))
	t.Cleanup(func() {
		for _, resource := range []schema.GroupVersionResource{
			core("secrets"), core("configmaps"), core("pods"),
			podidentity.Bindings(), podidentity.Identities(), podidentity.Exceptions(), podidentity.Assignments(),
		} {
			rig.Check(t, cluster.Dynamic.Resource(resource).Namespace(n.name).DeleteCollection(context.Background(), atOnce(), metav1.ListOptions{}))
		}
	})
	return n
}

func core(resource string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Version: "v1", Resource: resource}
}

func atOnce() metav1.DeleteOptions { return metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))} }

// manifest writes one object. metadata is the inside of a YAML flow map.
func (n namespace) manifest(apiVersion, kind, name, metadata, body string) string {
	if metadata != "" {
		metadata = ", " + metadata
	}
	return fmt.Sprintf("apiVersion: %s\nkind: %s\nmetadata: {namespace: %s, name: %s%s}\n%s\n", apiVersion, kind, n.name, name, metadata, body)
}

func (n namespace) apply(apiVersion, kind, name, metadata, body string) {
	n.t.Helper()
	rig.Check(n.t, cluster.Apply(n.t.Context(), n.manifest(apiVersion, kind, name, metadata, body)))
}

func (n namespace) delete(resource schema.GroupVersionResource, name string) {
	n.t.Helper()
	rig.Check(n.t, cluster.Dynamic.Resource(resource).Namespace(n.name).Delete(n.t.Context(), name, atOnce()))
}

func same(got, want []string) error {
	if got, want := slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want)); !slices.Equal(got, want) {
		return fmt.Errorf("got  [%s]\nwant [%s]", strings.Join(got, ", "), strings.Join(want, ", "))
	}
	return nil
}

func TestNodesMayUseIdentities(t *testing.T) {
	node := rig.Must(cluster.AsNode("edge-1"))(t)
	for attributes, want := range map[authorizationv1.ResourceAttributes]bool{
		{Verb: "request-serviceaccounts-token-audience", Resource: "api://AzureADTokenExchange"}: true,
		{Verb: "watch", Group: "aadpodidentity.k8s.io", Resource: "azureassignedidentities"}:     true,
		{Verb: "create", Group: "aadpodidentity.k8s.io", Resource: "azureassignedidentities"}:    false,
		{Verb: "list", Group: "aadpodidentity.k8s.io", Resource: "azureidentities"}:              false,
	} {
		rig.Eventually(t, func() error {
			review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &attributes}}
			review, err := node.Client.AuthorizationV1().SelfSubjectAccessReviews().Create(t.Context(), review, metav1.CreateOptions{})
			if err == nil && review.Status.Allowed != want {
				return fmt.Errorf("%s %s: allowed is not %t", attributes.Verb, attributes.Resource, want)
			}
			return err
		})
	}
}
