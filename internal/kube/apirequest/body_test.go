package apirequest_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/randfill"
	"sigs.k8s.io/yaml"

	"edgeproxy.io/edgeproxy/internal/inputlimit/inputtest"
	"edgeproxy.io/edgeproxy/internal/kube/apirequest"
)

const (
	asJSON     = runtime.ContentTypeJSON
	asYAML     = runtime.ContentTypeYAML
	asProtobuf = runtime.ContentTypeProtobuf

	podPath = "/api/v1/namespaces/a/pods/b"
)

func check(t testing.TB, path, mediaType string, body []byte) error {
	t.Helper()
	info, err := apirequest.Parse(http.MethodPatch, path)
	if err != nil {
		t.Fatal(err)
	}
	return info.CheckBody(http.Header{"Content-Type": {mediaType}}, body)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func encodings(object runtime.Object) map[string][]byte {
	return map[string][]byte{asJSON: must(json.Marshal(object)), asYAML: must(yaml.Marshal(object)), asProtobuf: inProtobuf(object)}
}

func inProtobuf(object runtime.Object) []byte {
	return must(runtime.Encode(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), object))
}

func TestABodyThatExpandsIsRefused(t *testing.T) {
	inJSON, inYAML := inputtest.JSON(), inputtest.YAML()
	one := map[string]inputtest.Sample{"keys": inJSON["keys"]}
	scalars := inYAML["aliases of a scalar"]
	inYAML["UTF-16"] = inputtest.Sample{Text: must(unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(scalars.Text)), Cause: scalars.Cause}
	inYAML["a tag's prefix"] = inputtest.Sample{Text: "%TAG !e! " + strings.Repeat("a", 100_000) + "\n---\nx:\n" + strings.Repeat("- !e!a b\n", 10_000), Cause: scalars.Cause}
	// After a second mark, the parser drops the # and reads what the scanner takes for a comment.
	inYAML["behind a byte order mark"] = inputtest.Sample{Text: "\uFEFF\uFEFF\n#" + scalars.Text, Cause: "byte order mark"}

	for mediaType, samples := range map[string]map[string]inputtest.Sample{
		asJSON: inJSON, "": one, "application/json-patch+json": one,
		asYAML: inYAML, "application/apply-patch+yaml": one, asProtobuf: inputtest.Protobuf(),
	} {
		for name, sample := range samples {
			body := []byte(sample.Text)
			var checkErr, decodeErr error
			allocated := inputtest.Allocated(func() { checkErr = check(t, podPath, mediaType, body) })
			allocated = max(allocated, inputtest.Allocated(func() { _, decodeErr = apirequest.DecodeBody(mediaType, body) }))
			for _, err := range []error{checkErr, decodeErr} {
				if !apierrors.IsRequestEntityTooLargeError(err) || !strings.Contains(err.Error(), sample.Cause) {
					t.Errorf("%s in %q: got %.200v, want 413 with %q", name, mediaType, err, sample.Cause)
				}
			}
			if allocated > 8<<20 {
				t.Errorf("%s in %q: the refusal allocated %d MiB", name, mediaType, allocated>>20)
			}
		}
	}
}

func TestTheLimitsAreExact(t *testing.T) {
	list := func(n int) string { return `{"x":[` + strings.Repeat("1,", n-2) + "1]}" }
	nested := func(n int) string { return strings.Repeat(`{"x":`, n) + "1" + strings.Repeat("}", n) }
	for _, mediaType := range []string{asJSON, asYAML} {
		for body, refused := range map[string]bool{list(200_000): false, list(200_001): true, nested(256): false, nested(257): true} {
			if err := check(t, podPath, mediaType, []byte(body)); (err != nil) != refused {
				t.Errorf("%d bytes of %.20s in %s: got %v", len(body), body, mediaType, err)
			}
		}
	}
}

