package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"edgeproxy.io/edgeproxy/internal/agent/store"
	"edgeproxy.io/edgeproxy/internal/wire/canon"
	"edgeproxy.io/edgeproxy/internal/wire/watchonly"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

// rootCA is the ConfigMap that pods trust. The node's copy also has the agent's
// CA, so that in-cluster clients accept the agent as their API server.
const rootCA = "kube-root-ca.crt"

func (q *request) isRootCA(name string) bool { return name == rootCA && q.info.Is("configmaps") }

// local returns an item as lists and watches show it.
func (q *request) local(item *store.Item) []byte {
	return q.withCA(item.Key.Name, watchonly.Listed(item.Served()))
}

func (q *request) withCA(name string, object []byte) []byte {
	if !q.isRootCA(name) {
		return object
	}
	content, err := canon.Unmarshal(object)
	bundle := cow.String(content, "data", "ca.crt")
	if err != nil || bundle == "" {
		return object
	}
	appended, err := json.Marshal(cow.Set(content, strings.TrimSuffix(bundle, "\n")+"\n"+string(q.CA), "data", "ca.crt"))
	if err != nil {
		return object
	}
	return appended
}

// checkRootCA keeps the agent's CA out of the cluster, where every pod would trust it.
func (q *request) checkRootCA(body []byte) error {
	// A line of the certificate survives every encoding of the body.
	named := q.isRootCA(q.info.Name) || q.info.Is("configmaps") && q.info.Verb == "create" && bytes.Contains(body, []byte(rootCA))
	if lines := bytes.Split(q.CA, []byte("\n")); named && len(lines) > 1 && bytes.Contains(body, lines[1]) {
		return apierrors.NewForbidden(q.info.GR(), rootCA, errors.New("edgeproxy refuses this write: it would store the CA that the agent added to this node's copy"))
	}
	return nil
}
