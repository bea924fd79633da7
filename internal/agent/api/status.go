package api

import (
	"encoding/json"
	"errors"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/pkg/transport"
)

// serveStatus answers `edgeproxy status`. The report names every pod of the node,
// so no token may read it.
func (q *request) serveStatus() error {
	if q.caller != q.Store.Node {
		return apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("only the node may read the agent's status"))
	}
	if q.r.Method != http.MethodGet {
		return apierrors.NewGenericServerResponse(http.StatusMethodNotAllowed, q.r.Method, schema.GroupResource{}, "", "", 0, false)
	}
	body, err := json.Marshal(q.Status())
	if err != nil {
		return apierrors.NewInternalError(err)
	}
	q.answeredBy("store")
	q.relay(transport.Response{Code: http.StatusOK, Header: http.Header{"Content-Type": {runtime.ContentTypeJSON}}, Body: body})
	return nil
}
