package local

import (
	"testing"
	"time"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
)

// restartedWithOldWord has read from its disk that the pod "a" is not ready, and the cluster says that it is.
func restartedWithOldWord(t *testing.T) *node {
	n := newNode(t)
	stored := report{UID: "a", Status: new(running(false, "10.0.0.1"))}
	if err := n.Load(reportPrefix+key("a").String(), []byte(disk.JSON(stored))); err != nil {
		t.Fatal(err)
	}
	n.upstream("a", running(true, "10.0.0.2"))
	return n
}

func TestAStoredWordYieldsToAStatusThatKubeletLetsStand(t *testing.T) {
	n := restartedWithOldWord(t)
	n.KubeletIdled(consentTime-time.Second, true)
	n.upstream("a", running(true, "10.0.0.3"))
	if changed := n.KubeletIdled(consentTime-time.Second, true); len(changed) > 0 || n.Pods()[0].Ready {
		t.Fatalf("it yielded before kubelet could object: %+v", n.Pods())
	}
	n.upstream("a", running(true, "10.0.0.3")) // only the rest of the pod changes
	changed := n.KubeletIdled(time.Second, true)
	if state := n.Pods()[0]; len(changed) != 1 || !state.Ready || state.Unreported || state.Status.PodIP != "10.0.0.3" {
		t.Fatalf("%v changed, and the state is %+v", changed, state)
	}

	n.upstream("a", running(false, "10.0.0.3"))
	if n.KubeletIdled(time.Hour, true); !n.Pods()[0].Ready {
		t.Error("the word is in doubt a second time")
	}
}

func TestSilenceIsNotAlwaysConsent(t *testing.T) {
	for name, event := range map[string]func(*node){
		"kubelet has made a call": func(n *node) { n.Presume(key("a"), nil) },
		"the copy has a verdict":  func(n *node) { n.upstream("a", silenced("10.0.0.2")) },
		"the machine has booted":  (*node).reboot,
	} {
		n := restartedWithOldWord(t)
		event(n)
		if changed := n.KubeletIdled(time.Hour, true); len(changed) > 0 || n.Pods()[0].Ready {
			t.Errorf("%s, and the state is %+v", name, n.Pods())
		}
	}
}
