package local

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
)

// hear gives n the report of another layer, as that of the named node.
func (n *node) hear(name string, from *node) (affected func(string) bool) {
	n.t.Helper()
	report, err := ParseSiteReport([]byte(disk.JSON(from.SiteReport())))
	if err != nil {
		n.t.Fatal(err)
	}
	if previous := n.peers[name]; previous != nil {
		report.Follow(previous.Report)
	}
	return n.SetPeer(name, &Peer{Report: report})
}

func TestEndpointsFollowAPeer(t *testing.T) {
	const own, old, moved = "10.0.0.1", "10.0.1.1", "10.0.1.2"
	says := func(status corev1.PodStatus) func(here, there *node) {
		return func(here, there *node) { there.kubelet("peer", status); here.hear("there", there) }
	}
	dies := func(here, _ *node) { here.SetPeer("there", &Peer{Dead: true}) }
	for name, c := range map[string]struct {
		act func(here, there *node)
		// verdict says that the cluster has marked the peer's pod not ready, and that the node's own fails.
		verdict, publish bool
		// wantStripped is set if the result is another without targetRef.
		want, wantStripped string
	}{
		"it fails its probe":       {act: says(running(false, old)), want: "!" + old + " " + own},
		"it has a new address":     {act: says(running(true, moved)), want: own + " " + moved},
		"it has rebooted":          {act: func(here, there *node) { there.reboot(); here.hear("there", there) }, want: own},
		"it is dead":               {act: dies, want: own},
		"it is not ready, listed":  {act: says(running(false, old)), publish: true, want: own + " " + old},
		"it is ready, but silent":  {act: says(running(true, old)), verdict: true, want: "!" + own + " " + old},
		"it fails, and is silent":  {act: says(running(false, old)), verdict: true, want: "!" + own + " !" + old},
		"it is dead, and silent":   {act: dies, verdict: true, want: "!" + own},
		"it is dead, but listed":   {act: dies, publish: true, want: own + " " + old},
		"it has not seen its pods": {act: func(here, _ *node) { here.SetPeer("there", &Peer{}) }, verdict: true, want: "!" + own + " " + old},
		"it is left to the cluster": {
			act: func(here, there *node) { says(running(false, moved))(here, there); here.SetPeer("there", nil) }, want: own + " " + old,
		},
		"its kubelet has never spoken": {
			act: func(here, there *node) {
				there.SetPod(key("peer"), nil)
				there.upstream("peer", corev1.PodStatus{})
				here.hear("there", there)
			}, want: own + " " + old,
		},
		"its pod was deleted": {
			act: func(here, there *node) { there.SetPod(key("peer"), nil); here.hear("there", there) }, want: own, wantStripped: own + " " + old,
		},
		"it has forgotten the old address": {act: func(here, there *node) {
			here.hear("there", there)
			there.upstream("peer", running(true, moved))
			there.pass(settleTime)
			here.hear("there", there)
		}, want: own + " " + moved},
		"it claims this node's pod": {act: func(here, there *node) {
			there.upstream("a", running(true, own))
			there.kubelet("a", running(false, "10.6.6.6"))
			here.hear("there", there)
		}, want: own + " " + old},
		"a third node claims its pod": {act: func(here, there *node) {
			there.kubelet("peer", running(false, "10.6.6.6"))
			here.hear("web", there) // a name that the objects have
		}, want: own + " " + old},
		"it claims a pod that the cluster has not placed": {act: func(here, there *node) {
			there.upstream("new", corev1.PodStatus{})
			there.kubelet("new", running(true, "10.6.6.6"))
			here.hear("there", there)
		}, want: own + " " + old},
	} {
		for _, stripped := range []bool{false, true} {
			here, there := newNode(t), newNode(t)
			here.upstream("a", running(!c.verdict, own))
			there.upstream("peer", running(true, old))
			c.act(here, there)

			upstream := []endpoint{{"a", own, !c.verdict}, {"peer", old, !c.verdict}}
			slice, endpoints, service := sliceOf(stripped, upstream...), endpointsOf(stripped, upstream...), canonical(t, webService(c.publish))
			slice.Name, endpoints.Name = "web", "web"
			if c.verdict {
				slice.Annotations = map[string]string{silencedAnnotation: old}
				endpoints.Annotations = slice.Annotations
			}
			want := c.want
			if stripped && c.wantStripped != "" {
				want = c.wantStripped
			}
			inSlices := describeSlices(t, here.ServeSlices("ns", service, [][]byte{canonical(t, slice)}))
			inEndpoints := describeEndpoints(t, here.ServeEndpoints("ns", service, canonical(t, endpoints)))
			if inSlices != want || inEndpoints != want {
				t.Errorf("%s, stripped=%t: the slices have %q and the Endpoints %q, want %q", name, stripped, inSlices, inEndpoints, want)
			}
		}
	}
}

