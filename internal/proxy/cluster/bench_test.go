//go:build unix

package cluster_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"edgeproxy.io/edgeproxy/internal/proxy/cluster"
	"edgeproxy.io/edgeproxy/test/rig"
)

// samplePod is a running pod with three containers, of about 2 kB.
func samplePod() string {
	thrice := func(item string) string { return strings.Join([]string{item, item, item}, ",") }
	return fmt.Sprintf(`{"kind":"Pod","apiVersion":"v1","metadata":{"name":"web-7d4b9","namespace":"shop",`+
		`"uid":"0b1f6c1e-52a7-4c0e-9d55-3f6a8e2b7c10","resourceVersion":"48213","labels":{"app":"web","tier":"front"}},`+
		`"spec":{"nodeName":"edge-1","containers":[%s]},"status":{"phase":"Running","podIP":"10.0.3.7","conditions":[%s],"containerStatuses":[%s]}}`,
		thrice(`{"name":"web","image":"example.com/web:1.4","ports":[{"containerPort":8080,"protocol":"TCP"}],"env":[{"name":"MODE","value":"edge"}],`+
			`"resources":{"requests":{"cpu":"100m","memory":"64Mi"}},"volumeMounts":[{"name":"config","mountPath":"/etc/web","readOnly":true}]}`),
		thrice(`{"type":"Ready","status":"True","lastProbeTime":null,"lastTransitionTime":"2030-01-01T00:00:00Z"}`),
		thrice(`{"name":"web","ready":true,"started":true,"restartCount":0,"image":"example.com/web:1.4","state":{"running":{"startedAt":"2030-01-01T00:00:00Z"}}}`))
}

// BenchmarkDecode compares the two clients on a list of 500 pods, and on a watch
// with as many events. cpu-ns/pod is the CPU time of the whole process.
func BenchmarkDecode(b *testing.B) {
	const count = 500
	list := `{"kind":"PodList","apiVersion":"v1","items":[` + strings.Join(slices.Repeat([]string{samplePod()}, count), ",") + `]}`
	events := strings.Repeat(`{"type":"MODIFIED","object":`+samplePod()+"}\n", count)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		body := list
		if r.URL.Query().Has("watch") {
			body = events
		}
		_, _ = io.WriteString(w, body) // the client counts what arrives
	}))
	defer server.Close()

	measure := func(name string, read func(b *testing.B) (pods int)) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			before := cpuNanoseconds(b)
			for b.Loop() {
				if got := read(b); got != count {
					b.Fatalf("read %d of %d pods", got, count)
				}
			}
			b.ReportMetric((cpuNanoseconds(b)-before)/float64(b.N*count), "cpu-ns/pod")
		})
	}
	compare := func(name string, client dynamic.Interface) {
		pods := client.Resource(corev1.SchemeGroupVersion.WithResource("pods"))
		measure("list/"+name, func(b *testing.B) int {
			return len(rig.Must(pods.List(b.Context(), metav1.ListOptions{}))(b).Items)
		})
		measure("watch/"+name, func(b *testing.B) (modified int) {
			for event := range rig.Must(pods.Watch(b.Context(), metav1.ListOptions{}))(b).ResultChan() {
				if event.Type == watch.Modified {
					modified++
				}
			}
			return modified
		})
	}
	config := &rest.Config{Host: server.URL, QPS: -1}
	compare("stock", rig.Must(dynamic.NewForConfig(config))(b))
	compare("ours", rig.Must(cluster.NewClient(config))(b))
}

func cpuNanoseconds(b *testing.B) float64 {
	var usage syscall.Rusage
	rig.Check(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return float64(usage.Utime.Nano() + usage.Stime.Nano())
}
