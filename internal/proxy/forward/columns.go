package forward

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/tidwall/gjson"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/internal/proxy/cluster"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// columns returns the printer columns of GROUP/VERSION/PLURAL as a JSON list.
// They are all of the definition that a node gets; any table would show them.
func (f *Forwarder) columns(ctx context.Context, resource string) (transport.Response, error) {
	parts := strings.Split(resource, "/")
	if len(parts) != 3 {
		return transport.Response{}, apierrors.NewBadRequest("columns are asked for as GROUP/VERSION/PLURAL")
	}
	name := parts[2] + "." + parts[0]
	definition, err := f.read(ctx, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/"+url.PathEscape(name))
	switch {
	case err != nil:
		return transport.Response{}, err
	case definition.Code == http.StatusTooManyRequests:
		return transport.Response{}, cluster.Throttled(definition.Header)
	case definition.Code >= http.StatusInternalServerError:
		// A 404 would replace the columns that the node has.
		return transport.Response{}, apierrors.NewServiceUnavailable(fmt.Sprintf("the proxy cannot read the definition of %q: it got the code %d", name, definition.Code))
	}
	for _, version := range gjson.GetBytes(definition.Body, "spec.versions").Array() {
		if version.Get("name").String() == parts[1] {
			columns := "[]"
			if found := version.Get("additionalPrinterColumns"); found.IsArray() {
				columns = found.Raw
			}
			return transport.Response{Code: http.StatusOK, Header: http.Header{"Content-Type": {runtime.ContentTypeJSON}}, Body: []byte(columns)}, nil
		}
	}
	return transport.Response{}, apierrors.NewNotFound(schema.GroupResource{Group: "apiextensions.k8s.io", Resource: "customresourcedefinitions"}, name)
}