func TestAPeersPodHasBothFamilies(t *testing.T) {
	here, there := newNode(t), newNode(t)
	there.upstream("peer", running(true, "10.0.1.1", "fd00::1"))
	there.kubelet("peer", running(true, "10.0.1.2", "fd00::2"))
	here.hear("there", there)
	upstream := [][]byte{canonical(t, sliceOf(false, endpoint{"peer", "10.0.1.1", true})), canonical(t, sliceOf(false, endpoint{"peer", "fd00::1", true}))}
	if got := describeSlices(t, here.ServeSlices("ns", nil, upstream)); got != "10.0.1.2 fd00::2" {
		t.Errorf("the slices have %q", got)
	}
}

func TestAnotherManagersWordOnAPeerStandsWhileItArrives(t *testing.T) {
	here, there := newNode(t), newNode(t)
	there.upstream("peer", running(false, "10.0.1.1"))
	slice := sliceOf(false, endpoint{"peer", "10.0.1.1", true})
	slice.Labels[discoveryv1.LabelManagedBy] = "example.com"
	for offline, want := range map[bool]string{false: "10.0.1.1", true: "!10.0.1.1"} {
		here.SetPeer("there", &Peer{Report: there.SiteReport(), Offline: offline})
		if got := describeSlices(t, here.ServeSlices("ns", nil, [][]byte{canonical(t, slice)})); got != want {
			t.Errorf("offline=%t: the slice has %q, want %q", offline, got, want)
		}
	}
}

func TestAReportAffectsTheNamespacesThatChanged(t *testing.T) {
	here, there := newNode(t), newNode(t)
	there.upstream("peer", running(true, "10.0.1.1"))
	check := func(what string, affected func(string) bool, own, others bool) {
		t.Helper()
		if affected("ns") != own || affected("other") != others {
			t.Errorf("%s affects the pod's namespace: %t, and others: %t", what, affected("ns"), affected("other"))
		}
	}
	check("the first report", here.hear("there", there), true, true)
	check("the same again", here.hear("there", there), false, false)
	there.kubelet("peer", running(false, "10.0.1.1"))
	check("a failed probe", here.hear("there", there), true, false)
	there.SetPod(key("peer"), nil)
	check("the last pod's end", here.hear("there", there), true, false)
	check("a death", here.SetPeer("there", &Peer{Dead: true}), true, true)
	check("leaving the site", here.SetPeer("there", nil), true, true)
}

func TestChangedEndpoints(t *testing.T) {
	before := []endpoint{{"a", "10.0.0.1", true}, {"b", "10.0.0.2", true}, {"peer", "10.0.1.1", true}}
	after := []endpoint{{"a", "10.0.0.1", true}, {"b", "10.0.0.3", false}, {"c", "10.0.0.4", true}}
	for _, got := range [][]string{
		ChangedEndpoints(canonical(t, sliceOf(false, before...)), canonical(t, sliceOf(false, after...))),
		ChangedEndpoints(canonical(t, endpointsOf(false, before...)), canonical(t, endpointsOf(false, after...))),
	} {
		if len(got) != 3 || !slices.Contains(got, "10.0.0.2") || !slices.Contains(got, "10.0.1.1") {
			t.Errorf("one altered, one removed and one added give %v", got)
		}
	}
}
