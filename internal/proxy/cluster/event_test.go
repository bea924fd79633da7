//go:build unix

package cluster_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"edgeproxy.io/edgeproxy/internal/proxy/cluster"
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/test/rig"
)

// numbered joins count copies of item, each with its number in place of #.
func numbered(count int, item string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = strings.ReplaceAll(item, "#", fmt.Sprint(i))
	}
	return strings.Join(items, ",")
}

// sampleSlice has 100 endpoints, and about 25 kB.
func sampleSlice() string {
	return `{"kind":"EndpointSlice","apiVersion":"discovery.k8s.io/v1","metadata":{"name":"web-x7k2p","namespace":"shop","resourceVersion":"48213"},` +
		`"addressType":"IPv4","endpoints":[` + numbered(100, `{"addresses":["10.0.3.#"],"conditions":{"ready":true,"serving":true,"terminating":false},`+
		`"targetRef":{"kind":"Pod","namespace":"shop","name":"web-7d4b9c6f58-#","uid":"0b1f6c1e-52a7-4c0e-9d55-3f6a8e2b7c#"},"nodeName":"edge-#","zone":"a"}`) + `]}`
}

// managedPod is samplePod with managedFields, and has about 6.6 kB.
func managedPod() string {
	fields := numbered(33, `"k:{\"name\":\"item-#\"}":{".":{},"f:image":{},"f:lastProbeTime":{},"f:lastTransitionTime":{},"f:name":{},"f:resources":{},"f:status":{},"f:type":{}}`)
	return strings.Replace(samplePod(), `"labels":`, `"managedFields":[{"manager":"kubelet","operation":"Update","fieldsV1":{`+fields+`}}],"labels":`, 1)
}

func TestLargeEventsArriveWhole(t *testing.T) {
	sizes := []int{3 << 20, 1, 64 << 10}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		for _, size := range sizes {
			_, _ = fmt.Fprintf(w, `{"type":"ADDED","object":{"kind":"Pod","apiVersion":"v1","text":%q}}`+"\n", strings.Repeat("x", size)) // the client checks what arrives
		}
	}))
	defer server.Close()
	pods := rig.Must(cluster.NewClient(&rest.Config{Host: server.URL}))(t).Resource(corev1.SchemeGroupVersion.WithResource("pods"))
	var got []int
	for event := range rig.Must(pods.Watch(t.Context(), metav1.ListOptions{}))(t).ResultChan() {
		u, ok := event.Object.(*unstructured.Unstructured)
		if !ok {
			t.Fatal(event.Object)
		}
		got = append(got, len(u.Object["text"].(string)))
	}
	if !slices.Equal(got, sizes) {
		t.Errorf("got texts of %v bytes, want %v", got, sizes)
	}
}

// BenchmarkEvent follows a watch event from the socket to the store's listener.
// cpu-ns/op is the CPU time of the whole process.
func BenchmarkEvent(b *testing.B) {
	for name, object := range map[string]string{"slice": sampleSlice(), "pod": managedPod()} {
		head, tail, _ := strings.Cut(object, "48213")
		b.Run(name, func(b *testing.B) {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Content-Type", "application/json")
				if !r.URL.Query().Has("watch") {
					_, _ = io.WriteString(w, `{"kind":"PodList","apiVersion":"v1","metadata":{"resourceVersion":"1"}}`)
					return
				}
				for i := range b.N {
					_, _ = fmt.Fprintf(w, `{"type":"MODIFIED","object":%s%d%s}`+"\n", head, i+2, tail) // the store's version shows what arrives
				}
			}))
			defer server.Close()
			objects := cache.New(rig.Must(cluster.NewClient(&rest.Config{Host: server.URL, QPS: -1}))(b), cache.Options{})
			defer objects.Close()

			b.ReportAllocs()
			b.SetBytes(int64(len(object)))
			before := cpuNanoseconds(b)
			rig.Check(b, objects.Acquire(corev1.SchemeGroupVersion.WithResource("pods")).WaitReached(b.Context(), uint64(b.N+1)))
			b.ReportMetric((cpuNanoseconds(b)-before)/float64(b.N), "cpu-ns/op")
		})
	}
}
