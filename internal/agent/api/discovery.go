package api

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/internal/agent/responses"
	"edgeproxy.io/edgeproxy/internal/agent/store"
	"edgeproxy.io/edgeproxy/internal/kube/resourcename"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// serveOpaque answers the requests whose responses are not API objects.
func (q *request) serveOpaque(ctx context.Context) error {
	body, err := q.readBody()
	if err != nil {
		return err
	}
	if !q.isDiscovery() {
		response, err := q.do(ctx, q.outgoing(body))
		return q.relayFrom("link", response, err)
	}
	response, stale, err := q.discover(ctx, responses.Get{Path: q.info.Path, Accept: q.r.Header.Get("Accept")}, q.outgoing(nil))
	// A collection shows that its resource was installed after a 404 was cached.
	if unanswered(response, err) || stale && response.Code == http.StatusNotFound {
		if local, ok := q.localDiscovery(); ok {
			return q.relayFrom("store", local, nil)
		}
	}
	if stale {
		return q.relayFrom("store", response, nil)
	}
	return q.relayFrom("link", response, err)
}

func (q *request) relayFrom(source string, response transport.Response, err error) error {
	if err != nil {
		return err
	}
	q.answeredBy(source)
	q.relay(response)
	return nil
}

// isDiscovery reports whether a request is for one of the documents in which the
// cluster describes itself.
func (q *request) isDiscovery() bool {
	if q.r.Method != http.MethodGet || q.info.IsResourceRequest {
		return false
	}
	switch root, _, _ := strings.Cut(q.info.Path[1:], "/"); root {
	case "api", "apis", "version":
		return true
	case "openapi", "openid", ".well-known":
		// kubelet reads none of these, and the megabytes that kubectl does would stay for good.
		return q.caller != q.Store.Node
	default:
		return false
	}
}

// discover makes a request whose answer seldom changes. The cached one serves if
// its ETag still holds, or if the cluster cannot be asked, in which case it is stale.
func (q *request) discover(ctx context.Context, get responses.Get, request transport.Request) (response transport.Response, stale bool, err error) {
	read := q.Store.BeginRead(q.caller, get)
	defer read.End()
	cached, have := q.Store.CachedResponse(q.caller.Owner, get)
	request.Header.Del("If-None-Match")
	if tag := cached.Header.Get("Etag"); tag != "" && request.Header != nil {
		request.Header.Set("If-None-Match", tag)
	}
	response, err = q.do(ctx, request)
	stale = unanswered(response, err)
	if have && (stale || response.Code == http.StatusNotModified) {
		read.Answered()
		return cached, stale, nil
	}
	if err == nil {
		read.Cache(response)
	}
	return response, false, err
}

// localDiscovery describes what the store holds, for a client whose first
// request comes while the link is down. Fetching discovery just in case would
// cost every node bytes that few would ever use.
func (q *request) localDiscovery() (transport.Response, bool) {
	lists := q.localResources()
	var document any
	switch path := q.info.Path; path {
	case "/api":
		document = metav1.APIVersions{TypeMeta: metav1.TypeMeta{Kind: "APIVersions"}, Versions: []string{"v1"}}
	case "/apis":
		document = groupsOf(lists)
	default:
		i := slices.IndexFunc(lists, func(l *metav1.APIResourceList) bool {
			return path == "/api/"+l.GroupVersion || path == "/apis/"+l.GroupVersion
		})
		if i < 0 {
			return transport.Response{}, false
		}
		document = lists[i]
	}
	body, err := json.Marshal(document)
	return transport.Response{Code: http.StatusOK, Header: http.Header{"Content-Type": {runtime.ContentTypeJSON}}, Body: body}, err == nil && len(lists) > 0
}

func (q *request) localResources() []*metav1.APIResourceList {
	builtins := map[schema.GroupResource]resourcename.Builtin{}
	for _, b := range resourcename.Builtins() {
		builtins[b.GroupResource] = b
	}
	// kubectl maps no kind at all without the core group.
	held := q.Store.Resources(q.caller.Owner)
	if nodes := (schema.GroupVersionResource{Version: "v1", Resource: "nodes"}); len(held) > 0 {
		held[nodes] = store.ResourceInfo{Kind: "Node"}
	}
	var lists []*metav1.APIResourceList
	for resource, h := range held {
		i := slices.IndexFunc(lists, func(l *metav1.APIResourceList) bool { return l.GroupVersion == resource.GroupVersion().String() })
		if i < 0 {
			i, lists = len(lists), append(lists, &metav1.APIResourceList{
				TypeMeta: metav1.TypeMeta{Kind: "APIResourceList", APIVersion: "v1"}, GroupVersion: resource.GroupVersion().String(),
			})
		}
		known := builtins[resource.GroupResource()]
		lists[i].APIResources = append(lists[i].APIResources, metav1.APIResource{
			Name: resource.Resource, SingularName: strings.ToLower(h.Kind), Kind: h.Kind, Namespaced: h.Namespaced || known.Namespaced,
			ShortNames: known.ShortNames(), Verbs: []string{"get", "list", "watch"},
		})
	}
	slices.SortFunc(lists, func(a, b *metav1.APIResourceList) int { return cmp.Compare(a.GroupVersion, b.GroupVersion) })
	return lists
}

func groupsOf(lists []*metav1.APIResourceList) metav1.APIGroupList {
	groups := []metav1.APIGroup{}
	for _, list := range lists {
		name, version, grouped := strings.Cut(list.GroupVersion, "/")
		if !grouped {
			continue
		}
		entry := metav1.GroupVersionForDiscovery{GroupVersion: list.GroupVersion, Version: version}
		if len(groups) == 0 || groups[len(groups)-1].Name != name {
			groups = append(groups, metav1.APIGroup{Name: name, PreferredVersion: entry})
		}
		last := &groups[len(groups)-1]
		last.Versions = append(last.Versions, entry)
	}
	return metav1.APIGroupList{TypeMeta: metav1.TypeMeta{Kind: "APIGroupList", APIVersion: "v1"}, Groups: groups}
}
