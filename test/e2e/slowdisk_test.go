package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/watch"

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
