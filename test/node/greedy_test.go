//go:build node

package node

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

// greedyPods fills a link of 256 kbit/s in every way that a careless pod does, and starts
// pods beside that. It logs how long they take; docs/limits.md has those figures.
func (s stock) greedyPods(t *testing.T) {
	const path, newPods = "/api/v1/namespaces/greedy/configmaps", 5
	ctx, e := t.Context(), s.edge
	rig.Check(t, s.CreateNamespace(ctx, "greedy"))
	for name, size := range map[string]int{"medium": 20_000, "large": 300_000} {
		data := make([]byte, size)
		_, _ = rand.Read(data) // it never fails
		rig.Must(s.Client.CoreV1().ConfigMaps("greedy").Create(ctx,
			&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, BinaryData: map[string][]byte{"data": data}}, metav1.CreateOptions{}))(t)
	}
	as := func(account string, mayRead bool) *rig.Clients {
		token := rig.Must(s.ServiceAccountToken(ctx, "greedy", account))(t)
		if mayRead {
			rig.Check(t, s.Grant(ctx, "greedy-"+account, rig.User("system:serviceaccount:greedy:"+account), rig.ReadRule("", "configmaps")))
		}
		return rig.Must(e.agent.WithToken(token))(t)
	}
	named := func(name string) func(int64) string { return func(int64) string { return path + "/" + name } }
	selecting := func(n int64) string { return fmt.Sprint(path, "?labelSelector=app%3D", n) }

	lister := as("lister", true).Loop(t, 8, selecting)
	served := func(l *rig.Loops, code, count int) {
		t.Helper()
		await(t, "a greedy pod", "served", func() (map[int]int, error) { return l.Codes(), nil }, func(codes map[int]int) bool { return codes[code] >= count })
	}
	served(lister, http.StatusOK, 1000) // on the fast link, so that it holds all that it may

	e.link.SetShape(rig.Shape{BitsPerSecond: 256_000, Delay: 50 * time.Millisecond})
	defer e.link.SetShape(rig.Shape{})
	logged, connections, listed := len(e.Kubelet.Log()), e.link.Connections(), lister.Codes()[http.StatusOK]
	began, down := time.Now(), e.link.Down()
	hammer := as("hammer", false).Loop(t, 32, named("medium"))
	medium, large := as("medium", true).Loop(t, 6, named("medium")), as("large", true).Loop(t, 6, named("large"))
	served(medium, http.StatusOK, 1)

	for i := range newPods {
		pod := s.consumer(t, fmt.Sprint("beside-greed-", i), false)
		created := time.Now()
		s.create(t, pod)
		container := e.running(t, pod.Name, "main")
		t.Logf("a pod with a new Secret ran after %v", container.Started.Sub(created).Round(100*time.Millisecond))
		s.requireMounted(t, container)
	}
	for range 2 {
		s.awaitHeartbeat(t, e.Name)
	}
	served(hammer, http.StatusForbidden, 50)
	served(lister, http.StatusOK, listed+50)
	served(large, http.StatusOK, 1)
	t.Logf("in %v the link carried %.0f kbit/s. The answers: hammer %v, lister %v (%d before), medium %v, large %v", time.Since(began).Round(time.Second),
		float64(e.link.Down()-down)/125/time.Since(began).Seconds(), hammer.Codes(), lister.Codes(), listed, medium.Codes(), large.Codes())

	for line := range strings.Lines(e.Kubelet.Log()[logged:]) {
		if strings.Contains(line, "update lease") || strings.Contains(line, "ensure lease") {
			t.Errorf("a renewal failed: %s", line)
		}
	}
	if got := e.link.Connections() - connections; got != 0 {
		t.Errorf("the agent connected %d more times", got)
	}
}
