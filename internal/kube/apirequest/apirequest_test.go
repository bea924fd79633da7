package apirequest_test

import (
	"fmt"
	"net/http"
	"testing"

	"edgeproxy.io/edgeproxy/internal/kube/apirequest"
)

func TestParse(t *testing.T) {
	for uri, want := range map[string]string{
		"/api/v1/namespaces/a/pods/b/status":              "get pods a/b status",
		"/api/v1/namespaces/a":                            "get namespaces /a ",
		"/apis/g/v1/things/?watch=1&limit=banana":         "watch things / ",
		"/api/v1/watch/namespaces/a/pods/b":               "watch pods a/b ",
		"/api/v1/namespaces/a/pods/b%2Fstatus":            "get pods a/b status",
		"/api/v1/pods?watch=false":                        "list pods / ",
		"/api/v1/pods/../secrets":                         "",
		"/api/v1/pods/%2e%2e/secrets":                     "",
		"/api/v1/namespaces//pods":                        "list pods / ",
		"/apis/g/v1/watch/namespaces//things":             "watch things / ",
		"/apis/g/v1/namespaces//things/a":                 "get things /a ",
		"/api/v1/namespaces/a/pods/b//":                   "get pods a/b ",
		"/api/v1/namespaces/a/services/b/proxy/http://x/": "get services a/b proxy",
		"/api/v1/nodes/a/proxy/../../../secrets":          "",
		"/api/v1/namespaces///pods":                       "",
		"/api/v1/namespaces//status":                      "",
		"/api/v1/namespaces//namespaces":                  "",
		"/api/v1/namespaces/a/pods//status":               "",
		"/api//v1/pods":                                   "",
		"https://elsewhere/api/v1/pods":                   "",
		"*":                                               "",
	} {
		got := ""
		if info, err := apirequest.Parse(http.MethodGet, uri); err == nil {
			got = fmt.Sprintf("%s %s %s %s", info.Verb, info.Resource, info.Key(), info.Subresource)
		}
		if got != want {
			t.Errorf("%s means %q, want %q", uri, got, want)
		}
	}
}

// The proxy checks one URI and sends another, so the two must mean the same.
func FuzzRebuiltURIMeansTheSame(f *testing.F) {
	f.Add("/api/v1/namespaces/a/pods/b%2Fstatus?watch=1;a=%zz&dryRun=All")
	f.Add("/apis/g/v1/things/%3Fwatch=1#fragment")
	f.Add("/apis/g/v1/watch/namespaces//things/a//")
	f.Add("/api/v1/namespaces//watch")
	f.Add("/logs//")
	f.Fuzz(func(t *testing.T, uri string) {
		first, err := apirequest.Parse(http.MethodGet, uri)
		if err != nil {
			return
		}
		second, err := apirequest.Parse(http.MethodGet, first.URI())
		if err != nil || fmt.Sprint(*first.RequestInfo, first.Query) != fmt.Sprint(*second.RequestInfo, second.Query) {
			t.Errorf("%q was rebuilt as %q: %v", uri, first.URI(), err)
		}
	})
}
