package local

import (
	"testing"
	"time"
)

func TestAReportLastsUntilTheClusterAgrees(t *testing.T) {
	n := newNode(t)
	n.upstream("a", running(true, "10.0.0.1"))
	n.kubelet("a", running(false, "10.0.0.1"))
	if dropped := n.pass(time.Hour); len(dropped) > 0 || n.Pods()[0].Ready || !n.Pods()[0].Unreported {
		t.Fatalf("while the cluster disagrees, %v were dropped and the state is %+v", dropped, n.Pods())
	}
	n.upstream("a", running(false, "10.0.0.1"))
	if dropped := n.pass(settleTime - time.Second); len(dropped) > 0 {
		t.Error("it was dropped before the endpoint controllers could follow")
	}
	if dropped := n.Sweep(time.Hour, func(namespace string) bool { return namespace == "ns" }); len(dropped) > 0 {
		t.Error("it was dropped although the endpoints have not followed")
	}
	if dropped := n.pass(time.Second); len(dropped) != 1 || n.Pods()[0].Ready || n.Pods()[0].Unreported {
		t.Errorf("in the end %v were dropped and the state is %+v", dropped, n.Pods())
	}
}

func TestADeliveredReportYieldsOnceKubeletHasHadTimeToRepair(t *testing.T) {
	n := newNode(t)
	n.upstream("a", running(false, "10.0.0.1"))
	n.Report(Report{Pod: key("a"), UID: "a", Status: running(false, "10.0.0.1"), Delivered: true})
	n.pass(settleTime - time.Second)
	n.upstream("a", running(true, "10.0.0.1"))
	if n.pass(settleTime - time.Second); n.Pods()[0].Ready {
		t.Error("the cluster's copy replaced the report early")
	}
	if n.pass(time.Second); !n.Pods()[0].Ready {
		t.Error("the report outlasts a kubelet that does not stand by it")
	}
}

func TestARepeatedReportIsNotWritten(t *testing.T) {
	n := newNode(t)
	n.upstream("a", running(true, "10.0.0.1"))
	first, writes := n.kubelet("a", running(false, "10.0.0.1")), n.disk.writes
	if second := n.kubelet("a", running(false, "10.0.0.1")); !first || second || n.disk.writes != writes {
		t.Errorf("the reports were new: %t, %t; the second made %d writes", first, second, n.disk.writes-writes)
	}
}

func TestAPresumedStatusIsStoredAndNotServed(t *testing.T) {
	for name, end := range map[string]func(*node){
		"a patch":  func(n *node) { n.Presume(key("a"), nil) },
		"a report": func(n *node) { n.kubelet("a", running(true, "10.0.0.1")) },
		"a reboot": (*node).reboot,
	} {
		n := newNode(t)
		n.upstream("a", running(true, "10.0.0.1"))
		n.kubelet("a", running(false, "10.0.0.1"))
		writes := n.disk.writes
		n.Presume(key("a"), new(running(true, "10.0.0.1")))
		if len(n.Presumed()) != 1 || n.disk.writes == writes || n.Pods()[0].Ready {
			t.Errorf("%d writes left %+v presumed, and the state %+v", n.disk.writes-writes, n.Presumed(), n.Pods())
		}
		if end(n); len(n.Presumed()) > 0 {
			t.Errorf("it outlasts %s", name)
		}
	}
}