func TestAPatchOfAPodsStatusHasLowerLimits(t *testing.T) {
	const mediaType = "application/strategic-merge-patch+json"
	status := func(fields string) []byte { return []byte(`{"status":{` + fields + `}}`) }
	for cause, body := range map[string][]byte{
		"more than 1000 values": status(`"conditions":[` + inputtest.Numbered(`{"type":"%d"},`, 1000) + `{}]`),
		"more than 1000 digits": status(`"containerStatuses":[{"AllocatedResources":{"cpu":"1e-999999999","cpu":"1"}}]`),
	} {
		if err := check(t, podPath+"/status", mediaType, body); !apierrors.IsRequestEntityTooLargeError(err) || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want 413 with %q", err, cause)
		}
	}
	mounts := strings.Repeat(`{"name":"v","mountPath":"/v","readOnly":true},`, 30)
	container := `{"name":"c%d","containerID":"12e3456789","allocatedResources":{"memory":"1Ei","cpu":"1e3"},"volumeMounts":[` + mounts + `{}]},`
	if err := check(t, podPath+"/status", mediaType, status(`"containerStatuses":[`+inputtest.Numbered(container, 200)+`{}]`)); err != nil {
		t.Errorf("the status of 200 containers: %v", err)
	}
}

func TestLargeObjectsAreRead(t *testing.T) {
	configMap := func(data map[string]string) runtime.Object {
		return &corev1.ConfigMap{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}, Data: data}
	}
	keys := map[string]string{}
	for i := range 140_000 {
		keys[fmt.Sprintf("%x", i)] = ""
	}
	slice := &discoveryv1.EndpointSlice{TypeMeta: metav1.TypeMeta{APIVersion: "discovery.k8s.io/v1", Kind: "EndpointSlice"}}
	for i := range 1000 {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
			Addresses: []string{"10.0.0.1"}, NodeName: new("node"), Conditions: discoveryv1.EndpointConditions{Ready: new(true)},
			TargetRef: &corev1.ObjectReference{Kind: "Pod", Name: fmt.Sprint("web-", i)},
		})
	}
	for name, object := range map[string]runtime.Object{
		"text that looks like structure": configMap(map[string]string{"a": strings.Repeat("- [{&a,*a,'\"}]:\n", 1<<16)}),
		"one long line of it":            configMap(map[string]string{"a": "x" + strings.Repeat(",[{", 1<<18)}),
		"a byte order mark":              configMap(map[string]string{"a": "\uFEFF&a *a"}),
		"a full slice":                   slice,
	} {
		for mediaType, body := range encodings(object) {
			if _, err := apirequest.DecodeBody(mediaType, body); err != nil {
				t.Errorf("%s in %s: %v", name, mediaType, err)
			}
		}
	}

	// These are all the keys that etcd stores.
	full := configMap(keys)
	for mediaType, body := range map[string][]byte{asJSON: must(json.Marshal(full)), asYAML: must(json.Marshal(full)), asProtobuf: inProtobuf(full)} {
		if err := check(t, podPath, mediaType, body); err != nil {
			t.Errorf("%d keys in %s: %v", len(keys), mediaType, err)
		}
	}
}

