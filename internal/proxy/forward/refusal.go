package forward

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/pkg/transport"
)

// filterRefusal keeps the API server from quoting what the filters hide. Its
// reasons for refusing a write can hold any stored value and, for a patch that
// does not decode, the whole object. The code, reason and fields stay.
func (x *exchange) filterRefusal(ctx context.Context, response transport.Response) transport.Response {
	quoting := []int{http.StatusBadRequest, http.StatusUnprocessableEntity, http.StatusInternalServerError}
	var status metav1.Status
	if !x.wholeObject() || !slices.Contains(quoting, response.Code) || json.Unmarshal(response.Body, &status) != nil {
		return response
	}
	var causes []metav1.StatusCause
	if status.Details != nil {
		causes = status.Details.Causes
	}
	if !x.conceals(ctx, slices.ContainsFunc(causes, func(c metav1.StatusCause) bool { return c.Field == "patch" })) {
		return response
	}

	const why = "edgeproxy leaves out the API server's words, which can quote what a filter hides"
	status.Code, status.Message = int32(response.Code), fmt.Sprintf("the write to %s %q was refused; %s", x.info.GR(), x.info.Name, why)
	for i, cause := range causes {
		causes[i].Message = string(cause.Type) + "; " + why
	}
	return transport.ErrorResponse(&apierrors.StatusError{ErrStatus: status})
}

// conceals reports whether the node may lack part of the stored object. Nearly
// every object has something stripped, so that counts only if all is quoted.
func (x *exchange) conceals(ctx context.Context, quotesAll bool) bool {
	if !quotesAll && !x.chain.Shields(x.info.GR()) {
		return false
	}
	stored, err := x.stored(ctx, "")
	if stored == nil {
		return err != nil
	}
	outcome := x.filter(stored, true)
	return outcome.Object == nil || alters(outcome) || quotesAll && strips(outcome)
}
