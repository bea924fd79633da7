package forward

import (
	"context"
	"fmt"
	"net/http"

	"github.com/tidwall/gjson"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"edgeproxy.io/edgeproxy/internal/wire/canon"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// Checking a PUT takes the stored object. Small ones are remembered from the
// last response, or every lease renewal would cost the API server a read.
const (
	recentObjects = 20_000
	recentSize    = 2 << 10
)

// Purge forgets the remembered objects.
func (f *Forwarder) Purge() { f.recent.Purge() }

func (x *exchange) remember(object []byte) {
	if x.info.Verb == "update" && len(object) <= recentSize && !x.info.Query.Has("dryRun") {
		x.recent.Add(x.info.ObjectPath(), object)
	}
}

// stored returns the object as the cluster has it, or nil if there is none. A
// remembered copy will do if it has the version that the write depends on.
func (x *exchange) stored(ctx context.Context, version string) (*unstructured.Unstructured, error) {
	path := x.info.ObjectPath()
	data, ok := x.recent.Get(path)
	if !ok || version == "" || gjson.GetBytes(data, "metadata.resourceVersion").String() != version {
		response, err := x.send(ctx, transport.Request{Method: http.MethodGet, URI: path, Header: http.Header{"Accept": {runtime.ContentTypeJSON}}})
		if err == nil && response.Code == http.StatusForbidden {
			response, err = x.read(ctx, path) // a caller may have the right to write and not to read
		}
		switch {
		case err != nil:
			return nil, err
		case response.Code == http.StatusNotFound:
			return nil, nil
		case response.Code != http.StatusOK:
			return nil, x.refuse(ctx, apierrors.NewServiceUnavailable(
				fmt.Sprintf("the proxy must read %s %s to check this request, and got the code %d", x.info.GR(), x.info.Name, response.Code)))
		}
		data = response.Body
	}
	content, err := canon.Unmarshal(data)
	return cow.Object(content), err
}
