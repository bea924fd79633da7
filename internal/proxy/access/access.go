// Package access asks the API server who a caller is and what it may do. The
// proxy decides neither itself.
package access

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	authenticationclient "k8s.io/client-go/kubernetes/typed/authentication/v1"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"edgeproxy.io/edgeproxy/internal/certs"
)

const (
	reviewTimeout = 10 * time.Second
	// concurrentReviews keeps a reconnecting fleet from flooding the API server.
	concurrentReviews = 32
)

// Caller is the node of a connection or, if there is a token, whoever on that
// node presented it.
type Caller struct{ Node, Token string }

// Transports reach the API server: Own with the proxy's credentials, and anonymous with none.
type Transports struct{ Own, anonymous http.RoundTripper }

// NewTransports returns the transports to a cluster.
func NewTransports(cluster *rest.Config) (Transports, error) {
	own, ownErr := rest.TransportFor(cluster)
	anonymous, err := rest.TransportFor(rest.AnonymousClientConfig(cluster))
	return Transports{own, anonymous}, cmp.Or(ownErr, err)
}

// As returns a transport that presents the caller's token, or else impersonates its node.
func (t Transports) As(caller Caller) http.RoundTripper {
	if caller.Token != "" {
		return transport.NewBearerAuthRoundTripper(caller.Token, t.anonymous)
	}
	node := transport.ImpersonationConfig{UserName: certs.NodeUserPrefix + caller.Node, Groups: []string{certs.NodeGroup}}
	return transport.NewImpersonatingRoundTripper(node, t.Own)
}

// Action is what a caller wants to do: Verb on a resource, or on Path.
type Action struct {
	Verb                         string
	Resource                     schema.GroupVersionResource
	Subresource, Namespace, Name string
	LabelSelector, FieldSelector string
	Path                         string
}

// Checker reviews callers and actions.
type Checker struct {
	tokens  authenticationclient.TokenReviewInterface
	reviews authorizationclient.SubjectAccessReviewInterface
	server  rest.Interface
	slots   chan struct{} // a semaphore of concurrentReviews
	recheck time.Duration
	log     *slog.Logger

	mu     sync.Mutex
	grants map[grantKey]*grant
}

// New returns a Checker. recheck is the shortest interval at which Run reviews
// a grant in use again.
func New(cluster *rest.Config, recheck time.Duration, log *slog.Logger) (*Checker, error) {
	authentication, authenticationErr := authenticationclient.NewForConfig(cluster)
	authorization, authorizationErr := authorizationclient.NewForConfig(cluster)
	if err := cmp.Or(authenticationErr, authorizationErr); err != nil {
		return nil, err
	}
	return &Checker{
		tokens: authentication.TokenReviews(), reviews: authorization.SubjectAccessReviews(), server: authorization.RESTClient(),
		slots: make(chan struct{}, concurrentReviews), recheck: recheck, log: log, grants: map[grantKey]*grant{},
	}, nil
}

// Denied reports whether err is the API server's verdict, and not a failure to get one.
func Denied(err error) bool { return apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) }

// Check asks the API server now. The error is a 401 or a 403 as the API server
// would word it, or a 503.
func (c *Checker) Check(ctx context.Context, caller Caller, action Action) error {
	select {
	case c.slots <- struct{}{}:
		defer func() { <-c.slots }()
	case <-ctx.Done():
		return unavailable(context.Cause(ctx))
	}
	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	if err := c.review(ctx, caller, action); !Denied(err) {
		return err
	}
	// An API server that is still starting denies nearly everything, and a node
	// erases what it is denied. So a denial counts only from a ready server.
	var code int
	err := c.server.Get().AbsPath("/readyz").Do(ctx).StatusCode(&code).Error()
	if err != nil && (code == 0 || code >= http.StatusInternalServerError) {
		return apierrors.NewServiceUnavailable("the API server is not ready to review access")
	}
	return c.review(ctx, caller, action)
}

// unavailable hides the code of a failed review. If the proxy may not review,
// that says nothing about the caller.
func unavailable(err error) error {
	return apierrors.NewServiceUnavailable("the proxy cannot review access: " + err.Error())
}

func (c *Checker) review(ctx context.Context, caller Caller, action Action) error {
	user, err := c.identify(ctx, caller)
	if err != nil {
		return err
	}
	spec := authorizationv1.SubjectAccessReviewSpec{
		User: user.Username, UID: user.UID, Groups: user.Groups, Extra: map[string]authorizationv1.ExtraValue{},
	}
	for key, values := range user.Extra {
		spec.Extra[key] = authorizationv1.ExtraValue(values)
	}
	if action.Path != "" {
		spec.NonResourceAttributes = &authorizationv1.NonResourceAttributes{Verb: action.Verb, Path: action.Path}
	} else {
		spec.ResourceAttributes = action.attributes()
	}
	review, err := c.reviews.Create(ctx, &authorizationv1.SubjectAccessReview{Spec: spec}, metav1.CreateOptions{})
	switch {
	case err != nil:
		return unavailable(err)
	case review.Status.Allowed:
		return nil
	default:
		return action.forbidden(user.Username, review.Status.Reason)
	}
}

func (c *Checker) identify(ctx context.Context, caller Caller) (authenticationv1.UserInfo, error) {
	if caller.Token == "" {
		return authenticationv1.UserInfo{
			Username: certs.NodeUserPrefix + caller.Node, Groups: []string{certs.NodeGroup, "system:authenticated"},
		}, nil
	}
	review, err := c.tokens.Create(ctx, &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: caller.Token}}, metav1.CreateOptions{})
	if err != nil {
		return authenticationv1.UserInfo{}, unavailable(err)
	}
	if !review.Status.Authenticated {
		return authenticationv1.UserInfo{}, apierrors.NewUnauthorized("Unauthorized")
	}
	return review.Status.User, nil
}

func (a Action) attributes() *authorizationv1.ResourceAttributes {
	attributes := &authorizationv1.ResourceAttributes{
		Verb: a.Verb, Group: a.Resource.Group, Version: a.Resource.Version, Resource: a.Resource.Resource,
		Subresource: a.Subresource, Namespace: a.Namespace, Name: a.Name,
	}
	// The node authoriser lets a node watch pods only with a selector on its name.
	if a.FieldSelector != "" {
		attributes.FieldSelector = &authorizationv1.FieldSelectorAttributes{RawSelector: a.FieldSelector}
	}
	if a.LabelSelector != "" {
		attributes.LabelSelector = &authorizationv1.LabelSelectorAttributes{RawSelector: a.LabelSelector}
	}
	return attributes
}

func (a Action) forbidden(user, reason string) error {
	what := fmt.Sprintf("path %q", a.Path)
	if a.Path == "" {
		scope := "at the cluster scope"
		if a.Namespace != "" {
			scope = fmt.Sprintf("in the namespace %q", a.Namespace)
		}
		resource := strings.TrimSuffix(a.Resource.Resource+"/"+a.Subresource, "/")
		what = fmt.Sprintf("resource %q in API group %q %s", resource, a.Resource.Group, scope)
	}
	return apierrors.NewForbidden(a.Resource.GroupResource(), a.Name,
		fmt.Errorf("%s %q cannot %s %s: %s", "User", user, a.Verb, what, cmp.Or(reason, "no rule allows it")))
}
