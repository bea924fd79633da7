package api

import (
	"bytes"
	"crypto/x509"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/agent/store"
	"edgeproxy.io/edgeproxy/internal/agent/trust"
	"edgeproxy.io/edgeproxy/internal/wire/canon"
	"edgeproxy.io/edgeproxy/internal/wire/watchonly"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

const (
	// rootCA is the ConfigMap that pods trust. The node's copy also has the agent's
	// CA, so that in-cluster clients accept the agent as their API server.
	rootCA = "kube-root-ca.crt"
	// servingSigner owns the ClusterTrustBundle with the API server's CA.
	servingSigner = "kubernetes.io/kube-apiserver-serving"
)

func (q *request) isRootCA(name string) bool { return name == rootCA && q.info.Is("configmaps") }

func (q *request) isTrustBundle() bool {
	return q.info.APIGroup == "certificates.k8s.io" && q.info.Resource == "clustertrustbundles"
}

// local returns an item as lists and watches show it.
func (q *request) local(item *store.Item) []byte {
	return q.withCA(item.Key.Name, watchonly.Listed(item.Served()))
}

// withCA adds the agent's CA where Kubernetes publishes the cluster's, and in
// whatever else kubelet reads for its pods that holds the cluster's.
func (q *request) withCA(name string, object []byte) []byte {
	switch {
	case q.isRootCA(name):
		return q.appendCA(object, "data", "ca.crt")
	case q.info.Is("secrets") && gjson.GetBytes(object, "type").Str == string(corev1.SecretTypeServiceAccountToken):
		return q.appendCA(object, "data", corev1.ServiceAccountRootCAKey)
	case q.isTrustBundle() && gjson.GetBytes(object, "spec.signerName").Str == servingSigner:
		return q.appendCA(object, "spec", "trustBundle")
	case q.readsForPods():
		return q.addCABesideClusters(object)
	default:
		return object
	}
}

// readsForPods reports whether the node reads as kubelet does for a volume or a
// variable: a ConfigMap or a Secret by its name, or the ClusterTrustBundles.
func (q *request) readsForPods() bool {
	named := q.info.Name != "" || strings.HasPrefix(q.info.Query.Get("fieldSelector"), "metadata.name=")
	isSource := q.isTrustBundle() || named && (q.info.Is("configmaps") || q.info.Is("secrets"))
	return isSource && q.caller == q.Store.Node && q.r.Method == http.MethodGet && !q.comparesWithManifests()
}

// editValue applies edit to the content of a value under the object's top-level field.
func (q *request) editValue(field, value string, edit func([]byte) []byte) string {
	if field == "binaryData" || q.info.Is("secrets") {
		return trust.InBase64(value, edit)
	}
	return string(edit([]byte(value)))
}

func (q *request) appendCA(object []byte, field, key string) []byte {
	content, err := canon.Unmarshal(object)
	bundle := cow.String(content, field, key)
	if err != nil || bundle == "" {
		return object
	}
	return encodeOr(object, cow.Set(content, q.editValue(field, bundle, q.ca.AppendTo), field, key))
}

func (q *request) addCABesideClusters(object []byte) []byte {
	content, err := canon.Unmarshal(object)
	if err != nil {
		return object
	}
	test, added := sync.OnceValue(q.clusterCATest), false // few objects have a certificate to test
	isClusters := func(ca *x509.Certificate) bool { return test()(ca) }
	add := func(value []byte) []byte { return q.ca.AddBeside(value, isClusters) }
	for _, field := range []string{"data", "binaryData", "spec"} {
		values := cow.Map(content, field)
		for key, value := range values {
			// That key is for a chain, even if the chain is only the CA.
			if text, ok := value.(string); ok && key != corev1.TLSCertKey {
				values[key] = q.editValue(field, text, add)
				added = added || values[key] != text
			}
		}
	}
	if !added {
		return object
	}
	return encodeOr(object, content)
}

// clusterCATest knows the cluster's CA as the signer of the node's certificate or,
// where those differ, from a root ConfigMap that the node has.
func (q *request) clusterCATest() func(*x509.Certificate) bool {
	var published []*x509.Certificate
	for _, namespace := range []string{q.info.Namespace, metav1.NamespaceSystem, metav1.NamespaceDefault} {
		key := types.NamespacedName{Namespace: namespace, Name: rootCA}
		if item := q.Store.FindAny(corev1.SchemeGroupVersion.WithResource("configmaps"), key); item != nil {
			published = trust.Authorities([]byte(gjson.GetBytes(item.JSON, `data.ca\.crt`).Str))
			break
		}
	}
	node := q.NodeCertificate()
	return func(ca *x509.Certificate) bool {
		signedNode := node != nil && bytes.Equal(node.RawIssuer, ca.RawSubject) && node.CheckSignatureFrom(ca) == nil
		return signedNode || slices.ContainsFunc(published, ca.Equal)
	}
}

// encodeOr returns content in JSON, or else the original from which it was decoded.
func encodeOr(original []byte, content map[string]any) []byte {
	if encoded, err := json.Marshal(content); err == nil {
		return encoded
	}
	return original
}
