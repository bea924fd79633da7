package controllers

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

const (
	collectable = `labels: {resources.gardener.cloud/garbage-collectable-reference: "true"}`
	containers  = "containers: [{name: c, image: i}]"

	firstList = "/api/v1/configmaps" // of each sweep
	lastList  = "/api/v1/pods"
)

func refersTo(kind, name string) string {
	return fmt.Sprintf("annotations: {reference.resources.gardener.cloud/%s-1a2b: %q}", kind, name)
}

func (n namespace) labelled(kind string, names ...string) {
	n.t.Helper()
	for _, name := range names {
		n.apply("v1", kind, name, collectable, "")
	}
}

func (n namespace) workload(kind, name, metadata, templateMetadata, podSpec string) {
	n.t.Helper()
	n.apply("apps/v1", kind, name, metadata, fmt.Sprintf(
		"spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}, %s}, spec: {%s}}}", templateMetadata, podSpec))
}

// holds checks the namespace's Secrets and ConfigMaps.
func (n namespace) holds(want ...string) {
	n.t.Helper()
	var got []string
	for _, resource := range []string{"secrets", "configmaps"} {
		options := metav1.ListOptions{FieldSelector: "metadata.name!=kube-root-ca.crt"}
		for _, o := range rig.Must(cluster.Dynamic.Resource(core(resource)).Namespace(n.name).List(n.t.Context(), options))(n.t).Items {
			got = append(got, o.GetName())
		}
	}
	rig.Check(n.t, same(got, want))
}

