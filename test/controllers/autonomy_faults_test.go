package controllers

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

func TestAutonomyDistrustsBadAnnotations(t *testing.T) {
	a := newAutonomyTest(t)
	a.addNode("edge", autonomySelects)
	a.addPod("source", "edge", "", outageTolerations(5, 5))
	a.addPod("damaged", "edge", "", "")
	a.addPod("mistyped", "edge", "annotations: {edgeproxy.io/autonomy: 'no'}", "")
	r := a.start(time.Hour, nil)
	const hour = "not-ready=3600 unreachable=3600"
	a.tolerate(hour, "source", "damaged", "mistyped")

	copied := fmt.Sprintf("annotations: {%s: %q}", originalTolerations, a.getPod("source").Annotations[originalTolerations])
	a.addPod("copy", "edge", copied, outageTolerations(3600, 20))
	a.patchPod("damaged", "metadata: {annotations: {"+originalTolerations+": '{'}}")
	a.warned("Pod/copy:InvalidOriginalTolerations", "Pod/damaged:InvalidOriginalTolerations", "Pod/mistyped:InvalidAutonomyAnnotation")
	a.tolerate(hour, "copy")

	a.patchNode("edge", "metadata: {"+autonomyDeselects+"}")
	a.tolerate("not-ready=5 unreachable=5", "source")
	a.tolerate("not-ready=3600 unreachable=20", "copy")
	r.await(0, autonomyPods)
	a.tolerate(hour, "damaged")
}

func TestAutonomyLetsNoTypoEvict(t *testing.T) {
	a := newAutonomyTest(t)
	a.addNode("edge", autonomySelects+", annotations: {"+autonomyDuration+": '0'}")
	a.addPod("p", "edge", "", "")
	r := a.start(time.Hour, nil)
	a.tolerate(unlimitedTolerations, "p")
	a.patchNode("edge", "spec: {taints: [{key: node.kubernetes.io/unreachable, effect: NoExecute}]}")
	a.setDuration("edge", "7d")
	a.awaitNodeWarning("edge", "InvalidAutonomyDuration", `"7d"`)
	// A pod without any autonomy still gets some. Once its pause is over, so would p's be.
	a.addPod("new", "edge", "", "")
	a.tolerate(unlimitedTolerations, "new")
	a.addNode("witness", autonomySelects)
	a.patchNode("witness", "spec: {taints: [{key: node.kubernetes.io/unreachable, effect: NoExecute}]}")
	a.addPod("witness", "witness", "", "")
	a.tolerate("not-ready=3600 unreachable=3600", "witness")
	a.tolerate(unlimitedTolerations, "p")

	a.patchNode("edge", "spec: {taints: null}")
	a.tolerate("not-ready=3600 unreachable=3600", "p", "new")
	r.await(0, autonomySyncs, "result", "failure")
}

func TestAutonomyWaitsForAMissingNode(t *testing.T) {
	a := newAutonomyTest(t)
	r := a.start(0, nil)
	a.addPod("p", "edge", "", "")
	a.addPod("opted-in", "absent", "labels: {app-offline.kubeedge.io: autonomy}", "")
	a.tolerate(unlimitedTolerations, "opted-in")
	a.addNode("edge", autonomySelects)
	a.tolerate(unlimitedTolerations, "p")
	r.await(2, autonomyPods)

	before := r.metric(autonomySyncs)
	rig.Check(t, cluster.Client.CoreV1().Nodes().Delete(t.Context(), a.nodeName("edge"), atOnce()))
	r.awaitAutonomySyncs(before + 1)
	a.requirePatches(2)
	a.addNode("edge", "")
	a.tolerate(stockTolerations, "p")
	a.delete(core("pods"), "opted-in")
	r.await(0, autonomyPods)
}

func TestAutonomySetsNoLimitFromAStaleNode(t *testing.T) {
	a := newAutonomyTest(t)
	a.addNode("edge", "")
	stale := a.start(0, func(req *http.Request) int {
		if req.URL.Path == "/api/v1/nodes" && req.URL.Query().Has("watch") {
			<-req.Context().Done()
		}
		return 0
	})
	stale.awaitLog("syncing tolerations")
	a.addPod("p", "edge", "labels: {app-offline.kubeedge.io: autonomy}", "")
	a.tolerate(unlimitedTolerations, "p")
	a.patchNode("edge", "metadata: {"+autonomySelects+"}")
	before := stale.metric(autonomySyncs, "result", "conflict")
	a.patchPod("p", "metadata: {labels: null}")
	rig.Eventually(t, func() error {
		if stale.metric(autonomySyncs, "result", "conflict") < before+2 && a.patches.Load() == 1 {
			return errors.New("the pod has not been checked twice")
		}
		return nil
	})
	a.requirePatches(1)
}

