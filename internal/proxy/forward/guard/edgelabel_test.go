package guard

import (
	"bytes"
	"maps"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"

	"edgeproxy.io/edgeproxy/internal/kube/edgelabel"
)

func TestEdgeLabelRules(t *testing.T) {
	const (
		post, put, patch = "POST /api/v1/nodes", "PUT " + node, "PATCH " + node
		edge             = `{metadata: {uid: u, labels: {edgeproxy.io/edge: "true"}}}`
		notEdge          = `{metadata: {labels: {edgeproxy.io/edge: "false"}}}`
		label            = "labels:{edgeproxy.io/edge:true}"
		refused          = "refuse 403 the label edgeproxy.io/edge"
	)
	for name, c := range map[string]guardCase{
		"a create":                     {request: post, raw: true, body: `{"future":9007199254740993}`, want: "send {future:9007199254740993,metadata:{" + label + "}} pinned=false warned=false"},
		"a create with another value":  {request: post, body: notEdge, want: "send {metadata:{" + label + "}} pinned=false warned=true"},
		"a create in YAML":             {request: post, mediaType: "application/yaml", raw: true, body: "future: 1", want: "send {future:1,metadata:{" + label + "}}"},
		"a create with a repeated key": {request: post, raw: true, body: `{"metadata":{"labels":{"edgeproxy.io/edge":"false"}},"metadata":{}}`, want: "send {metadata:{" + label + "}}"},
		"a create with bad labels":     {request: post, body: `{metadata: {labels: [a]}}`, want: "error 400"},
		"a create that cannot be read": {request: post, mediaType: "application/cbor", want: "error 415"},
		"a create of something else":   {request: "POST " + configMaps, body: `{}`, want: unguarded},

		"an update of no Node": {request: put, body: `{}`, want: "send {metadata:{" + label + "}}"},
		"an apply to no Node":  {request: patch, mediaType: apply, body: notEdge, want: "send {metadata:{" + label + "}} pinned=false warned=true"},
		"a patch of no Node":   {request: patch, mediaType: merge, body: `{metadata: {labels: null}}`, want: "refuse 404"},

		"an update without it":            {request: put, stored: edge, body: `{` + v7 + `}`, want: "send {metadata:{" + label + ",resourceVersion:7}} pinned=false warned=false"},
		"an update with another value":    {request: put + "/status", stored: edge, body: notEdge, want: "send {metadata:{" + label + ",resourceVersion:7}} pinned=true warned=true"},
		"an update of an older copy":      {request: put, stored: edge, body: `{metadata: {resourceVersion: "6"}}`, want: "refuse 409"},
		"an update of an unlabelled Node": {request: put, stored: `{}`, body: `{}`, want: "send {metadata:{resourceVersion:7}} pinned=true"},
		"an apply that drops it":          {request: patch, mediaType: apply, stored: edge, body: `{}`, dryRun: `{}`, want: "send {metadata:{" + label + ",resourceVersion:7,uid:u}} pinned=true warned=false"},
		"an apply that leaves it":         {request: patch, mediaType: apply, stored: edge, body: `{}`, dryRun: edge, want: "send {metadata:{resourceVersion:7,uid:u}}"},
		"a patch that drops it":           {request: patch, mediaType: jsonPatch, stored: edge, body: `[]`, dryRun: `{}`, want: refused},
		"a patch that changes it":         {request: patch + "/status", mediaType: strategic, stored: edge, body: notEdge, dryRun: notEdge, want: refused},
		"a status report":                 {request: patch + "/status", mediaType: strategic, body: `{status: {}}`, want: unguarded},
	} {
		for caller, byPod := range map[string]bool{"node": false, "pod": true} {
			t.Run(name+"/by a "+caller, func(t *testing.T) {
				c.edgeLabel, c.byPod = true, byPod
				if got := c.decide(t); !strings.HasPrefix(got, c.want) {
					t.Errorf("got  %s\nwant %s", got, c.want)
				}
			})
		}
	}
}

func TestEdgeLabelKeepsUnknownProtobufFields(t *testing.T) {
	known, err := (&corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "a", Labels: map[string]string{"rack": "7", edgelabel.Key: "false"}},
		Spec:       corev1.NodeSpec{ProviderID: "p"},
	}).Marshal()
	if err != nil {
		t.Fatal(err)
	}
	future := appendField(nil, 999, []byte("future"))
	raw := append(appendField(known, fieldMetadata, future), future...)
	codec := protobuf.NewSerializer(scheme.Scheme, scheme.Scheme)
	body, err := runtime.Encode(codec, &runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: "v1", Kind: "Node"}, Raw: raw})
	if err != nil {
		t.Fatal(err)
	}

	for _, request := range []string{"POST /api/v1/nodes", "PUT " + node} {
		w, err := Parse(guardCase{request: request, mediaType: runtime.ContentTypeProtobuf, raw: true, body: string(body), edgeLabel: true}.build(t))
		if err != nil {
			t.Fatal(err)
		}
		v, err := w.Decide(State{})
		if err != nil || v.MediaType != runtime.ContentTypeProtobuf || !bytes.Contains(v.Body, raw) {
			t.Fatalf("%s: the Node's own bytes are not sent on: %+v, %v", request, v, err)
		}
		var got corev1.Node
		if err := runtime.DecodeInto(codec, v.Body, &got); err != nil {
			t.Fatal(err)
		}
		if got.Name != "a" || got.Spec.ProviderID != "p" || !maps.Equal(got.Labels, map[string]string{"rack": "7", edgelabel.Key: edgelabel.Value}) {
			t.Errorf("%s: the API server reads %v", request, &got)
		}
	}
}
