// Package apirequest reads Kubernetes API requests the same way on the proxy and
// on the agent.
package apirequest

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
)

// ColumnsPath is answered by the proxy itself. Followed by GROUP/VERSION/PLURAL,
// it gives a custom resource's printer columns.
const ColumnsPath = "/edgeproxy.io/columns/"

// Info is a request's meaning.
type Info struct {
	*request.RequestInfo
	Query url.Values
}

// Parse reads a method and a URI. It refuses what a server further on might read
// differently, and a URI rebuilt from the result means the same.
func Parse(method, uri string) (*Info, error) {
	u, err := url.ParseRequestURI(uri)
	if err != nil || u.Host != "" {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("%q is not a path", uri))
	}
	if u.Path, err = cleanPath(u.Path); err != nil {
		return nil, err
	}
	query := u.Query()
	// The factory would log an error for each bad selector that a client sends.
	u.RawQuery = url.Values{"watch": query["watch"]}.Encode()
	factory := request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}
	info, err := factory.NewRequestInfo(&http.Request{Method: method, URL: u})
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	if !allowsMethod(info, method) {
		return nil, apierrors.NewGenericServerResponse(http.StatusMethodNotAllowed, method, schema.GroupResource{}, "", "", 0, false)
	}
	// A list in the namespace "" is one of all namespaces. Other verbs keep their
	// path: without it, a write that the API server refuses could reach other objects.
	if info.Verb == "list" || info.Verb == "watch" {
		info.Path = strings.Replace(info.Path, "/namespaces//", "/", 1)
	}
	// /api/v1/namespaces/NAME is an object of a resource without namespaces.
	if info.APIGroup == "" && info.Resource == "namespaces" {
		info.Namespace = ""
	}
	return &Info{info, query}, nil
}

func allowsMethod(info *request.RequestInfo, method string) bool {
	switch method {
	case http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete:
		return true
	case http.MethodHead, http.MethodOptions:
		return !info.IsResourceRequest || info.Subresource == "proxy"
	default:
		return false
	}
}

// URI returns the path and the query.
func (i *Info) URI() string { return (&url.URL{Path: i.Path, RawQuery: i.Query.Encode()}).RequestURI() }

// ObjectPath returns the escaped path of the object, without any subresource.
func (i *Info) ObjectPath() string {
	path := i.Path
	if i.Subresource != "" {
		path = strings.TrimSuffix(path, "/"+strings.Join(i.Parts[2:], "/"))
	}
	return (&url.URL{Path: path}).EscapedPath()
}

// GVR returns the resource.
func (i *Info) GVR() schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: i.APIGroup, Version: i.APIVersion, Resource: i.Resource}
}

// GR returns the resource without its version.
func (i *Info) GR() schema.GroupResource { return i.GVR().GroupResource() }

// Key returns the namespace and name.
func (i *Info) Key() types.NamespacedName {
	return types.NamespacedName{Namespace: i.Namespace, Name: i.Name}
}

// Is reports whether the request is for a resource of the core group.
func (i *Info) Is(resource string) bool { return i.APIGroup == "" && i.Resource == resource }

// CheckHeader refuses impersonation. Ignoring it would run the request as
// someone whom the caller did not mean.
func (i *Info) CheckHeader(header http.Header) error {
	for name := range header {
		if strings.HasPrefix(name, "Impersonate-") {
			return apierrors.NewForbidden(i.GR(), i.Name, fmt.Errorf("edgeproxy does not forward impersonation (the header %s)", name))
		}
	}
	return nil
}

// Streams reports whether the request needs a connection of its own.
func (i *Info) Streams() bool {
	switch i.Subresource {
	case "exec", "attach", "portforward", "proxy":
		return true
	case "log":
		follow := i.Query.Get("follow")
		return i.Query.Has("follow") && follow != "0" && !strings.EqualFold(follow, "false")
	}
	return i.Verb == "proxy"
}

// Objects reports whether the response is an API object, and not plain text.
func (i *Info) Objects() bool { return i.IsResourceRequest && i.Subresource != "log" }

// IsOwnKind reports whether a response of some kind is an object of the
// requested resource. Subresources may answer with other things.
func (i *Info) IsOwnKind(apiVersion, kind string) bool {
	if kind == "Status" && apiVersion == "v1" {
		return false
	}
	return i.Subresource == "" || kind != "Scale" && kind != "TokenRequest" && kind != "Eviction" && kind != "Binding"
}

// IsMetrics reports whether an API group's resources are the names of metrics. Their
// items are samples, not objects, and a label selector is part of the metric's query.
func IsMetrics(group string) bool {
	return group == "external.metrics.k8s.io" || group == "custom.metrics.k8s.io"
}