func TestAnchorsAreRead(t *testing.T) {
	object, err := apirequest.DecodeBody(asYAML, []byte("a: &a {b: &c d, e: f}\ng: {<<: *a, e: *c}\n"))
	if got, want := fmt.Sprint(object), "map[a:map[b:d e:f] g:map[b:d e:d]]"; err != nil || got != want {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
}

// The measure of protobuf follows the tags of the Go types, and must accept what their code writes.
func TestEveryKindPassesInProtobuf(t *testing.T) {
	filler := randfill.NewWithSeed(1).NilChance(0).NumElements(1, 1).MaxDepth(20).Funcs(
		func(*metav1.FieldsV1, randfill.Continue) {}, func(*runtime.RawExtension, randfill.Continue) {},
		func(q *resource.Quantity, _ randfill.Continue) { *q = resource.MustParse("1Gi") },
	)
	checked := 0
	for kind := range scheme.Scheme.AllKnownTypes() {
		object := must(scheme.Scheme.New(kind))
		if _, ok := object.(interface{ Marshal() ([]byte, error) }); !ok {
			continue
		}
		filler.Fill(object)
		object.GetObjectKind().SetGroupVersionKind(kind)
		if err := check(t, podPath, asProtobuf, inProtobuf(object)); err != nil {
			t.Errorf("%s: %v", kind, err)
		}
		checked++
	}
	if checked < 300 {
		t.Errorf("only %d kinds were checked", checked)
	}
}

func TestProtobufThatTheDecoderReadsDifferentlyIsRefused(t *testing.T) {
	// The entry's value claims to be a number, and the decoder reads it as a length.
	quantity := inputtest.Field(1, "1e-999999999")
	body := inputtest.Envelope("Pod", inputtest.Field(2, inputtest.Field(32, "\x10"+string(rune(len(quantity)))+quantity)))
	if err := check(t, podPath, asProtobuf, []byte(body)); !apierrors.IsBadRequest(err) {
		t.Errorf("got %v, want 400", err)
	}
}

func TestCostIsInProportionToSize(t *testing.T) {
	for name, c := range map[string]struct {
		mediaType string
		body      func(n int) string
	}{
		"keys in JSON":  {asJSON, func(n int) string { return "{" + inputtest.Numbered(`"%07d":{},`, n) + `"a":1}` }},
		"keys in YAML":  {asYAML, func(n int) string { return "a: &a b\nc: *a\n" + inputtest.Numbered("k%07d: {}\n", n) }},
		"YAML comments": {asYAML, func(n int) string { return "a: &a b\n" + strings.Repeat("#\n\n #\n", n) + "c: *a\n" }},
		"containers": {asProtobuf, func(n int) string {
			return inputtest.Envelope("Pod", inputtest.Field(2, strings.Repeat(inputtest.Field(2, inputtest.Field(1, "name")), n)))
		}},
	} {
		cost := func(n int) int {
			body := []byte(c.body(n))
			return inputtest.Allocated(func() { must(apirequest.DecodeBody(c.mediaType, body)) })
		}
		if small, large := cost(2500), cost(25_000); large > 20*small {
			t.Errorf("%s: ten times the size allocates %d bytes in place of %d", name, large, small)
		}
	}
}

// FuzzBody takes a body the way that the agent and the proxy do.
func FuzzBody(f *testing.F) {
	mediaTypes := []string{asJSON, asYAML, asProtobuf, "application/strategic-merge-patch+json"}
	pod := &corev1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{Name: "b", Labels: map[string]string{"a": "b"}, ManagedFields: []metav1.ManagedFieldsEntry{{FieldsV1: metav1.NewFieldsV1(`{"f:a":{}}`)}}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "c"}}, Overhead: corev1.ResourceList{"cpu": resource.MustParse("1e3")}},
	}
	for i, mediaType := range mediaTypes[:3] {
		f.Add(uint8(i), encodings(pod)[mediaType])
	}
	f.Add(uint8(1), []byte("a: &a [b, c]\nd: &d {e: *a, f: *a}\ng: {<<: [*d, *d]}\nh: |\n  &i *i\n"))
	f.Add(uint8(1), []byte(inputtest.YAML()["nested aliases"].Text[:400]))
	f.Add(uint8(2), []byte(inputtest.Protobuf()["a quantity"].Text))
	f.Add(uint8(3), []byte(`{"status":{"containerStatuses":[{"allocatedResources":{"cpu":"1e9"}}]}}`))
	f.Fuzz(func(t *testing.T, kind uint8, body []byte) {
		mediaType := mediaTypes[int(kind)%len(mediaTypes)]
		var checkErr, decodeErr error
		allocated := inputtest.Allocated(func() {
			_ = check(t, podPath+"/status", mediaType, body) // it must not panic
			checkErr = check(t, podPath, mediaType, body)
			_, decodeErr = apirequest.DecodeBody(mediaType, body)
		})
		if checkErr != nil && decodeErr == nil || apierrors.IsRequestEntityTooLargeError(decodeErr) && checkErr == nil {
			t.Errorf("the check gives %v, and decoding %v", checkErr, decodeErr)
		}
		if decodeErr != nil && (len(decodeErr.Error()) > 1024 || apierrors.ReasonForError(decodeErr) == "") {
			t.Errorf("the error is not a short Status: %.2000v", decodeErr)
		}
		// The first term is for aliases.
		if allocated > 64<<20+4096*len(body) {
			t.Errorf("%d bytes allocated %d", len(body), allocated)
		}
	})
}