func TestAutonomyWritesOnlyToWhatItRead(t *testing.T) {
	a := newAutonomyTest(t)
	a.addNode("edge", autonomySelects)
	a.addNode("cloud", "")
	a.addPod("p", "edge", "", "")
	g := newGate(t, func(req *http.Request) bool { return req.Method == http.MethodPatch })
	// The cache never hears of a change to a pod.
	r := a.start(0, func(req *http.Request) int {
		if req.URL.Path == "/api/v1/pods" && req.URL.Query().Has("watch") {
			<-req.Context().Done()
		}
		return g.intercept(req)
	})
	g.hold()
	a.patchPod("p", "status: {phase: Running}", "status")
	g.step(0)
	g.answer(0)
	a.tolerate(unlimitedTolerations, "p")
	if phase := a.getPod("p").Status.Phase; phase != "Running" {
		t.Errorf("the phase is %s", phase)
	}
	r.await(1, autonomyWrites)

	before := r.metric(autonomySyncs, "result", "success")
	a.setDuration("edge", "1h")
	g.hold()
	a.delete(core("pods"), "p")
	a.addPod("p", "cloud", "", outageTolerations(7, 7))
	g.answer(0)
	r.awaitAutonomySyncs(before+1, "result", "success")
	if pod := a.getPod("p"); tolerationsOf(pod) != "not-ready=7 unreachable=7" || len(pod.Annotations) > 0 {
		t.Errorf("the new pod tolerates %q and has %v", tolerationsOf(pod), pod.Annotations)
	}
}

// demandLimits has admission refuse an unlimited toleration in the test's namespace, until lift is called.
func (a autonomyTest) demandLimits() (lift func()) {
	t := a.t
	rig.Check(t, cluster.Apply(t.Context(), strings.ReplaceAll(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: $NAME}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $NAME}}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE]}]
  validations: [{expression: "object.spec.tolerations.all(t, has(t.tolerationSeconds))", message: needs a limit}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: $NAME}
spec: {policyName: $NAME, validationActions: [Deny]}`, "$NAME", a.name)))
	a.addPod("probe", "", "", "")
	rig.Eventually(t, func() error {
		pod := a.getPod("probe")
		pod.Spec.Tolerations[0].TolerationSeconds = nil
		_, err := cluster.Client.CoreV1().Pods(a.name).Update(t.Context(), pod, metav1.UpdateOptions{DryRun: []string{metav1.DryRunAll}})
		if !strings.Contains(fmt.Sprint(err), "needs a limit") {
			return errors.Join(errors.New("the policy is not in force"), err)
		}
		return nil
	})
	lift = sync.OnceFunc(func() {
		rig.Check(t, cluster.Client.AdmissionregistrationV1().ValidatingAdmissionPolicyBindings().Delete(context.Background(), a.name, atOnce()))
	})
	t.Cleanup(lift)
	return lift
}

func TestAutonomyReportsARefusalAndRetries(t *testing.T) {
	a := newAutonomyTest(t)
	lift := a.demandLimits()
	a.addNode("edge", autonomySelects)
	a.addNode("tainted", autonomySelects+", annotations: {"+autonomyDuration+": 1h}")
	a.patchNode("tainted", "spec: {taints: [{key: node.kubernetes.io/unreachable, effect: NoExecute}]}")
	a.addPod("refused", "edge", "", "")
	a.addPod("limited", "tainted", "", "")
	began := time.Now()
	r := a.start(0, nil)
	a.warned("Pod/refused:TolerationsNotUpdated", "Pod/limited:TolerationsNotUpdated")
	r.awaitLog("needs a limit")
	a.tolerate("not-ready=3600 unreachable=3600", "limited")
	r.awaitMore(2, autonomySyncs, "result", "failure")
	// The waits double from 100 ms, so a slow machine only makes this easier to meet.
	if tries, most := r.metric(autonomySyncs, "result", "failure"), 1+math.Log2(1+10*time.Since(began).Seconds()); tries > most {
		t.Errorf("%g tries, want at most %g", tries, most)
	}
	lift()
	a.tolerate(unlimitedTolerations, "refused")
}

func TestAutonomyReportsAWriteThatAdmissionUndoes(t *testing.T) {
	a := newAutonomyTest(t)
	webhook := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		var review admissionv1.AdmissionReview
		if err := json.NewDecoder(req.Body).Decode(&review); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		review.Response = &admissionv1.AdmissionResponse{
			UID: review.Request.UID, Allowed: true, PatchType: new(admissionv1.PatchTypeJSONPatch),
			Patch: []byte(`[{"op": "add", "path": "/spec/tolerations/1/tolerationSeconds", "value": 600}]`),
		}
		_ = json.NewEncoder(w).Encode(review)
	}))
	defer webhook.Close()
	rig.Check(t, cluster.Apply(t.Context(), fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: %[1]s}
webhooks:
  - name: limit.edgeproxy.test
    clientConfig: {url: %[2]q, caBundle: %[3]s}
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
    rules: [{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}]
    sideEffects: None
    admissionReviewVersions: [v1]`, a.name, webhook.URL,
		base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: webhook.Certificate().Raw})))))
	t.Cleanup(func() {
		rig.Check(t, cluster.Client.AdmissionregistrationV1().MutatingWebhookConfigurations().Delete(context.Background(), a.name, atOnce()))
	})
	a.addNode("edge", autonomySelects)
	a.addPod("p", "edge", "", "")
	rig.Eventually(t, func() error {
		a.patchPod("p", "{}")
		return same([]string{tolerationsOf(a.getPod("p"))}, []string{"not-ready=300 unreachable=600"})
	})

	r := a.start(0, nil)
	a.warned("Pod/p:TolerationsNotUpdated")
	a.tolerate("not-ready unreachable=600", "p")
	version := a.getPod("p").ResourceVersion
	r.awaitMore(2, autonomySyncs, "result", "failure")
	if now := a.getPod("p").ResourceVersion; now != version {
		t.Errorf("the retries change the pod, from version %s to %s", version, now)
	}
}
