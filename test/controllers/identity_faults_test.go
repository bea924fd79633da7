package controllers

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"edgeproxy.io/edgeproxy/internal/kube/podidentity"
	"edgeproxy.io/edgeproxy/test/rig"
)

func TestBadObjectsGetOneWarningEach(t *testing.T) {
	n := newNamespace(t)
	n.bound("red")
	n.binding("dangling", "red", "absent")
	n.identity("blank", "")
	n.binding("to-blank", "red", "blank")
	n.apply(aad, "AzureIdentity", "odd-type", "", "spec: {type: 7, clientID: c}")
	n.apply(aad, "AzureIdentityBinding", "empty", "", "")
	n.pod("p", "n1", "red")
	warnings := []string{
		"AzureIdentityBinding/dangling:IdentityNotFound", "AzureIdentityBinding/empty:InvalidBinding",
		"AzureIdentity/blank:InvalidIdentity", "AzureIdentity/odd-type:InvalidIdentity",
	}
	r := start(t, syncing(), nil)
	n.assigned("p@n1=red")
	n.warned(warnings...)
	r.stop()

	// The next leader meets the same faults, and makes no second Event for them.
	r = start(t, syncing(), nil)
	r.awaitLog("name=dangling")
	n.identity("absent", "late")
	n.delete(podidentity.Identities(), "red")
	n.assigned("p@n1=late")
	n.warned(append(warnings, "AzureIdentityBinding/red:IdentityNotFound")...)
}

func TestARefusedWriteIsReportedAndRetried(t *testing.T) {
	n := newNamespace(t)
	n.bound("red")
	n.pod("p", "n1", "red")
	var mended atomic.Bool
	r := start(t, syncing(), func(req *http.Request) int {
		if req.Method == http.MethodPost && strings.HasSuffix(req.URL.Path, "/azureassignedidentities") && !mended.Load() {
			return http.StatusForbidden
		}
		return 0
	})
	n.warned("Pod/p:IdentityNotAssigned")
	r.awaitMore(1, syncs, "result", "failure")
	mended.Store(true)
	n.assigned("p@n1=red")
}

func TestACacheThatIsEmptyOrBehindDeletesNothing(t *testing.T) {
	n := newNamespace(t)
	n.bound("red")
	n.pod("p", "n1", "red")
	r := start(t, syncing(), nil)
	n.assigned("p@n1=red")
	r.stop()

	// The bindings cannot be listed at first, and the watch of pods never starts.
	var refusals atomic.Int64
	r = start(t, syncing(), func(req *http.Request) int {
		if strings.HasSuffix(req.URL.Path, "/azureidentitybindings") && refusals.Add(1) <= 2 {
			return http.StatusForbidden
		}
		if req.URL.Path == "/api/v1/pods" && req.URL.Query().Has("watch") {
			<-req.Context().Done()
		}
		return 0
	})
	r.awaitLog("syncing identities")
	// As an earlier leader, who knew of the pod, would have left it.
	n.pod("unseen", "n1", "red")
	n.apply(aad, "AzureAssignedIdentity", "unseen-"+n.name+"-red", "labels: {app.kubernetes.io/managed-by: edgeproxy}", "spec: {pod: unseen}")
	r.awaitMore(2, syncs, "result", "conflict")
	n.assigned("p@n1=red", "unseen@=")
	r.await(0, writes)
}

func TestSyncingStartsWhenTheCRDsAppear(t *testing.T) {
	n := newNamespace(t)
	t.Cleanup(func() { rig.Check(t, applyConfigs(context.Background(), "crds")) })
	rig.Must(cluster.Kubectl(t.Context(), "delete", "-f", "../../configs/crds"))(t)
	n.pod("p", "n1", "red")
	n.labelled("Secret", "garbage")
	c := collecting()
	c.IdentitySync.Enabled = true
	r := start(t, c, nil)
	r.await(4, "edgeproxy_identity_missing_crds")
	r.awaitLog("apply configs/crds")
	r.await(1, deleted)

	rig.Check(t, applyConfigs(t.Context(), "crds"))
	n.bound("red")
	n.assigned("p@n1=red")

	rig.Must(cluster.Kubectl(t.Context(), "delete", "-f", "../../configs/crds/azureassignedidentities.yaml"))(t)
	r.await(1, "edgeproxy_identity_missing_crds")
	rig.Check(t, applyConfigs(t.Context(), "crds"))
	n.assigned("p@n1=red")
}
