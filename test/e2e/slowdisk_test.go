package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"edgeproxy.io/edgeproxy/internal/wire/agentstatus"
	"edgeproxy.io/edgeproxy/test/rig"
)

const slowDiskMetric = "edgeproxy_agent_store_slow"

// joinWithDisk is joinWriter for an agent whose files are on a disk that can be slowed.
func (s *site) joinWithDisk() *edge {
	s.Helper()
	e := s.joinWriter(nil)
	e.Kill()
	e.Disk = rig.NewDisk(e.DataDir, filepath.Dir(cluster.CA.CertFile), filepath.Dir(e.Cert.CertFile))
	rig.Check(s, e.Restart(s.Context()))
	rig.Check(s, e.AwaitReady(s.Context()))
	return e
}

// The disk never answers, so whatever waits for it fails.
func TestNoRequestHangsWithTheDisk(t *testing.T) {
	s := newSite(t, "")
	e := s.joinWithDisk()
	s.put("a", "1")
	s.awaitValues(e.Clients, "a=1")
	f := s.followConfigMaps(e.Clients)
	s.awaitMetric(e.Admin, 0, slowDiskMetric)
	logged := len(e.Log())

	e.Disk.Hang()
	s.put("a", "2")
	f.expect(watch.Modified, "a")
	s.same("the metric", s.metric(e.Admin, slowDiskMetric), 1)
	s.send(e.Clients, http.MethodPost, s.core("configmaps"), configMapJSON("b", "written-while-hung")).is(http.StatusCreated)
	f.expect(watch.Added, "b")
	s.get(e.Clients, s.core("configmaps/b")).is(http.StatusOK)
	s.get(e.Clients, s.core("configmaps?labelSelector=new!%3Dselector")).is(http.StatusOK, "written-while-hung")
	s.get(e.Clients, agentstatus.Path).is(http.StatusOK)

	// A new link looks at the certificate files, and at the CA's if it has not for a second.
	for began, last := time.Now(), false; !last; {
		last = time.Since(began) > time.Second
		s.cut(e)
		s.restore(e)
	}
	s.put("a", "3")
	f.expect(watch.Modified, "a")

	e.Disk.Restore()
	s.awaitMetric(e.Admin, 0, slowDiskMetric)
	s.awaitOnDisk(e, "written-while-hung", true)
	s.contains("the log", e.Log()[logged:], "the disk is slow")
	rig.Check(t, e.AwaitLog(t.Context(), "the disk is prompt again"))
}

func TestASteadilySlowDiskIsNotWaitedFor(t *testing.T) {
	s := newSite(t, "")
	e := s.joinWithDisk()
	f := s.followConfigMaps(e.Clients)
	s.awaitMetric(e.Admin, 0, slowDiskMetric)
	logged := len(e.Log())

	e.Disk.SetDelay(30 * time.Millisecond) // no write of the journal takes long enough by itself
	for i := range 60 {
		name := fmt.Sprint("object-", i)
		s.put(name, "1")
		f.expect(watch.Added, name)
	}
	s.same("the metric", s.metric(e.Admin, slowDiskMetric), 1)
	s.same("the warnings", strings.Count(e.Log()[logged:], "the disk is slow"), 1)
}

// The delay is too short for the disk to count as slow, and long enough for a kill
// to overtake a journal that nobody waits for.
func TestAKillLosesNothingThatWasShown(t *testing.T) {
	s := newSite(t, "")
	e := s.joinWithDisk()
	s.put("a", "first")
	for attempt, proven := 0, 0; proven < 3; attempt++ {
		if attempt == 20 {
			t.Fatal("the disk kept counting as slow")
		}
		value := fmt.Sprint("value-", attempt)
		f := s.followConfigMaps(e.Clients)
		s.awaitMetric(e.Admin, 0, slowDiskMetric)
		logged := len(e.Log())
		e.Disk.SetDelay(40 * time.Millisecond)
		s.put("a", value)
		for seen := ""; seen != value; {
			_, object := f.next()
			seen = dataOf(object, "value")
		}
		e.Kill()
		slow := strings.Contains(e.Log()[logged:], "the disk is slow") // as it may be on a loaded machine

		e.link.Cut()
		e.Disk.Restore()
		rig.Check(t, e.Restart(t.Context()))
		if !slow {
			s.get(e.Clients, s.core("configmaps")).is(http.StatusOK, value)
			proven++
		}
		s.restore(e)
	}
}

// The cluster has the word that is lost, so kubelet has no cause to repeat it.
func TestAWordThatAKillLostIsRecovered(t *testing.T) {
	b := newBacked(t)
	b.Disk = rig.NewDisk(b.DataDir)
	rig.Check(t, b.Restart(t.Context()))
	b.cut(b.edge)
	b.report(b.Clients, "own", statusPatch(corev1.ConditionFalse, "10.0.0.9")).is(http.StatusServiceUnavailable)
	b.awaitOnDisk(b.edge, "10.0.0.9", true)
	b.restore(b.edge)

	b.Disk.Hang()
	b.await(b.Clients, b.slices, http.StatusOK, "10.0.0.9")
	b.report(b.Clients, "own", statusPatch(corev1.ConditionFalse, "10.0.0.8")).is(http.StatusOK)
	b.report(b.Clients, "own", statusPatch(corev1.ConditionTrue, "10.0.0.1")).is(http.StatusOK)
	b.Kill()
	b.Disk = nil
	rig.Check(t, b.Restart(t.Context()))
	b.same("the endpoints after the kill", b.served(), `[["10.0.0.9",false],["10.0.0.2",true]]`)

	config := rest.CopyConfig(b.Config)
	config.UserAgent = kubeletAgent
	pods := rig.Must(kubernetes.NewForConfig(config))(t).CoreV1().Pods("")
	defer rig.Must(pods.Watch(t.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=" + b.Node}))(t).Stop()
	rig.Eventually(t, func() error { return differs("the endpoints", b.served(), allReady) })
}