func define(t *testing.T, group, version, plural, kind string) {
	t.Helper()
	rig.Check(t, cluster.Apply(t.Context(), fmt.Sprintf(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[3]s.%[1]s}
spec:
  group: %[1]s
  scope: Namespaced
  names: {plural: %[3]s, kind: %[4]s}
  versions:
    - {name: %[2]s, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
`, group, version, plural, kind)))
}

func TestExactlyTheGarbageGoes(t *testing.T) {
	define(t, "resources.gardener.cloud", "v1alpha1", "managedresources", "ManagedResource")
	n, other := newNamespace(t), newNamespace(t)
	n.labelled("Secret", "annotated", "on-template", "csi", "pull", "cron", "managed", "unreferenced", "elsewhere", "other-kind")
	n.labelled("ConfigMap", "projected", "env", "old-revision", "unused", "hyphenated")
	n.apply("v1", "Secret", "unlabelled", "", "")
	n.apply("v1", "ConfigMap", "labelled-false", strings.Replace(collectable, "true", "false", 1), "")

	n.workload("Deployment", "a", refersTo("secret", "annotated"), refersTo("secret", "on-template"), containers)
	n.workload("StatefulSet", "b", refersTo("configmap", "other-kind"), "",
		containers+", volumes: [{name: v, csi: {driver: d, nodePublishSecretRef: {name: csi}}}]")
	n.workload("DaemonSet", "c", refersTo("configmap-x", "hyphenated"), "",
		containers+", volumes: [{name: v, projected: {sources: [{configMap: {name: projected}}]}}]")
	n.workload("ReplicaSet", "d", refersTo("configmap", "old-revision"), "", containers)
	n.apply("batch/v1", "Job", "e", "", "spec: {template: {spec: {restartPolicy: Never, imagePullSecrets: [{name: pull}], "+containers+"}}}")
	n.apply("batch/v1", "CronJob", "f", "", `spec: {schedule: "@daily", jobTemplate: {spec: {template: {spec: {restartPolicy: Never,
  containers: [{name: c, image: i, envFrom: [{secretRef: {name: cron}}]}]}}}}}`)
	n.apply("v1", "Pod", "g", "", "spec: {"+containers+
		", initContainers: [{name: i, image: i, env: [{name: E, valueFrom: {configMapKeyRef: {name: env, key: k}}}]}]}")
	n.apply("resources.gardener.cloud/v1alpha1", "ManagedResource", "h", refersTo("secret", "managed"), "")
	other.workload("Deployment", "a", refersTo("secret", "elsewhere"), "", containers)

	var sawData atomic.Bool
	r := start(t, collecting(), func(req *http.Request) int {
		if listing("/api/v1/secrets")(req) && !strings.Contains(req.Header.Get("Accept"), "as=PartialObjectMetadataList") {
			sawData.Store(true)
		}
		// Small pages, so that the server really makes the collector continue.
		if query := req.URL.Query(); query.Has("limit") {
			query.Set("limit", "4")
			req.URL.RawQuery = query.Encode()
		}
		return 0
	})
	r.awaitMore(3, sweeps, "result", "success")
	n.holds("annotated", "on-template", "csi", "pull", "cron", "managed", "projected", "env", "old-revision", "unlabelled", "labelled-false")
	r.await(3, deleted, "resource", "secrets", "dry_run", "false")
	r.await(2, deleted, "resource", "configmaps", "dry_run", "false")
	r.await(9, "edgeproxy_gc_objects", "verdict", "referenced")
	r.awaitLog("name=unreferenced")
	if sawData.Load() {
		t.Error("the collector fetched whole Secrets")
	}
}

func TestYoungObjectsStay(t *testing.T) {
	n := newNamespace(t)
	n.labelled("Secret", "young")
	c := collecting()
	c.GarbageCollector.MinimumAge.Duration = time.Hour
	r := start(t, c, nil)
	r.awaitMore(3, sweeps, "result", "success")
	r.await(1, "edgeproxy_gc_objects", "verdict", "young")
	n.holds("young")
}

func TestADryRunCountsOnceAndDeletesNothing(t *testing.T) {
	n := newNamespace(t)
	n.labelled("Secret", "garbage")
	c := collecting()
	c.GarbageCollector.DryRun = true
	r := start(t, c, nil)
	r.awaitMore(4, sweeps, "result", "success")
	r.await(1, deleted, "dry_run", "true")
	r.await(0, deleted, "dry_run", "false")
	n.holds("garbage")
}

func TestAnObjectGoesOnlyAfterTwoSweepsInARow(t *testing.T) {
	n := newNamespace(t)
	n.labelled("Secret", "garbage", "adopted", "recreated")
	sweep := newGate(t, listing(firstList))
	start(t, collecting(), sweep.intercept)
	sweep.hold()
	sweep.step(0)
	n.holds("garbage", "adopted", "recreated")

	n.apply("v1", "Pod", "p", refersTo("secret", "adopted"), "spec: {"+containers+"}")
	n.delete(core("secrets"), "recreated")
	n.labelled("Secret", "recreated")
	sweep.step(0)
	n.holds("adopted", "recreated")

	n.delete(core("pods"), "p")
	sweep.step(0)
	n.holds("adopted")
	sweep.step(0)
	n.holds()
}

func TestAnObjectThatChangesDuringTheSweepStays(t *testing.T) {
	n := newNamespace(t)
	n.labelled("Secret", "garbage", "edited", "recreated", "gone")
	end := newGate(t, listing(lastList))
	r := start(t, collecting(), end.intercept)
	end.hold()
	end.step(0)
	n.apply("v1", "Secret", "edited", collectable, "stringData: {a: b}")
	n.delete(core("secrets"), "gone")
	n.delete(core("secrets"), "recreated")
	n.labelled("Secret", "recreated")
	end.step(0)
	n.holds("edited", "recreated")
	r.await(2, sweeps, "result", "success")
	r.await(1, deleted)
}

func TestAFailedSweepDeletesNothingAndResetsTheCount(t *testing.T) {
	for _, fault := range []struct {
		path   string
		status int
	}{
		{lastList, http.StatusInternalServerError},
		{"/apis/apps/v1/deployments", http.StatusNotFound},
		{"/api/v1/secrets", http.StatusForbidden},
		{"/apis/monitoring.coreos.com", http.StatusServiceUnavailable},
	} {
		t.Run(fault.path, func(t *testing.T) {
			n := newNamespace(t)
			n.labelled("ConfigMap", "garbage")
			g := newGate(t, listing(fault.path))
			r := start(t, collecting(), g.intercept)
			g.hold()
			for _, status := range []int{0, fault.status, 0} {
				g.step(status)
				n.holds("garbage")
			}
			r.await(1, sweeps, "result", "failure")
			g.answer(0)
			r.await(1, deleted)
			n.holds()
		})
	}
}

func TestAForbiddenReferrerStopsEverySweep(t *testing.T) {
	define(t, "example.com", "v2", "rollouts", "Rollout")
	n := newNamespace(t)
	n.labelled("Secret", "garbage", "used")
	n.apply("example.com/v2", "Rollout", "r", "", "spec: {canary: {template: {spec: {volumes: [{secret: {secretName: used}}]}}}}")
	c := collecting()
	c.GarbageCollector.Referrers = []string{"rollouts.example.com", "absents.example.org"}
	r := start(t, c, nil)
	r.awaitMore(3, sweeps, "result", "failure")
	r.awaitLog("rollouts.example.com is forbidden")
	r.awaitLog("referrer=absents.example.org")
	n.holds("garbage", "used")

	proxy := rig.User("system:serviceaccount:kube-system:edgeproxy")
	rig.Check(t, cluster.Grant(t.Context(), "rollouts", proxy, rig.ReadRule("example.com", "rollouts")))
	t.Cleanup(func() { rig.Check(t, cluster.Unbind(context.Background(), "rollouts", proxy)) })
	r.awaitMore(3, sweeps, "result", "success")
	n.holds("used")
}

func TestABrokenGroupMattersOnlyIfItHoldsAReferrer(t *testing.T) {
	n := newNamespace(t)
	// The Service does not exist, so the API server has nowhere to send requests.
	rig.Check(t, cluster.Apply(t.Context(), `
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.broken.example.com}
spec: {group: broken.example.com, version: v1, groupPriorityMinimum: 1, versionPriority: 1, service: {namespace: default, name: absent}}
`))
	t.Cleanup(func() {
		rig.Must(cluster.Kubectl(context.Background(), "delete", "apiservice", "v1.broken.example.com"))(t)
	})
	rig.Eventually(t, func() error {
		return cluster.Client.Discovery().RESTClient().Get().AbsPath("/apis/broken.example.com").Do(t.Context()).Error()
	})
	n.labelled("Secret", "garbage")

	c := collecting()
	c.GarbageCollector.Referrers = []string{"things.broken.example.com"}
	r := start(t, c, nil)
	r.awaitMore(3, sweeps, "result", "failure")
	r.stop()
	n.holds("garbage")

	start(t, collecting(), nil).await(1, deleted)
	n.holds()
}

func TestOneFailedDeleteDoesNotStopTheRest(t *testing.T) {
	n := newNamespace(t)
	n.labelled("Secret", "a-stuck", "b", "c", "d", "e", "f", "g")
	var mended atomic.Bool
	r := start(t, collecting(), func(req *http.Request) int {
		if req.Method == http.MethodDelete && strings.HasSuffix(req.URL.Path, "/a-stuck") && !mended.Load() {
			return http.StatusInternalServerError
		}
		return 0
	})
	r.await(6, deleted)
	r.awaitMore(1, "edgeproxy_gc_delete_errors_total")
	n.holds("a-stuck")
	mended.Store(true)
	r.await(7, deleted)
}
