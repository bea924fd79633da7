package access

import (
	"context"
	"net/http"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/pkg/transport"
	"edgeproxy.io/edgeproxy/test/rig"
)

// outcome gets nil when a subscription has synced, or its error.
type outcome chan error

func (o outcome) Failed(err error) { o.offer(err) }

func (o outcome) Update(u transport.Update) {
	if u.Synced {
		o.offer(nil)
	}
}

func (o outcome) offer(err error) {
	select {
	case o <- err:
	default:
	}
}

func TestANodesPositionCausesNoList(t *testing.T) {
	// Nothing writes PodTemplates, so their watch never reaches a later version.
	quiet := corev1.SchemeGroupVersion.WithResource("podtemplates")
	s := newSite(t, "", rig.ReadRule("", quiet.Resource))
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	defer cancel()
	client := s.dial(rig.ReadRule("", quiet.Resource))
	subscribe := func(version uint64) {
		t.Helper()
		result := make(outcome, 1)
		defer client.Subscribe(transport.SubscribeOptions{
			Query: transport.Query{Resource: quiet}, Sink: result, Position: transport.Position{{Source: transport.SourceOf(quiet), Version: version}},
		}).Close()
		select {
		case err := <-result:
			rig.Check(t, err)
		case <-ctx.Done():
			t.Fatal("the subscription got no answer")
		}
	}
	lists := func() int {
		return s.gateway.count(func(r *http.Request) bool {
			return to(http.MethodGet, "/"+quiet.Resource)(r) && !isWatch(r) && r.URL.Query().Get("limit") != "1"
		})
	}

	subscribe(0)
	const rounds = 3
	for range rounds {
		subscribe(1 << 60)
	}
	if n := lists(); n != 1 {
		t.Errorf("%d lists after %d versions that the cluster never had, want the first alone", n, rounds)
	}
	before := lists()
	for i := range rounds {
		s.put("a", strconv.Itoa(i))
		written := rig.Must(cluster.Client.CoreV1().ConfigMaps(s.name).Get(ctx, "a", metav1.GetOptions{}))(t)
		subscribe(rig.Must(strconv.ParseUint(written.ResourceVersion, 10, 64))(t))
	}
	if n := lists() - before; n != 0 {
		t.Errorf("%d lists for %d versions of another resource", n, rounds)
	}
}
