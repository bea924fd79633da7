package e2e

import (
	"crypto/rand"
	"net/http"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/watch"

	"edgeproxy.io/edgeproxy/test/rig"
)

// startPod does for a new pod what kubelet would, and returns the pod's clients.
func (s *site) startPod(e *edge, name string) (*corev1.Pod, *rig.Clients) {
	s.Helper()
	pod := s.schedule(name, e.Node)
	s.await(e.Clients, ownPods(e.Node), http.StatusOK, string(pod.UID))
	return pod, rig.Must(e.WithToken(s.podToken(e, pod)))(s)
}

// podUser is whom the site's pods run as.
func (s *site) podUser() rbacv1.Subject {
	return rig.User("system:serviceaccount:" + s.namespace + ":default")
}

func (s *site) removePod(name string) {
	s.Helper()
	s.send(cluster.Clients, http.MethodDelete, s.core("pods/"+name+"?gracePeriodSeconds=0"), "").is(http.StatusOK)
}

// outlastLinger waits until something that is read now, and by no pod, has left the disk.
func (s *site) outlastLinger(e *edge) {
	s.Helper()
	name, value := unique("canary"), rand.Text()
	s.put(name, value)
	s.get(s.account(e, name, rig.ReadRule("", "configmaps")), s.core("configmaps/"+name)).is(http.StatusOK)
	s.awaitOnDisk(e, value, true)
	s.awaitOnDisk(e, value, false)
}

func TestWhatALivingPodHasReadStays(t *testing.T) {
	s := newSite(t, "accessRecheck: 1s")
	e := s.join(nil, "--linger", "3s")
	s.grant(s.podUser(), rig.ReadRule("", "pods", "pods/status", "configmaps", "services"), rig.ReadRule("absent.example.com", "widgets"),
		rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"serviceaccounts"}, Verbs: []string{"list"}})
	revoke := s.grant(s.podUser(), rig.ReadRule("", "secrets"))
	own, theirs, secret := rand.Text(), rand.Text(), s.putSecret("listed")
	s.put("own", own)
	s.put("theirs", theirs)
	s.account(e, "second")
	s.publish()
	_, app := s.startPod(e, "app")
	_, other := s.startPod(e, "other")

	reads := []struct {
		path string
		code int
		text string
	}{
		{s.core("pods/app"), http.StatusOK, `"name":"app"`},
		{s.core("pods/app/status"), http.StatusOK, `"name":"app"`},
		{s.core("configmaps/own"), http.StatusOK, own},
		{s.core("configmaps/absent"), http.StatusNotFound, "not found"},
		{s.core("services"), http.StatusOK, `"name":"web"`},
		{s.core("services/web?resourceVersion=0"), http.StatusOK, `"name":"web"`},
		// These two are forwarded, for want of the right to watch. The second has pages.
		{s.core("serviceaccounts?fieldSelector=metadata.name%3Dsecond"), http.StatusOK, `"name":"second"`},
		{s.core("serviceaccounts?limit=1"), http.StatusOK, `"name":"default"`},
		{s.grouped("absent.example.com/v1", "widgets"), http.StatusNotFound, "NotFound"},
		{s.grouped("absent.example.com/v1", "widgets?watch=true"), http.StatusNotFound, "NotFound"},
		{"/apis/absent.example.com/v1", http.StatusNotFound, ""},
		{"/version", http.StatusOK, "gitVersion"},
		{"/openapi/v3", http.StatusOK, "paths"},
		{"/.well-known/openid-configuration", http.StatusOK, "issuer"},
		{"/openid/v1/jwks", http.StatusOK, "keys"},
	}
	readAll := func() {
		t.Helper()
		for _, r := range reads {
			if err := s.get(app, r.path).mismatch(r.code, r.text); err != nil {
				t.Error(err)
			}
		}
	}
	readAll()
	s.get(app, s.core("secrets")).is(http.StatusOK, secret)
	s.get(other, s.core("configmaps/theirs")).is(http.StatusOK)
	s.awaitOnDisk(e, theirs, true)
	s.patch(e.Clients, s.core("pods/app/status"), strategicPatch, `{"status":{"message":"by kubelet"}}`).is(http.StatusOK)

	// From here on the agent knows the pods only from its disk.
	rig.Check(t, e.Restart(t.Context()))
	rig.Check(t, e.AwaitReady(t.Context()))
	s.removePod("other")
	s.awaitOnDisk(e, theirs, false)
	s.outlastLinger(e)
	s.same("the listed Secret is on disk", s.onDisk(e, secret), true)
	revoke()
	s.awaitOnDisk(e, secret, false)

	s.cut(e)
	rig.Check(t, e.Restart(t.Context()))
	readAll()
	s.get(app, s.core("pods/app")).is(http.StatusOK, "by kubelet")
	s.get(app, s.core("serviceaccounts?limit=1")).is(http.StatusOK, `"name":"second"`)
	s.get(app, s.core("configmaps/unread")).is(http.StatusServiceUnavailable)

	s.restore(e)
	s.removePod("app")
	s.awaitOnDisk(e, own, false)
	s.awaitMetric(e.Admin, 1, "edgeproxy_agent_subscriptions")
}

