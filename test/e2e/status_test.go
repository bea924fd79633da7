package e2e

import (
	"fmt"
	"net/http"
	"testing"

	"edgeproxy.io/edgeproxy/internal/wire/agentstatus"
	"edgeproxy.io/edgeproxy/test/rig"
)

// containerStatus is kubelet's patch for the pods of site.schedule.
const containerStatus = `{"metadata":{"uid":%q},"status":{"phase":"Running","podIP":"10.0.0.7","podIPs":[{"ip":"10.0.0.7"}],
	"conditions":[{"type":"Ready","status":%q,"reason":"Probed"}],
	"containerStatuses":[{"name":"main","image":"example.com/app","imageID":"",%s}]}}`

func TestStatusCommand(t *testing.T) {
	s := newSite(t, "")
	e := s.join(nil)
	pod := s.schedule("app", e.Node)
	s.await(e.Clients, ownPods(e.Node), http.StatusOK, "app")
	tell := func(ready, container string) reply {
		s.await(e.Clients, s.core("pods/app"), http.StatusOK)
		return s.patch(e.Clients, s.core("pods/app/status"), strategicPatch, fmt.Sprintf(containerStatus, pod.UID, ready, container))
	}
	awaitPod := func(want agentstatus.Pod) (report agentstatus.Report) {
		t.Helper()
		want.Namespace, want.Name, want.Containers, want.Address = s.namespace, "app", 1, "10.0.0.7"
		rig.Eventually(t, func() error {
			report = rig.Must(e.Status(t.Context()))(t)
			return differs("the pods", report.Pods, []agentstatus.Pod{want})
		})
		return report
	}

	tell("True", `"ready":true,"restartCount":0,"state":{"running":{}}`).is(http.StatusOK)
	online := awaitPod(agentstatus.Pod{Ready: true, ReadyContainers: 1, Status: "Running"})
	s.same("the node", online.Node, e.Node)
	s.same("the link", online.Link, agentstatus.Link{Connected: true, Since: online.Link.Since})
	s.same("the store", online.Store, agentstatus.Store{Collections: 1, Objects: 1, Bytes: max(online.Store.Bytes, 1)})
	s.same("the expiry", float64(online.Certificate.Expires.Unix()), s.metric(e.Admin, "edgeproxy_agent_certificate_expiry_timestamp_seconds"))
	s.get(s.account(e, "app"), agentstatus.Path).is(http.StatusForbidden)
	s.get(rig.Must(e.WithToken(""))(t), agentstatus.Path).is(http.StatusUnauthorized)

	s.cut(e)
	s.send(e.Clients, http.MethodPost, s.core("events"), `{"metadata":{"name":"crash"}}`).is(http.StatusServiceUnavailable)
	tell("False", `"ready":false,"restartCount":3,"state":{"waiting":{"reason":"CrashLoopBackOff"}}`).is(http.StatusServiceUnavailable)
	offline := awaitPod(agentstatus.Pod{Status: "CrashLoopBackOff", Restarts: 3, Unreported: true})
	if link := offline.Link; link.Connected || link.Error == "" || link.Since.Before(online.Link.Since) {
		t.Errorf("the link should be down, with a reason: %+v", link)
	}
	text := rig.Must(e.StatusText(t.Context()))(t)
	for _, want := range []string{"down for", "1 queued", "0/1     CrashLoopBackOff   3"} {
		s.contains("the text", text, want)
	}

	e.Kill()
	_, err := e.StatusText(t.Context())
	s.contains("the error", fmt.Sprint(err), "exit status 1: error: the agent is not running")
}

func TestStatusOfAnAgentThatCannotEnrol(t *testing.T) {
	s := newSite(t, "")
	agent := s.proxy.NewAgent(t, rig.AgentOptions{Node: unique("node"), BootstrapToken: "abcdef.0123456789abcdef", NoWait: true})
	rig.Eventually(t, func() error { _, err := agent.Status(t.Context()); return err })
	text := rig.Must(agent.StatusText(t.Context()))(t)
	for _, want := range []string{"down for", "Certificate:  none: node " + agent.Node + " has no certificate yet", "none known"} {
		s.contains("the text", text, want)
	}
}
