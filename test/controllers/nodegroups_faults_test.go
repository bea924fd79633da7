package controllers

import (
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"edgeproxy.io/edgeproxy/internal/kube/nodegroup"
	"edgeproxy.io/edgeproxy/internal/proxy/controller/nodegroups"
	"edgeproxy.io/edgeproxy/internal/proxy/events"
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/test/rig"
)

func TestBadNodeGroupsHoldUpNoOthers(t *testing.T) {
	g := newGroups(t)
	long := strings.Repeat("a", 64)
	g.node("till")
	g.node("refused")
	g.node("listed")
	g.apply(long, "nodes: [till]")
	g.apply("spaced", "nodes: [listed], matchLabels: {town: 'leeds '}")
	g.apply("york", "nodes: [till, refused]")
	var mended atomic.Bool
	g.start(func(req *http.Request) int {
		refused := req.URL.Path == "/api/v1/nodes/refused" || req.URL.Path == groupsPath+"/spaced/status"
		if refused && !mended.Load() {
			return http.StatusForbidden
		}
		return 0
	})
	g.labelled("till=york", "listed=spaced")
	g.status(long, "till:Unknown:Failed:the group's name is longer")
	g.status("york", "refused:Unknown:Failed:its label was refused", "till:Unknown:Succeeded")
	g.warned(long+":InvalidNodeGroup", "spaced:InvalidNodeGroup", "spaced:StatusNotWritten", "york:NodeNotLabelled")
	mended.Store(true)
	g.status("york", "refused:Unknown:Succeeded", "till:Unknown:Succeeded")
	g.status("spaced", "listed:Unknown:Succeeded")
}

func TestNodeGroupsThatCannotBeReadLoseNoLabel(t *testing.T) {
	g := newGroups(t)
	g.node("till", nodegroup.Label, "leeds", nodegroup.RecordLabel, "leeds")
	g.apply("leeds", "nodes: [till]")
	g.apply("york", "")

	// The groups cannot be listed at first, and their watch never starts.
	var lists atomic.Int64
	r := g.start(func(req *http.Request) int {
		if req.URL.Path != groupsPath {
			return 0
		}
		if req.URL.Query().Has("watch") {
			<-req.Context().Done()
		}
		return map[int64]int{1: http.StatusForbidden, 2: http.StatusInternalServerError, 3: http.StatusNotFound}[lists.Add(1)]
	})
	r.awaitLog("syncing NodeGroups")
	// As an earlier leader, who knew of these changes, would have left them.
	g.apply("york", "nodes: [added]")
	g.apply("hull", "nodes: [unseen]")
	g.node("added", nodegroup.Label, "york", nodegroup.RecordLabel, "york")
	g.node("unseen", nodegroup.Label, "hull", nodegroup.RecordLabel, "hull")
	r.awaitMore(8, groupSyncs, "result", "conflict")
	g.labelled("till=leeds", "added=york", "unseen=hull")
	r.await(0, groupWrites, "field", "label")
}

func TestNodeGroupsLoseARaceWithALabelSetByHand(t *testing.T) {
	g := newGroups(t)
	g.node("till")
	g.apply("leeds", "nodes: [till]")
	patches := newGate(t, func(req *http.Request) bool { return req.URL.Path == "/api/v1/nodes/till" })
	r := g.start(patches.intercept)
	patches.hold()
	g.label("till", nodegroup.Label, "mine")
	patches.answer(0)
	r.awaitLog("NodeInAnotherGroup")
	g.status("leeds", "till:Unknown:Failed")
	g.labelled("till=mine!")
}

func TestNodeGroupsFollowTheirCRD(t *testing.T) {
	g := newGroups(t)
	g.deleteCRD()
	g.node("till", nodegroup.Label, "leeds", nodegroup.RecordLabel, "leeds")
	g.node("left", nodegroup.Label, "leeds", nodegroup.RecordLabel, "leeds")
	g.node("new")
	r := g.start(nil)
	r.await(1, groupsNoCRD)
	r.awaitLog("apply configs/crds/nodegroups.yaml")

	// The groups come some time after the CRD, as from a backup.
	g.installCRD()
	r.await(2, groupSyncs)
	g.labelled("till=leeds", "left=leeds")
	g.apply("leeds", "nodes: [till, new]")
	// Until this finalizer is removed, the CRD is still served although leeds has gone.
	g.apply("york, finalizers: ["+nodegroup.KubeEdgeFinalizer+"]", "")
	g.labelled("till=leeds", "new=leeds")
	r.await(0, groupsNoCRD)

	g.deleteCRD()
	r.await(1, groupsNoCRD)
	g.labelled("till=leeds", "new=leeds")
}

