// Package deploy tests the Helm chart with Helm itself against a real API
// server, and the Dockerfile as far as that goes without an engine.
package deploy

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"

	"edgeproxy.io/edgeproxy/test/rig"
)

const (
	chart      = "../../configs/helm/edgeproxy"
	everything = "testdata/everything.yaml"

	name      = "edgeproxy" // of the release, and so of most of its objects
	namespace = "edge-system"
	account   = "system:serviceaccount:" + namespace + ":" + name
)

var helm = rig.Helm

func render(t *testing.T, from string, args ...string) objects {
	t.Helper()
	return parse(t, rig.Must(helm(t, append([]string{"template", name, from, "--kube-version", "1.31.0"}, args...)...))(t))
}

type objects []unstructured.Unstructured

func parse(t *testing.T, manifests string) (all objects) {
	t.Helper()
	for decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(manifests)); ; {
		var object map[string]any
		err := decoder.Decode(&object)
		if errors.Is(err, io.EOF) {
			return all
		}
		if rig.Check(t, err); object != nil {
			all = append(all, unstructured.Unstructured{Object: object})
		}
	}
}

func ofKind[T any](t *testing.T, all objects, kind string) (found []T) {
	t.Helper()
	for _, object := range all {
		if object.GetKind() == kind {
			var typed T
			rig.Check(t, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &typed))
			found = append(found, typed)
		}
	}
	return found
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	return string(rig.Must(os.ReadFile(filepath.Join(path...)))(t))
}

// site is a cluster with a namespace for the release, at the restricted Pod Security level.
type site struct{ *rig.Cluster }

func newSite(t *testing.T, options rig.ClusterOptions) site {
	t.Helper()
	s := site{rig.NewCluster(t, options)}
	rig.Check(t, s.Apply(t.Context(), `
apiVersion: v1
kind: Namespace
metadata:
  name: `+namespace+`
  labels: {pod-security.kubernetes.io/enforce: restricted}`))
	return s
}

// install installs or upgrades the release, and returns Helm's notes.
func (s site) install(t *testing.T, args ...string) string {
	t.Helper()
	return rig.Must(helm(t, append([]string{"upgrade", "--install", "--reset-values", name, chart, "-n", namespace, "--kubeconfig", s.Kubeconfig}, args...)...))(t)
}

func (s site) deployment(t *testing.T) *appsv1.Deployment {
	t.Helper()
	return rig.Must(s.Client.AppsV1().Deployments(namespace).Get(t.Context(), name, metav1.GetOptions{}))(t)
}

func (s site) secret(t *testing.T, name string) map[string][]byte {
	t.Helper()
	return rig.Must(s.Client.CoreV1().Secrets(namespace).Get(t.Context(), name, metav1.GetOptions{}))(t).Data
}

// right is something that a user or a group may do in the release's namespace.
type right struct{ who, verb, group, resource, name string }

// await waits until the API server gives each right the wanted answer.
func (s site) await(t *testing.T, want bool, rights ...right) {
	t.Helper()
	for _, r := range rights {
		resource, subresource := r.resource, ""
		if !strings.Contains(resource, "://") {
			resource, subresource, _ = strings.Cut(resource, "/")
		}
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User: r.who, Groups: []string{r.who},
			ResourceAttributes: &authorizationv1.ResourceAttributes{
				Namespace: namespace, Verb: r.verb, Group: r.group, Resource: resource, Subresource: subresource, Name: r.name,
			},
		}}
		rig.Eventually(t, func() error {
			answer, err := s.Client.AuthorizationV1().SubjectAccessReviews().Create(t.Context(), review, metav1.CreateOptions{})
			if err == nil && answer.Status.Allowed != want {
				return fmt.Errorf("%+v: allowed is %t", r, !want)
			}
			return err
		})
	}
}
