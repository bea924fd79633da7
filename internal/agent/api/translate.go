package api

import (
	"encoding/json"
	"strconv"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/kube/apirequest"
	"edgeproxy.io/edgeproxy/internal/wire/viewhash"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// translate puts the cluster's version in place of the local one on which a
// write depends. The body has passed readBody's limits. One that does not parse is
// left for the API server to refuse.
func (q *request) translate(write *transport.Request) error {
	mediaType := apirequest.MediaType(write.Header)
	if mediaType == string(types.JSONPatchType) {
		q.translateOperations(write)
		return nil
	}
	content, err := apirequest.DecodeBody(mediaType, write.Body)
	if err != nil {
		return nil //nolint:nilerr // the API server has the words for it
	}
	path := []string{"metadata", "resourceVersion"}
	switch {
	case q.info.Verb == "delete":
		path = []string{"preconditions", "resourceVersion"}
	case q.info.Subresource == "eviction":
		path = []string{"deleteOptions", "preconditions", "resourceVersion"}
	}
	version, changed := q.translateVersion(write, cow.String(content, path...))
	if !changed {
		return nil
	}
	return q.editBody(write, cow.Set(content, version, path...))
}

// editBody puts a changed result of DecodeBody in place of a write's body.
func (q *request) editBody(write *transport.Request, edited map[string]any) error {
	mediaType, body, err := apirequest.EditBody(apirequest.MediaType(write.Header), write.Body, edited)
	if write.Body = body; q.info.Verb != "patch" { // a patch's type stays, and YAML includes JSON
		write.Header = write.Header.Clone()
		write.Header.Set("Content-Type", mediaType)
	}
	return err
}

func (q *request) translateOperations(write *transport.Request) {
	var operations []map[string]json.RawMessage
	if json.Unmarshal(write.Body, &operations) != nil {
		return
	}
	rewrite := false
	for _, op := range operations {
		if gjson.ParseBytes(op["path"]).Str == "/metadata/resourceVersion" {
			if version, changed := q.translateVersion(write, gjson.ParseBytes(op["value"]).Str); changed {
				op["value"], rewrite = strconv.AppendQuote(nil, version), true
			}
		}
	}
	if rewrite {
		write.Body, _ = json.Marshal(operations) // they were JSON a moment ago
	}
}

// translateVersion also tells the proxy which filtered copy had that version.
func (q *request) translateVersion(write *transport.Request, text string) (version string, changed bool) {
	local, err := parseVersion(text)
	if err != nil || local == 0 {
		return text, false
	}
	viewhash.Set(write.Header, q.Store.ViewHash(q.info.GVR(), q.info.Key(), local))
	cluster := q.Store.ClusterVersion(q.info.GR(), q.info.Key(), local)
	return formatVersion(cluster), cluster != local
}
