package transport

import (
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// reasonLagging is the Status reason of a replica that is behind the node.
const reasonLagging metav1.StatusReason = "ReplicaLagging"

// Lagging is the error for a Stream whose Position the replica cannot reach.
// The node keeps its copy and looks for another replica.
func Lagging(cause error) error {
	err := apierrors.NewServiceUnavailable("this replica is behind the node: " + cause.Error())
	err.ErrStatus.Reason = reasonLagging
	return err
}

func statusOf(err error) metav1.Status {
	var known apierrors.APIStatus
	if !errors.As(err, &known) {
		known = apierrors.NewServiceUnavailable(err.Error())
	}
	status := known.Status()
	status.TypeMeta = metav1.TypeMeta{Kind: "Status", APIVersion: "v1"}
	return status
}

func statusJSON(status metav1.Status) []byte {
	data, _ := json.Marshal(status) // a Status always encodes
	return data
}

// ErrorResponse answers a Request as the API server would: with the error's
// Kubernetes Status, or with 503 if it has none.
func ErrorResponse(err error) Response {
	status := statusOf(err)
	header := http.Header{"Content-Type": {"application/json"}}
	if status.Code == http.StatusTooManyRequests {
		seconds, _ := apierrors.SuggestsClientDelay(err)
		header.Set("Retry-After", strconv.Itoa(max(seconds, 1)))
	}
	return Response{Code: int(status.Code), Header: header, Body: statusJSON(status)}
}

func endRecord(stream uint64, err error) []byte {
	return record(recEnd, fields{}.uint(stream).bytes(statusJSON(statusOf(err))))
}

// Transient reports whether a subscription that failed with err is tried again.
func Transient(err error) bool {
	code := statusOf(err).Code
	return code == http.StatusTooManyRequests || code >= http.StatusInternalServerError
}

// outOfSubscriptions is in every release's refusal of one subscription too many.
const outOfSubscriptions = "has reached its limit of "

// OutOfSubscriptions reports whether a subscription failed because the node has as many as the proxy allows.
func OutOfSubscriptions(err error) bool {
	return apierrors.IsTooManyRequests(err) && strings.Contains(err.Error(), outOfSubscriptions)
}
