package e2e

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/gorilla/websocket"
	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"edgeproxy.io/edgeproxy/pkg/transport"
	"edgeproxy.io/edgeproxy/test/rig"
)

// The media types of request bodies.
const (
	plainJSON      = "application/json"
	jsonPatch      = "application/json-patch+json"
	mergePatch     = "application/merge-patch+json"
	strategicPatch = "application/strategic-merge-patch+json"
	applyPatch     = "application/apply-patch+yaml"
)

// asApplier is the query that an apply patch needs.
const asApplier = "?fieldManager=test&force=true"

// reply is a whole response.
type reply struct {
	site    *site
	request string
	code    int
	header  http.Header
	body    string
}

// field returns the value at a gjson path.
func (r reply) field(path string) string { return gjson.Get(r.body, path).String() }

func (r reply) version() string { return r.field("metadata.resourceVersion") }

func (r reply) mismatch(code int, texts ...string) error {
	if r.code != code || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(r.body, text) }) {
		return fmt.Errorf("%s: want %d with %q, got %d: %.1500s", r.request, code, texts, r.code, r.body)
	}
	return nil
}

// is ends the test unless the reply has this code, and these texts in its body.
func (r reply) is(code int, texts ...string) reply {
	r.site.Helper()
	rig.Check(r.site, r.mismatch(code, texts...))
	return r
}

// with returns the body with the string at a path replaced, or removed if value is empty.
func (r reply) with(value string, path ...string) string {
	r.site.Helper()
	var object map[string]any
	rig.Check(r.site, json.Unmarshal([]byte(r.body), &object))
	parent, last := object, path[len(path)-1]
	for _, key := range path[:len(path)-1] {
		if parent[key] == nil {
			parent[key] = map[string]any{}
		}
		parent = parent[key].(map[string]any)
	}
	if parent[last] = value; value == "" {
		delete(parent, last)
	}
	return string(rig.Must(json.Marshal(object))(r.site))
}

// core returns a path in the site's namespace, in the core group.
func (s *site) core(rest string) string { return "/api/v1/namespaces/" + s.namespace + "/" + rest }

// grouped is core for another GROUP/VERSION.
func (s *site) grouped(groupVersion, rest string) string {
	return "/apis/" + groupVersion + "/namespaces/" + s.namespace + "/" + rest
}

// ownPods is the path of kubelet's pod list.
func ownPods(node string) string { return "/api/v1/pods?fieldSelector=spec.nodeName%3D" + node }

// try makes one request, without client-go's retries. Headers are name, value, name, value.
func (s *site) try(ctx context.Context, c *rig.Clients, method, path, body string, headers ...string) (reply, error) {
	ctx, cancel := context.WithTimeout(ctx, rig.Patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, c.Config.Host+path, strings.NewReader(body))
	if err != nil {
		return reply{}, err
	}
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	client, err := rest.HTTPClientFor(c.Config)
	if err != nil {
		return reply{}, err
	}
	response, err := client.Do(request)
	if err != nil {
		return reply{}, err
	}
	defer func() { _ = response.Body.Close() }()
	data, err := io.ReadAll(response.Body)
	return reply{s, method + " " + path, response.StatusCode, response.Header, string(data)}, err
}

func (s *site) get(c *rig.Clients, path string, headers ...string) reply {
	s.Helper()
	return rig.Must(s.try(s.Context(), c, http.MethodGet, path, "", headers...))(s)
}

// send makes a request with a body in JSON.
func (s *site) send(c *rig.Clients, method, path, body string) reply {
	s.Helper()
	return rig.Must(s.try(s.Context(), c, method, path, body, "Content-Type", plainJSON))(s)
}

// sendProtobuf is send for a body in protobuf. The reply is JSON.
func (s *site) sendProtobuf(c *rig.Clients, method, path string, object runtime.Object) reply {
	s.Helper()
	body := rig.Must(runtime.Encode(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), object))(s)
	return rig.Must(s.try(s.Context(), c, method, path, string(body), "Content-Type", runtime.ContentTypeProtobuf))(s)
}

func (s *site) patch(c *rig.Clients, path, mediaType, body string) reply {
	s.Helper()
	if mediaType == applyPatch {
		path += asApplier
	}
	return rig.Must(s.try(s.Context(), c, http.MethodPatch, path, body, "Content-Type", mediaType))(s)
}

// await repeats a GET until its reply has this code and these texts.
func (s *site) await(c *rig.Clients, path string, code int, texts ...string) (r reply) {
	s.Helper()
	rig.Eventually(s, func() (err error) {
		if r, err = s.try(s.Context(), c, http.MethodGet, path, ""); err != nil {
			return err
		}
		return r.mismatch(code, texts...)
	})
	return r
}

func configMapJSON(name, value string) string {
	return fmt.Sprintf(`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":%q},"data":{"value":%q}}`, name, value)
}

// dial opens a websocket to the proxy, with a certificate if there is one. The
// error of a refusal holds its status and its text.
func (s *site) dial(cert *rig.Certificate) (*websocket.Conn, error) {
	config := &tls.Config{RootCAs: cluster.CA.Pool()}
	if cert != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &cert.TLS, nil }
	}
	dialer := websocket.Dialer{TLSClientConfig: config, Subprotocols: []string{transport.Subprotocol}, HandshakeTimeout: rig.Patience}
	conn, response, err := dialer.DialContext(s.Context(), "wss://"+s.proxy.Addr+transport.Path, nil)
	if response != nil {
		defer func() { _ = response.Body.Close() }()
	}
	switch {
	case err == nil:
		s.Cleanup(func() { _ = conn.Close() })
	case response != nil:
		text, _ := io.ReadAll(response.Body)
		err = fmt.Errorf("%s: %s", response.Status, text)
	}
	return conn, err
}

func (s *site) issue(spec rig.CertificateSpec) *rig.Certificate {
	s.Helper()
	return rig.Must(cluster.CA.Issue(spec))(s)
}
