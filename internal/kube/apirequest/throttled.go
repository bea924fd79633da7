package apirequest

import (
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// throttledCause tells the API server's 429 from one for a limit of the proxy or the agent.
const throttledCause metav1.CauseType = "APIServerThrottled"

// Throttled returns the error that passes on a 429 of the API server, with its delay.
func Throttled(message string, seconds int) error {
	err := apierrors.NewTooManyRequests(message, max(seconds, 1))
	err.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: throttledCause}}
	return err
}

// IsThrottled reports whether Throttled made an error, at either end of the link.
func IsThrottled(err error) bool { return apierrors.HasStatusCause(err, throttledCause) }