func TestWhatKubeletHasReadForAVolumeStays(t *testing.T) {
	s := newSite(t, "")
	e, volume, secret := s.join(nil, "--linger", "3s"), unique("volume"), s.putSecret("stage")
	s.apply(`
apiVersion: v1
kind: PersistentVolume
metadata: {name: %[1]s}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  claimRef: {namespace: NAMESPACE, name: data}
  csi: {driver: %[1]s.example.com, volumeHandle: one, nodeStageSecretRef: {namespace: NAMESPACE, name: stage}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {namespace: NAMESPACE, name: data}
spec: {volumeName: %[1]s, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: v1
kind: Pod
metadata: {namespace: NAMESPACE, name: app}
spec:
  nodeName: %[2]s
  containers: [{name: main, image: example.com/app}]
  volumes:
    - {name: a, persistentVolumeClaim: {claimName: data}}
    - {name: b, configMap: {name: optional, optional: true}}`, volume, e.Node)
	s.await(e.Clients, ownPods(e.Node), http.StatusOK, "app")
	reads := map[string]int{
		s.core("persistentvolumeclaims/data"):                           http.StatusOK,
		"/api/v1/persistentvolumes/" + volume:                           http.StatusOK,
		s.core("secrets/stage"):                                         http.StatusOK,
		s.core("configmaps/optional"):                                   http.StatusNotFound,
		"/apis/storage.k8s.io/v1/csidrivers/" + volume + ".example.com": http.StatusNotFound,
	}
	for path, code := range reads {
		s.await(e.Clients, path, code)
	}
	s.outlastLinger(e)
	s.cut(e)
	rig.Check(t, e.Restart(t.Context()))
	for path, code := range reads {
		s.get(e.Clients, path).is(code)
	}
	s.restore(e)
	s.removePod("app")
	s.awaitOnDisk(e, secret, false)
}

// Gets race with their object's deletion. Whichever arrives last, the object has gone.
func TestAGetDoesNotOutliveItsObject(t *testing.T) {
	s := newSite(t, "")
	e := s.joinWriter(nil)
	f := s.followConfigMaps(e.Clients)
	var names []string
	for range 20 {
		name := unique("brief")
		names = append(names, name)
		s.put(name, "1")
		f.expect(watch.Added, name)
		var readers errgroup.Group
		for range 8 {
			readers.Go(func() error {
				_, err := s.try(t.Context(), e.Clients, http.MethodGet, s.core("configmaps/"+name), "")
				return err
			})
		}
		s.remove(name)
		rig.Check(t, readers.Wait())
		f.expect(watch.Deleted, name)
	}
	s.cut(e)
	for _, name := range names {
		s.get(e.Clients, s.core("configmaps/"+name)).is(http.StatusNotFound)
	}
}

func TestACached404FollowsItsObject(t *testing.T) {
	s := newSite(t, "")
	e := s.joinWriter(nil)
	s.grant(s.podUser(), rig.ReadRule("", "pods"))
	s.get(e.Clients, s.core("configmaps/created")).is(http.StatusNotFound)
	s.send(e.Clients, http.MethodPost, s.core("configmaps"), configMapJSON("created", "new")).is(http.StatusCreated)

	// Only kubelet's list hears of this deletion.
	_, app := s.startPod(e, "app")
	gone, _ := s.startPod(e, "gone")
	s.get(app, s.core("pods/gone")).is(http.StatusOK)
	s.removePod(gone.Name)
	rig.Eventually(t, func() error {
		return differs("the pods", s.get(e.Clients, ownPods(e.Node)).field("items.#.metadata.name"), `["app"]`)
	})

	s.cut(e)
	s.get(e.Clients, s.core("configmaps/created")).is(http.StatusOK, "new")
	s.get(app, s.core("pods/gone")).is(http.StatusNotFound)
}
