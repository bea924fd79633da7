package e2e

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/gorilla/websocket"
	"github.com/tidwall/gjson"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"edgeproxy.io/edgeproxy/test/rig"
)

// websocket returns the status of an upgrade, and the connection if that is 101.
func (v *visitor) websocket(path string, header http.Header) (int, *websocket.Conn) {
	v.Helper()
	dialer := websocket.Dialer{TLSClientConfig: rig.Must(rest.TLSConfigFor(v.pod.Config))(v), HandshakeTimeout: rig.Patience}
	header.Set("Origin", v.pod.Config.Host)
	conn, response, err := dialer.DialContext(v.Context(), strings.Replace(v.pod.Config.Host, "https", "wss", 1)+path, header)
	if response == nil {
		v.Fatal(err)
	}
	_ = response.Body.Close()
	if conn != nil {
		v.Cleanup(func() { _ = conn.Close() })
		rig.Check(v, conn.SetReadDeadline(time.Now().Add(rig.Patience)))
	}
	return response.StatusCode, conn
}

func (v *visitor) testWebsocket() {
	v.put("a", "1")
	path, bearer := v.core("configmaps?watch=true&fieldSelector=metadata.name%3Da"), "Bearer "+v.pod.Config.BearerToken
	open := func(path string, header http.Header) *websocket.Conn {
		v.Helper()
		status, conn := v.websocket(path, header)
		rig.Check(v, differs("the status", status, http.StatusSwitchingProtocols))
		return conn
	}
	expect := func(conn *websocket.Conn, want string) {
		v.Helper()
		kind, message, err := conn.ReadMessage()
		rig.Check(v, err)
		v.same("the message's type", kind, websocket.TextMessage)
		v.same("the event", gjson.GetBytes(message, "[type,object.data.value]").Raw, want)
	}

	text := open(path, http.Header{"Authorization": {bearer}})
	expect(text, `["ADDED","1"]`)
	v.put("a", "2")
	expect(text, `["MODIFIED","2"]`)

	inProtocol := "base64url.bearer.authorization.k8s.io." + base64.RawURLEncoding.EncodeToString([]byte(v.pod.Config.BearerToken))
	browser := open(path+"&timeoutSeconds=1", http.Header{"Sec-Websocket-Protocol": {inProtocol + ", base64.binary.k8s.io"}})
	v.same("the subprotocol", browser.Subprotocol(), "base64.binary.k8s.io")
	expect(browser, `["ADDED","2"]`)
	if _, _, err := browser.ReadMessage(); !websocket.IsCloseError(err, websocket.CloseNormalClosure) {
		v.Errorf("at its timeout the watch ends with %v", err)
	}

	kind, message, err := open(v.core("serviceaccounts?watch=true"), http.Header{"Authorization": {bearer}, "Accept": {runtime.ContentTypeProtobuf}}).ReadMessage()
	rig.Check(v, err)
	var event metav1.WatchEvent
	rig.Check(v, event.Unmarshal(message))
	v.same("the message in protobuf", []any{kind, event.Type}, []any{websocket.BinaryMessage, watch.Added})

	status, _ := v.websocket(path+"&labelSelector=a+in+b", http.Header{"Authorization": {bearer}})
	v.same("the status of a bad request", status, http.StatusBadRequest)
}

// testNewerFields holds a client that prefers protobuf to all that JSON shows. The API
// server knows its own fields, and the agent gets one more from futureRule.
func (v *visitor) testNewerFields() {
	const prefersProtobuf = runtime.ContentTypeProtobuf + "," + plainJSON
	path := v.core("configmaps?fieldSelector=metadata.name%3Da")
	r := &reader{T: v.T, Clients: v.pod}
	open := func(query string) (contentType string, body io.Reader) {
		_, contentType, body = r.open(path+"&watch=true"+query, prefersProtobuf)
		return contentType, body
	}
	since := "&resourceVersion=" + v.get(v.pod, path).version()
	_, early := open(since)
	v.apply("{apiVersion: v1, kind: ConfigMap, metadata: {namespace: NAMESPACE, name: a, labels: {future: x}}}")
	// A stream in protobuf has the event only if that loses nothing, and otherwise ends.
	_, err := io.ReadFull(early, make([]byte, 1))
	want := v.await(v.pod, path, http.StatusOK, `"future"`).field("items.0.futureField")
	v.same("whether the early watch has ended", errors.Is(err, io.EOF), want != "")
	for _, query := range []string{since, ""} {
		contentType, body := open(query)
		v.same("whether the watch from "+query+" is in JSON", contentType == plainJSON, want != "")
		if contentType == plainJSON {
			var event json.RawMessage
			rig.Check(v, json.NewDecoder(body).Decode(&event))
			v.same("the field in the watch from "+query, gjson.GetBytes(event, "object.futureField"), want)
		}
	}
	for path, field := range map[string]string{path: "items.0.futureField", v.core("configmaps/a"): "futureField"} {
		got := v.get(v.pod, path, "Accept", prefersProtobuf).is(http.StatusOK)
		v.same("whether "+path+" is in protobuf", got.header.Get("Content-Type") == runtime.ContentTypeProtobuf, want == "")
		if want != "" {
			v.same("the field in "+path, got.field(field), want)
		}
	}
	typed := rig.Must(v.typed(v.pod, runtime.ContentTypeProtobuf).CoreV1().ConfigMaps(v.namespace).Get(v.Context(), "a", metav1.GetOptions{}))(v)
	v.same("client-go's labels", typed.Labels, map[string]string{"future": "x"})
}
