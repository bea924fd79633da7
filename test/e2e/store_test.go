package e2e

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"go.etcd.io/bbolt"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"edgeproxy.io/edgeproxy/test/rig"
)

// putSecret gives a Secret a new value, and returns that as JSON holds it.
func (s *site) putSecret(name string) string {
	s.Helper()
	value := base64.StdEncoding.EncodeToString([]byte(rand.Text()))
	s.apply("apiVersion: v1\nkind: Secret\nmetadata: {namespace: NAMESPACE, name: %s}\ndata: {value: %s}", name, value)
	return value
}

func TestWhatIsRevokedLeavesTheDisk(t *testing.T) {
	s := newSite(t, "accessRecheck: 1s")
	e := s.join(nil)
	revoke := s.grant(e.user(), rig.ReadRule("", "configmaps", "secrets"))
	value := rand.Text()
	s.put("a", value)
	s.awaitValues(e.Clients, "a="+value)
	f := s.followConfigMaps(e.Clients)

	rotated, fetched := s.putSecret("watched"), s.putSecret("fetched")
	s.get(e.Clients, s.core("secrets/fetched")).is(http.StatusOK)
	s.await(e.Clients, s.core("secrets?fieldSelector=metadata.name%3Dwatched"), http.StatusOK, rotated)
	s.awaitOnDisk(e, rotated, true)
	watched := s.putSecret("watched")
	s.awaitOnDisk(e, rotated, false)
	for _, text := range []string{value, watched, fetched} {
		s.awaitOnDisk(e, text, true)
	}

	revoke()
	if err := f.end(); !apierrors.IsForbidden(err) {
		t.Errorf("the watch ended with %v, want 403", err)
	}
	for _, text := range []string{value, watched, fetched} {
		s.awaitOnDisk(e, text, false)
	}
	s.get(e.Clients, s.core("configmaps")).is(http.StatusForbidden)
	s.cut(e)
	s.get(e.Clients, s.core("secrets/fetched")).is(http.StatusServiceUnavailable)
}

func TestWhatIsUnusedLeavesTheDisk(t *testing.T) {
	s := newSite(t, "")
	e := s.joinWriter(nil, "--linger", "5s")
	s.grant(e.user(), rig.ReadRule("", "secrets")) // so that no loss of access is the cause
	secret, value := s.putSecret("pull"), rand.Text()
	pod := s.schedule("app", e.Node, "pull")
	s.await(e.Clients, ownPods(e.Node), http.StatusOK, "app")
	s.await(e.Clients, s.core("secrets?fieldSelector=metadata.name%3Dpull"), http.StatusOK, secret)
	token := s.podToken(e, pod)
	f := s.followConfigMaps(e.Clients)
	s.put("a", value)
	s.awaitOnDisk(e, value, true)

	f.watch.Stop()
	s.awaitOnDisk(e, value, false)
	// These have been without a reader for longer, but starting the pod takes them.
	s.same("the pod's Secret and token are on disk", s.onDisk(e, secret) && s.onDisk(e, token), true)

	s.send(cluster.Clients, http.MethodDelete, s.core("pods/app?gracePeriodSeconds=0"), "").is(http.StatusOK)
	s.awaitOnDisk(e, secret, false)
	s.awaitOnDisk(e, token, false)
	s.awaitMetric(s.proxy.Admin, 1, "edgeproxy_subscriptions")
}

func TestUnusableStores(t *testing.T) {
	s := newSite(t, "")
	e, value := s.joinWriter(nil), rand.Text()
	file := filepath.Join(e.DataDir, "store.db")
	s.put("a", value)
	stop := func(s *site) []byte {
		s.awaitValues(e.Clients, "a="+value)
		rig.Check(s, e.Stop(s.Context()))
		return rig.Must(os.ReadFile(file))(s)
	}
	for _, name := range []string{"store.db", "kubeconfig"} {
		s.same("the mode of "+name, rig.Must(os.Stat(filepath.Join(e.DataDir, name)))(t).Mode(), "-rw-------")
	}

	for name, damage := range map[string]func([]byte) []byte{
		"cut short":      func(data []byte) []byte { return data[:os.Getpagesize()*5/2] },
		"overwritten":    func(data []byte) []byte { return []byte(noise(len(data))) },
		"changed record": func(data []byte) []byte { return bytes.ReplaceAll(data, []byte(value), []byte(rand.Text())) },
	} {
		s.run(name, func(s *site) {
			damaged := damage(stop(s))
			rig.Check(s, os.WriteFile(file, damaged, 0o600))
			e.link.Cut()
			logged := len(e.Log())
			rig.Check(s, e.Restart(s.Context()))
			s.get(e.Clients, s.core("configmaps")).is(http.StatusServiceUnavailable)
			s.contains("the log", e.Log()[logged:], "store.db.damaged")
			s.same("the file was set aside", bytes.Equal(rig.Must(os.ReadFile(file+".damaged"))(s), damaged), true)
			s.restore(e)
		})
	}

	stop(s)
	db := rig.Must(bbolt.Open(file, 0o600, nil))(t)
	rig.Check(t, db.Update(func(tx *bbolt.Tx) error { return tx.Bucket([]byte("meta")).Put([]byte("format"), []byte("999")) }))
	rig.Check(t, db.Close())
	newer := rig.Must(os.ReadFile(file))(t)
	rig.Check(t, e.Start())
	s.same("the agent's end", e.Wait(t.Context()), "exit status 1")
	s.contains("the log", e.Log(), "written by a newer release")
	s.same("the newer file is untouched", bytes.Equal(rig.Must(os.ReadFile(file))(t), newer), true)
}
