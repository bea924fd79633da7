package e2e

import (
	"errors"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

func TestEveryByteOfALinkHasItsGroupAndPurpose(t *testing.T) {
	const size = 200 << 10
	s, group := newSite(t, ""), unique("group")
	e := s.joinWriter(inGroup(group))
	watched := s.followConfigMaps(e.Clients)
	s.put("down", noise(size))
	watched.next()
	rig.Must(e.Client.CoreV1().ConfigMaps(s.namespace).Create(t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "up"}, Data: map[string]string{"noise": noise(size)},
	}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}))(t)
	e.link.Drop()
	s.awaitMetric(s.proxy.Admin, 1, "edgeproxy_reconnects_total")

	rig.Eventually(t, func() (err error) {
		metrics := rig.Must(s.proxy.Metrics(t.Context()))(t)
		bytes := metrics.Select("edgeproxy_group_bytes_total", "group", group)
		for direction, carried := range map[string]int64{"sent": e.link.Down(), "received": e.link.Up()} {
			stream := bytes.Sum("edgeproxy_group_bytes_total", "direction", direction)
			wire := metrics.Sum("edgeproxy_node_wire_bytes_total", "node", e.Node, "direction", direction)
			// The drop may have lost a closing record.
			if lost := stream - float64(carried); lost < -100 || lost > 100 || wire < stream {
				err = errors.Join(err, fmt.Errorf("%s: the purposes add up to %v and the wire has %v, but the link carried %d", direction, stream, wire, carried))
			}
		}
		// Compression takes the noise back to its size before base64.
		for _, c := range []struct {
			direction, purpose string
			least, most        float64
		}{
			{"sent", "configmaps", size, size * 1.02}, {"received", "requests", size, size * 1.02}, {"sent", "requests", size, size * 1.02},
			{"sent", "overhead", 1000, size / 10}, {"received", "overhead", 1000, size / 10}, {"sent", "tunnel", 0, 0},
		} {
			if got := bytes.Sum("edgeproxy_group_bytes_total", "direction", c.direction, "purpose", c.purpose); got < c.least || got > c.most {
				err = errors.Join(err, fmt.Errorf("%v bytes are %s for %s, want %v to %v", got, c.direction, c.purpose, c.least, c.most))
			}
		}
		return err
	})
}
