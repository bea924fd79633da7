// Package token is `edgeproxy token`: it makes a bootstrap token, and works out the
// command that joins a machine with it.
package token

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"strings"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	authorizationv1client "k8s.io/client-go/kubernetes/typed/authorization/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	rbacv1client "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"k8s.io/client-go/rest"

	"edgeproxy.io/edgeproxy/internal/certs"
	"edgeproxy.io/edgeproxy/internal/kube/joined"
)

// Options are the command's flags.
type Options struct {
	Cluster *rest.Config
	// Servers and CA, which is PEM text, are found in the chart's release unless they are given.
	Servers []string
	CA      []byte
	// Namespace narrows the search for the release.
	Namespace string
	Group     string
	TTL       time.Duration
	// NoBindings leaves the cluster's rights as they are.
	NoBindings bool
	// Notes gets everything but the command.
	Notes io.Writer
}

// Create makes a token, and returns the command that joins a machine with it.
func Create(ctx context.Context, o Options) (string, error) {
	core, err := corev1client.NewForConfig(o.Cluster)
	if err != nil {
		return "", err
	}
	servers, pins, err := locate(ctx, core, o)
	if err != nil {
		return "", err
	}
	if err := grant(ctx, o); err != nil {
		return "", err
	}
	// 32 characters of the 36 that are allowed leave the secret 80 bits.
	random, expires := strings.ToLower(rand.Text()), time.Now().Add(o.TTL).UTC().Format(time.RFC3339)
	id, secret := random[:6], random[6:22]
	stored, err := core.Secrets(metav1.NamespaceSystem).Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "bootstrap-token-" + id},
		Type:       corev1.SecretTypeBootstrapToken,
		StringData: map[string]string{
			"token-id": id, "token-secret": secret, "expiration": expires, "description": "Made by edgeproxy token.",
			"usage-bootstrap-authentication": "true", "auth-extra-groups": joined.TokenGroup,
		},
	}, metav1.CreateOptions{})
	if err != nil {
		return "", fmt.Errorf("make the token: %w", err)
	}
	_, _ = fmt.Fprintf(o.Notes, "The token lasts until %s. To end it sooner: kubectl -n kube-system delete secret %s\nRun this as root on each machine:\n", expires, stored.Name)

	server := strings.Join(servers, ",")
	if strings.Contains(server, "[") {
		server = "'" + server + "'" // A shell would take an IPv6 address for a pattern.
	}
	command := fmt.Sprintf("edgeproxy join --server %s --token %s.%s --ca-cert-hash %s", server, id, secret, strings.Join(pins, ","))
	if o.Group != "" {
		command += " --group " + o.Group
	}
	return command, nil
}

// right is something that enrolment needs, and the stock ClusterRole that grants it.
type right struct{ binding, group, subresource, role, purpose string }

// grant binds the rights that the cluster lacks, as `kubeadm init` does.
func grant(ctx context.Context, o Options) error {
	reviews, err := authorizationv1client.NewForConfig(o.Cluster)
	if err != nil {
		return err
	}
	rbac, err := rbacv1client.NewForConfig(o.Cluster)
	if err != nil {
		return err
	}
	const approval = "system:certificates.k8s.io:certificatesigningrequests:"
	for _, r := range []right{
		{"edgeproxy-token-enrolment", joined.TokenGroup, "", "system:node-bootstrapper", "lets these tokens ask for a node's certificate"},
		{"edgeproxy-token-approval", joined.TokenGroup, "nodeclient", approval + "nodeclient", "approves these tokens' requests"},
		{"edgeproxy-token-renewal", certs.NodeGroup, "selfnodeclient", approval + "selfnodeclient", "approves each node's renewal of its own certificate"},
	} {
		groups := []string{r.group}
		if r.group == joined.TokenGroup {
			groups = append(groups, "system:bootstrappers")
		}
		review, err := reviews.SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			Groups: groups,
			ResourceAttributes: &authorizationv1.ResourceAttributes{
				Verb: "create", Group: certificatesv1.GroupName, Resource: "certificatesigningrequests", Subresource: r.subresource,
			},
		}}, metav1.CreateOptions{})
		if err == nil && !review.Status.Allowed {
			err = r.bind(ctx, rbac, o)
		}
		// Whoever may make tokens and no more still gets one.
		if apierrors.IsForbidden(err) || apierrors.IsAlreadyExists(err) {
			_, _ = fmt.Fprintf(o.Notes, "warning: cannot make sure of the binding that %s: %v\n", r.purpose, err)
		} else if err != nil {
			return fmt.Errorf("make sure of the binding that %s: %w", r.purpose, err)
		}
	}
	return nil
}

func (r right) bind(ctx context.Context, rbac rbacv1client.RbacV1Interface, o Options) error {
	if o.NoBindings {
		_, _ = fmt.Fprintf(o.Notes, "warning: no binding %s\n", r.purpose)
		return nil
	}
	_, err := rbac.ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: r.binding},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: r.role},
		Subjects:   []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: r.group}},
	}, metav1.CreateOptions{})
	if err == nil {
		_, _ = fmt.Fprintf(o.Notes, "Made the ClusterRoleBinding %s, which %s.\n", r.binding, r.purpose)
	}
	return err
}