func TestNodeGroupsThatAreNeverRestoredLoseTheirNodes(t *testing.T) {
	g := newGroups(t)
	g.deleteCRD()
	g.node("till", nodegroup.Label, "leeds", nodegroup.RecordLabel, "leeds")
	r := &replica{t: t, registry: prometheus.NewRegistry()}
	log := slog.New(slog.DiscardHandler)
	c := &nodegroups.Controller{
		Cache: cache.New(g.account.Dynamic, cache.Options{}), Client: g.account.Dynamic, Events: rig.Must(events.New(g.account.Config, log))(t),
		RestoreGrace: time.Second, Metrics: nodegroups.NewMetrics(r.registry), Log: log,
	}
	var running sync.WaitGroup
	running.Go(func() { c.Run(t.Context()) })
	t.Cleanup(func() { running.Wait(); c.Cache.Close() })
	r.await(1, groupsNoCRD)
	g.installCRD()
	g.labelled()
}

func TestNodeGroupsWarnWhileTheControllerIsOff(t *testing.T) {
	g := newGroups(t)
	g.node("bare")
	g.node("done", nodegroup.Label, "labelled")
	g.apply("idle", "nodes: [bare]")
	g.apply("early", "nodes: [absent]")
	g.apply("labelled", "nodes: [done, later]")
	var requests atomic.Int64
	count := func(req *http.Request) int {
		if req.Method != http.MethodGet && !strings.HasSuffix(req.URL.Path, "/events") {
			t.Errorf("unexpected %s of %s", req.Method, req.URL)
		}
		requests.Add(1)
		return 0
	}
	replicas := []*replica{start(t, settings(), count), start(t, settings(), count)}
	g.warned("idle:NodeGroupsDisabled", "early:NodeGroupsDisabled")
	for _, r := range replicas {
		r.awaitLog("name=idle")
	}

	g.node("later")
	g.warned("idle:NodeGroupsDisabled", "early:NodeGroupsDisabled", "labelled:NodeGroupsDisabled")
	for _, r := range replicas {
		r.awaitLog("name=labelled")
		if got := strings.Count(r.logged(), "controllers.nodeGroups.enabled"); got != 3 {
			t.Errorf("got %d warnings, want one for each group:\n%s", got, r.logged())
		}
	}
	// For each replica a probe, three Events, and for each of two resources a list, a watch
	// and the short watch that finds its last change.
	if got := requests.Load(); got > 20 {
		t.Errorf("%d requests", got)
	}
	g.labelled("done=labelled!")
}

func TestNodeGroupsThatAreAbsentOrForbiddenRaiseNothing(t *testing.T) {
	g := newGroups(t)
	var requests atomic.Int64
	count := func(*http.Request) int { requests.Add(1); return 0 }
	g.apply("idle", "")
	forbidden := startWith(t, rig.Must(cluster.AsNode("nobody"))(t).Config, settings(), count)
	g.deleteCRD()
	absent := start(t, settings(), count)

	// An informer that has tried four times shows that the others had time to.
	var tries atomic.Int64
	clock := g.start(func(req *http.Request) int {
		if req.URL.Path == groupsPath {
			tries.Add(1)
		}
		return 0
	})
	clock.await(1, groupsNoCRD)
	rig.Eventually(t, func() error {
		if got := tries.Load(); got < 4 {
			return fmt.Errorf("%d tries", got)
		}
		return nil
	})
	if log := forbidden.logged() + absent.logged(); log != "" || requests.Load() < 2 || requests.Load() > 3 {
		t.Errorf("%d requests, and the log has:\n%s", requests.Load(), log)
	}
}
