package rig

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// CreateNode creates a Node object.
func (c *Cluster) CreateNode(ctx context.Context, name string, labels map[string]string) error {
	_, err := c.Client.CoreV1().Nodes().Create(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}, metav1.CreateOptions{})
	return err
}

// LabelNode sets one label of a Node, or removes it if value is empty.
func (c *Cluster) LabelNode(ctx context.Context, name, key, value string) error {
	quoted := "null"
	if value != "" {
		quoted = fmt.Sprintf("%q", value)
	}
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:%s}}}`, key, quoted)
	_, err := c.Client.CoreV1().Nodes().Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

// CreateNamespace creates a namespace with what pods need and a controller
// manager would add: the default service account and kube-root-ca.crt.
func (c *Cluster) CreateNamespace(ctx context.Context, name string) error {
	if _, err := c.Client.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{}); err != nil {
		return err
	}
	return c.furnish(ctx, name)
}

func (c *Cluster) furnish(ctx context.Context, namespace string) error {
	if err := c.createServiceAccount(ctx, namespace, "default"); err != nil {
		return err
	}
	return existing(c.Client.CoreV1().ConfigMaps(namespace).Create(ctx, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "kube-root-ca.crt"},
		Data:       map[string]string{"ca.crt": string(c.CA.CertPEM)},
	}, metav1.CreateOptions{}))
}

// existing takes the result of a create, for which an object that is already
// there is as good as a new one.
func existing[T any](_ T, err error) error {
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

func (c *Cluster) createServiceAccount(ctx context.Context, namespace, name string) error {
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}}
	return existing(c.Client.CoreV1().ServiceAccounts(namespace).Create(ctx, account, metav1.CreateOptions{}))
}

// ServiceAccountToken returns a day's token of a service account, which it
// creates if need be.
func (c *Cluster) ServiceAccountToken(ctx context.Context, namespace, name string) (string, error) {
	if err := c.createServiceAccount(ctx, namespace, name); err != nil {
		return "", err
	}
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(24 * 60 * 60))}}
	request, err := c.Client.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, name, request, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	return request.Status.Token, nil
}

// BootstrapToken creates a bootstrap token, and the bindings by which kubeadm
// lets such tokens ask for node certificates and has those and their renewals
// approved.
func (c *Cluster) BootstrapToken(ctx context.Context) (string, error) {
	random := strings.ToLower(rand.Text())
	id, secret := random[:6], random[6:22]
	_, err := c.Client.CoreV1().Secrets("kube-system").Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "bootstrap-token-" + id},
		Type:       corev1.SecretTypeBootstrapToken,
		StringData: map[string]string{"token-id": id, "token-secret": secret, "usage-bootstrap-authentication": "true"},
	}, metav1.CreateOptions{})
	const approval = "system:certificates.k8s.io:certificatesigningrequests:"
	return id + "." + secret, errors.Join(err,
		c.Bind(ctx, "system:node-bootstrapper", Group("system:bootstrappers")),
		c.Bind(ctx, approval+"nodeclient", Group("system:bootstrappers")),
		c.Bind(ctx, approval+"selfnodeclient", Group("system:nodes")))
}

// Group is a subject for Bind and Grant.
func Group(name string) rbacv1.Subject { return rbacv1.Subject{Kind: rbacv1.GroupKind, Name: name} }

// User is a subject for Bind and Grant. A node is "system:node:NAME", and a
// service account "system:serviceaccount:NAMESPACE:NAME".
func User(name string) rbacv1.Subject { return rbacv1.Subject{Kind: rbacv1.UserKind, Name: name} }

func bindingName(clusterRole string, subject rbacv1.Subject) string {
	return "rig:" + clusterRole + ":" + subject.Name
}

// Bind gives a subject a ClusterRole in the whole cluster, and waits until the
// API server honours that.
func (c *Cluster) Bind(ctx context.Context, clusterRole string, subject rbacv1.Subject) error {
	role, err := c.Client.RbacV1().ClusterRoles().Get(ctx, clusterRole, metav1.GetOptions{})
	if err != nil {
		return err
	}
	err = existing(c.Client.RbacV1().ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: bindingName(clusterRole, subject)},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: clusterRole},
		Subjects:   []rbacv1.Subject{subject},
	}, metav1.CreateOptions{}))
	if err != nil {
		return err
	}
	for _, rule := range role.Rules {
		if len(rule.Resources) > 0 {
			if err := Poll(ctx, func() error { return c.allowed(ctx, subject, rule) }); err != nil {
				return err
			}
		}
	}
	return nil
}

// allowed tries the first thing that a rule permits.
func (c *Cluster) allowed(ctx context.Context, subject rbacv1.Subject, rule rbacv1.PolicyRule) error {
	resource, subresource, _ := strings.Cut(rule.Resources[0], "/")
	spec := authorizationv1.SubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
		Verb: rule.Verbs[0], Group: rule.APIGroups[0], Resource: resource, Subresource: subresource,
	}}
	if len(rule.ResourceNames) > 0 {
		spec.ResourceAttributes.Name = rule.ResourceNames[0]
	}
	switch subject.Kind {
	case rbacv1.GroupKind:
		spec.Groups = []string{subject.Name}
	case rbacv1.ServiceAccountKind:
		spec.User = "system:serviceaccount:" + subject.Namespace + ":" + subject.Name
	default:
		spec.User = subject.Name
	}
	review, err := c.Client.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{Spec: spec}, metav1.CreateOptions{})
	if err == nil && !review.Status.Allowed {
		return fmt.Errorf("%s may not yet %s %s", subject.Name, rule.Verbs[0], rule.Resources[0])
	}
	return err
}

// Unbind undoes Bind or Grant.
func (c *Cluster) Unbind(ctx context.Context, clusterRole string, subject rbacv1.Subject) error {
	return c.Client.RbacV1().ClusterRoleBindings().Delete(ctx, bindingName(clusterRole, subject), metav1.DeleteOptions{})
}

// Grant creates a ClusterRole and binds it.
func (c *Cluster) Grant(ctx context.Context, clusterRole string, subject rbacv1.Subject, rules ...rbacv1.PolicyRule) error {
	role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: clusterRole}, Rules: rules}
	if err := existing(c.Client.RbacV1().ClusterRoles().Create(ctx, role, metav1.CreateOptions{})); err != nil {
		return err
	}
	return c.Bind(ctx, clusterRole, subject)
}

// ReadRule permits get, list and watch on resources of an API group.
func ReadRule(group string, resources ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: resources, Verbs: []string{"get", "list", "watch"}}
}

// BindNodeProxier lets every node read what kube-proxy reads, EndpointSlices
// above all.
func (c *Cluster) BindNodeProxier(ctx context.Context) error {
	return c.Bind(ctx, "system:node-proxier", Group("system:nodes"))
}
