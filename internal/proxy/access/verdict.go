package access

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// A review that is not positive can have an error beside it, as plain text. Some
// of those errors are the reason for a true "no", and others mean "cannot tell".

// undecidedError is the 503 for a review that the API server answered without a verdict.
type undecidedError struct{ *apierrors.StatusError }

func undecided(cause string) error {
	return undecidedError{apierrors.NewServiceUnavailable("the proxy cannot review access: " + cause)}
}

func isUndecided(err error) bool { return errors.As(err, new(undecidedError)) }

// harmlessEvaluationError matches the errors that leave a verdict whole: a binding to
// a role that does not exist, and a selector that the authorisers had to ignore.
var harmlessEvaluationError = regexp.MustCompile(
	`(RBAC: )?\[?(cluster)?role\.rbac\.authorization\.k8s\.io "(\\.|[^"\\])*" not found` +
		`|spec\.resourceAttributes\.\w+ (partially )?ignored due to parse error`)

// authoriserFailed reads the evaluationError of a SubjectAccessReview. Any error
// that is not known to be harmless counts, as it does for the API server's own 500.
func authoriserFailed(evaluationError string) bool {
	const separators = "[],; "
	return strings.Trim(harmlessEvaluationError.ReplaceAllString(evaluationError, ""), separators) != ""
}

// authenticatorFailed reads the error of a TokenReview. Every bad token has one,
// in words that a webhook may choose, so only known failures count.
func authenticatorFailed(reviewError string) bool {
	mentions := func(phrases ...string) bool {
		return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(reviewError, phrase) })
	}
	// The API server goes on to a webhook after it has rejected a token of its own.
	rejected := mentions("service account token ", "service account UID ", "does not match service account", "token audiences ", `serviceaccounts "`, "has been deleted")
	unreachable := mentions(`Post "`, `Get "`, "context deadline exceeded", "context canceled", "etcdserver: ", "rpc error: ")
	// These are client-go's words for a webhook's HTTP errors.
	badStatus := mentions("an error on the server ", "the server is currently unable ", "the server was unable ", "the server has received too many ",
		"the server has asked for the client ", "the server could not find ", "the server responded with ", "Internal error occurred")
	broken := mentions("not initialized", "authentication failed unexpectedly")
	return !rejected && (unreachable || badStatus || broken)
}
