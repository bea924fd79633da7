package access

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

func TestKubeletRegistersInTheGroupThatAnAdministratorChose(t *testing.T) {
	const (
		zone, oldZone, region = corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaZone, corev1.LabelTopologyRegion

		strategic, merge = "application/strategic-merge-patch+json", "application/merge-patch+json"
	)
	s := newSite(t, "filters: [{type: topology, groupLabel: "+zone+"}]", append(topologyRights(), impersonation())...)
	rig.Check(t, cluster.LabelNode(t.Context(), s.name, zone, "chosen"))
	rig.Check(t, cluster.LabelNode(t.Context(), s.name, oldZone, "chosen"))
	node := "/api/v1/nodes/" + s.name
	labels := func(members string) string { return `{"metadata":{"labels":{` + members + `}}}` }
	stored := func() *corev1.Node {
		got := rig.Must(cluster.Client.CoreV1().Nodes().Get(t.Context(), s.name, metav1.GetOptions{}))(t)
		if got.Labels[zone] != "chosen" || got.Labels[oldZone] != "chosen" {
			t.Fatalf("the node has moved: %v", got.Labels)
		}
		return got
	}

	// These are the requests of a kubelet whose --node-labels name another zone and region.
	flags := fmt.Sprintf(`%q:"flag",%q:"flag",%q:"flag"`, zone, oldZone, region)
	create := fmt.Sprintf(`{"metadata":{"name":%q,"labels":{%s}}}`, s.name, flags)
	rig.Check(t, s.send(s.agent.Clients, http.MethodPost, "/api/v1/nodes", "application/json", create).mismatch(http.StatusConflict, "AlreadyExists"))
	s.expect(s.agent.Clients, node, http.StatusOK, "chosen")
	r := s.send(s.agent.Clients, http.MethodPatch, node+"/status", strategic, `{"metadata":{"labels":{`+flags+`}},"status":{"capacity":{"pods":"7"}}}`)
	rig.Check(t, r.mismatch(http.StatusOK, "chosen"))
	if got := stored(); got.Labels[region] != "flag" || got.Status.Capacity.Pods().Value() != 7 {
		t.Errorf("the rest of the patch is lost: %v, %v", got.Labels, got.Status.Capacity)
	}
	rig.Check(t, reply{request: "the warning", body: r.header.Get("Warning")}.mismatch(0, "left out the label "+oldZone+" and the label "+zone))

	move := fmt.Sprintf(`%q:"other"`, zone)
	for _, c := range []struct {
		path, mediaType, body string
		code                  int
	}{
		{"/status", strategic, labels(move), http.StatusOK},
		{"/status", strategic, labels(fmt.Sprintf(`%q:null`, zone)), http.StatusOK},
		{"/status", strategic, labels(move + "," + move), http.StatusOK},
		{"/status", strategic, `{"metadata":{"labels":{` + move + `}},"metadata":{}}`, http.StatusOK},
		{"/status", strategic, `{"metadata":{},"metadata":{"labels":{` + move + `}}}`, http.StatusOK},
		{"/status", strategic, labels(move + `,"$patch":"replace"`), http.StatusForbidden},
		{"/status", strategic, `{"metadata":{"labels":null}}`, http.StatusForbidden},
		{"/status", merge, labels(move), http.StatusForbidden},
		{"", strategic, labels(move), http.StatusForbidden},
		// The cloud's node controller would copy it to the group's label.
		{"", strategic, labels(fmt.Sprintf(`%q:"other"`, oldZone)), http.StatusForbidden},
	} {
		r := s.send(s.agent.Clients, http.MethodPatch, node+c.path, c.mediaType, c.body)
		if r.code != c.code {
			t.Errorf("%s of %s%s: got %d, want %d: %s", c.body, node, c.path, r.code, c.code, gjson.Get(r.body, "message"))
		}
		stored()
	}
}
