//go:build node

package site

import (
	"crypto/rand"
	"fmt"
	"math"
	"net"
	"os"
	"strings"
	"time"

	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/noderig"
	"edgeproxy.io/edgeproxy/test/rig"
)

// uplink compares the proxy's counters, and the dashboard, with what a site's interface carries.
// The site has a replica of its own, which is restarted.
func (s scenario) uplink() {
	ctx, address := s.Context(), net.JoinHostPort(noderig.IP, rig.Port(rig.Must(rig.FreeAddr())(s)))
	replica := s.world.NewProxy(s, rig.ProxyOptions{
		Config: fmt.Sprintf("listen: %s\nfilters: %s", address, noderig.DefaultFilters), Addresses: []string{noderig.IP},
	})
	site := s.newSite(noderig.SiteOptions{Agent: rig.AgentOptions{Servers: []string{address}}})
	node := site.Nodes[0]
	// The first scrape comes after the first sync, as it mostly does.
	prometheus := s.startPrometheus(fmt.Sprintf("scrape_configs: [{job_name: proxy, scrape_interval: 1s, static_configs: [{targets: [%q]}]}]", replica.AdminAddr))
	s.await("Prometheus has the site", func() error { _, err := prometheus.value(ctx, "edgeproxy_group_wire_bytes_total"); return err })

	carried := func() noderig.Carried { return rig.Must(site.Carried())(s) }
	compare := func(what string, counted, carried float64) error {
		if math.Abs(counted-carried) > carried/10 {
			return fmt.Errorf("%s: %.0f bytes are counted, and the uplink carried %.0f", what, counted, carried)
		}
		s.Logf("MEASURED %s: %.0f bytes are counted, and the uplink carried %.0f (%+.1f%%)", what, counted, carried, 100*(counted/carried-1))
		return nil
	}
	download := func(name string) {
		noise := make([]byte, 200_000)
		rig.Must(rand.Read(noise))(s)
		rig.Must(s.world.Client.CoreV1().ConfigMaps(s.namespace).Create(ctx, &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: name}, BinaryData: map[string][]byte{"noise": noise},
		}, metav1.CreateOptions{}))(s)
		pod := node.Pod(s.namespace, name, noderig.Container("main", ""))
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{
			ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: name}},
		}})
		pod.Spec.Containers[0].VolumeMounts = append(pod.Spec.Containers[0].VolumeMounts, corev1.VolumeMount{Name: name, MountPath: "/noise"})
		s.create(pod)
		s.awaitPod(name, true)
	}

	s.pass(5 * time.Second)
	before, start := rig.Must(replica.Metrics(ctx))(s), carried()
	s.pass(40 * time.Second)
	after, end := rig.Must(replica.Metrics(ctx))(s), carried()
	gain := func(name string) float64 { return after.Sum(name) - before.Sum(name) }
	s.Logf("MEASURED an idle node: %.0f bytes of its TCP stream, and %d with Ethernet headers", gain("edgeproxy_group_bytes_total"), end.Bytes-start.Bytes)
	if err := compare("an idle node's IP packets", gain("edgeproxy_node_wire_bytes_total"), float64(end.IPBytes()-start.IPBytes())); err != nil {
		s.Error(err)
	}

	download("before")
	s.pass(2 * time.Second) // what comes between a replica's last scrape and its end is lost
	rig.Check(s, replica.Restart(ctx))
	download("after")
	dashboard := rig.Must(os.ReadFile("../../configs/grafana/edgeproxy-fleet.json"))(s)
	choice := strings.NewReplacer("$group", site.Name, "$node", ".*", "$__range_s", "3600", "$__range", "1h", "$__interval", "2s")
	for _, title := range []string{"Top sites", "Top nodes", "On what"} {
		query := "sum(" + choice.Replace(gjson.GetBytes(dashboard, `panels.#(title=="`+title+`").targets.0.expr`).String()) + ")"
		s.await("the dashboard agrees with the uplink", func() error {
			counted, err := prometheus.value(ctx, query)
			if err != nil {
				return err
			}
			return compare("the panel "+title+", with a restart of the proxy", counted, float64(carried().Bytes))
		})
	}
}
