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
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	authenticationclient "k8s.io/client-go/kubernetes/typed/authentication/v1"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
	"k8s.io/client-go/rest"

	"edgeproxy.io/edgeproxy/internal/certs"
	"edgeproxy.io/edgeproxy/internal/kube/apirequest"
	"edgeproxy.io/edgeproxy/pkg/cache"
)

const (
	reviewTimeout = 10 * time.Second
	// concurrentReviews keeps a reconnecting fleet from flooding the API server.
	// One node has reviewsPerNode of them for itself, and as many for its pods.
	concurrentReviews = 32
	reviewsPerNode    = 4
)

// Caller is the node of a connection or, if there is a token, whoever on that
// node presented it.
type Caller struct{ Node, Token string }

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
	// Cache, if it is set before Run, saves reviews while something else has it follow pods.
	Cache *cache.Cache

	authentication, authorization rest.Interface

	slots   *slots // for all reviews but rechecks
	recheck time.Duration
	log     *slog.Logger

	mu                sync.Mutex // guards the rest. It is taken under the cache's lock
	grantees          map[Caller]*grantee
	grants, podGrants int // how many there are, and how many of those follow pods
	schedule          schedule
	rechecks, retries *queue
	proof             proof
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
		authentication: authentication.RESTClient(), authorization: authorization.RESTClient(),
		slots: newSlots(concurrentReviews, reviewsPerNode), recheck: recheck, log: log, grantees: map[Caller]*grantee{},
		rechecks: newQueue(recheckWorkers, rechecksPerNode), retries: newQueue(retryWorkers, retriesPerNode),
	}, nil
}

// Denied reports whether err is the API server's verdict, and not a failure to get one.
func Denied(err error) bool { return apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) }

// Check asks the API server now. The error is a 401 or a 403 as the API server
// would word it, its 429, or a 503.
func (c *Checker) Check(ctx context.Context, caller Caller, action Action) error {
	_, err := c.checkInSlot(ctx, caller, action)
	return err
}

// checkInSlot is Check, with the reason for which the action is allowed.
func (c *Checker) checkInSlot(ctx context.Context, caller Caller, action Action) (reason string, _ error) {
	err := c.inSlot(ctx, caller, func(ctx context.Context) (err error) {
		reason, err = c.review(ctx, caller, action)
		if Denied(err) {
			reason, err = c.confirmDenial(ctx, caller, action)
		}
		return err
	})
	return reason, err
}

// Identify asks the API server whose a caller's token is. Its errors are those of Check.
func (c *Checker) Identify(ctx context.Context, caller Caller) (user authenticationv1.UserInfo, _ error) {
	err := c.inSlot(ctx, caller, func(ctx context.Context) (err error) {
		user, err = c.identify(ctx, caller)
		return err
	})
	return user, err
}

// CheckUser is Check for someone who has been authenticated. caller only says whose share of the reviews it takes.
func (c *Checker) CheckUser(ctx context.Context, caller Caller, user authenticationv1.UserInfo, action Action) error {
	return c.inSlot(ctx, caller, func(ctx context.Context) error {
		_, err := c.reviewUser(ctx, user, action)
		return err
	})
}

// inSlot runs one review in a slot of the caller's, and gives it reviewTimeout.
func (c *Checker) inSlot(ctx context.Context, caller Caller, review func(context.Context) error) error {
	release, err := c.slots.acquire(ctx, caller)
	if err != nil {
		return unavailable(err)
	}
	defer release()
	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	return review(ctx)
}

// AuthenticatorFailure explains a 401 to a token, which the API server also gives
// when it cannot check one. It returns a 503 in that case, and else nil.
func (c *Checker) AuthenticatorFailure(ctx context.Context, caller Caller) error {
	return c.inSlot(ctx, caller, func(ctx context.Context) error {
		if _, err := c.identify(ctx, caller); isUndecided(err) || ctx.Err() != nil {
			return err
		}
		return nil
	})
}

// confirmDenial reviews again. An API server that is still starting denies nearly
// everything, and a node erases what it is denied. So a denial counts only from a ready server.
func (c *Checker) confirmDenial(ctx context.Context, caller Caller, action Action) (reason string, _ error) {
	var code int
	err := c.authorization.Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).StatusCode(&code).Error()
	switch {
	case apierrors.IsTooManyRequests(err):
		return "", unavailable(err)
	case err != nil && (code == 0 || code >= http.StatusInternalServerError):
		return "", apierrors.NewServiceUnavailable("the API server is not ready to review access")
	}
	return c.review(ctx, caller, action)
}

// unavailable hides the code of a failed review, unless it asks the caller to slow
// down. If the proxy may not review, that says nothing about the caller.
func unavailable(err error) error {
	if apierrors.IsTooManyRequests(err) {
		seconds, _ := apierrors.SuggestsClientDelay(err)
		return apirequest.Throttled("the API server has too many requests to review access", seconds)
	}
	return apierrors.NewServiceUnavailable("the proxy cannot review access: " + err.Error())
}

// submit fills in a review's status. It tries once, as waiting out a 429 would
// hide it from the caller and keep a slot.
func submit(ctx context.Context, client rest.Interface, resource string, review runtime.Object) error {
	err := client.Post().UseProtobufAsDefault().Resource(resource).MaxRetries(0).Body(review).Do(ctx).Into(review)
	if err != nil {
		return unavailable(err)
	}
	return nil
}

func (c *Checker) review(ctx context.Context, caller Caller, action Action) (reason string, _ error) {
	user, err := c.identify(ctx, caller)
	if err != nil {
		return "", err
	}
	return c.reviewUser(ctx, user, action)
}

func (c *Checker) reviewUser(ctx context.Context, user authenticationv1.UserInfo, action Action) (reason string, _ error) {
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
	review := &authorizationv1.SubjectAccessReview{Spec: spec}
	switch err := submit(ctx, c.authorization, "subjectaccessreviews", review); {
	case err != nil:
		return "", err
	case review.Status.Allowed:
		return review.Status.Reason, nil
	case authoriserFailed(review.Status.EvaluationError):
		return "", undecided("an authoriser of the API server fails: " + review.Status.EvaluationError)
	default:
		return "", action.forbidden(user.Username, review.Status.Reason)
	}
}

func (c *Checker) identify(ctx context.Context, caller Caller) (authenticationv1.UserInfo, error) {
	if caller.Token == "" {
		return authenticationv1.UserInfo{
			Username: certs.NodeUserPrefix + caller.Node, Groups: []string{certs.NodeGroup, "system:authenticated"},
		}, nil
	}
	review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: caller.Token}}
	switch err := submit(ctx, c.authentication, "tokenreviews", review); {
	case err != nil:
		return authenticationv1.UserInfo{}, err
	case review.Status.Authenticated:
		return review.Status.User, nil
	case authenticatorFailed(review.Status.Error):
		// The cause names the cluster's own servers, so it is not for an unknown caller.
		c.log.Debug("an authenticator fails", "node", caller.Node, "error", review.Status.Error)
		return authenticationv1.UserInfo{}, undecided("an authenticator of the API server fails; its log says why")
	default:
		return authenticationv1.UserInfo{}, apierrors.NewUnauthorized("Unauthorized")
	}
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
