//go:build node

package node

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"path/filepath"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"edgeproxy.io/edgeproxy/test/noderig"
	"edgeproxy.io/edgeproxy/test/rig"
)

// interruptedStop takes the link down while kubelet stops a Job's sidecar. A get
// is then answered from the store, where the pod has the phase that is meant for
// watches, and kubelet patches only what differs from its get.
func (f filtered) interruptedStop(t *testing.T) {
	e := &edge{link: rig.NewLink(t, f.proxy.Addr)}
	e.agent = f.proxy.NewAgent(t, rig.AgentOptions{Node: "edge-2", Servers: []string{e.link.Addr}})
	// The worst moment for the link to return is between that get and the patch.
	var returnBeforePatch atomic.Pointer[string] // a pod's name
	e.Node = f.startNode(t, e.agent.Node, noderig.KubeletOptions{Kubeconfig: tap(t, e.agent, func(r *http.Request) {
		if pod := returnBeforePatch.Load(); pod != nil && r.Method == http.MethodPatch && path.Base(path.Dir(r.URL.Path)) == *pod {
			e.link.Restore()
			if err := e.agent.AwaitReady(context.WithoutCancel(r.Context())); err != nil {
				t.Error(err)
			}
		}
	})})

	// interrupt returns with the link down and the sidecar ended.
	interrupt := func(t *testing.T, job string) (pod string) {
		pod = f.startJob(t, e, job, corev1.RestartPolicyNever,
			noderig.Container("main", "until test -e /shared/"+job+".trapped; do sleep 1; done"),
			sidecar("cd /shared; trap 'echo yes >"+job+".stopping; until test -e "+job+".go; do sleep 1; done; exit 143' TERM; "+
				"touch "+job+".trapped; while :; do sleep 3600 & wait; done")).Name
		awaitText(t, "yes", func() (string, error) { return e.ReadShared(job + ".stopping") })
		e.link.Cut()
		e.open(t, job+".go")
		await(t, "the sidecar", "ended", func() (noderig.ContainerState, error) { return e.Latest(namespace, pod, "sidecar") },
			func(c noderig.ContainerState) bool { return !c.Finished.IsZero() })
		return pod
	}

	t.Run("the patch gets through", func(t *testing.T) {
		returnBeforePatch.Store(new(interrupt(t, "patched")))
		f.awaitJob(t, "patched", complete)
	})
	t.Run("the node reboots first", func(t *testing.T) {
		pod := interrupt(t, "rebooted")
		rig.Check(t, e.PowerOff())
		rig.Check(t, e.agent.Stop(t.Context()))
		rig.Check(t, e.agent.Restart(t.Context()))
		returnBeforePatch.Store(&pod)
		rig.Check(t, e.PowerOn(t.Context()))
		f.awaitJob(t, "rebooted", complete)
	})
}

// tap returns a kubeconfig that reaches an agent as its node, and calls before
// ahead of each request.
func tap(t *testing.T, agent *rig.Agent, before func(*http.Request)) string {
	t.Helper()
	relay := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: agent.Addr})
	relay.Transport = rig.Must(rest.TransportFor(agent.Config))(t)
	relay.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		before(r)
		relay.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	rig.Check(t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"tap": {Server: server.URL}},
		Contexts:       map[string]*clientcmdapi.Context{"tap": {Cluster: "tap"}},
		CurrentContext: "tap",
	}, kubeconfig))
	return kubeconfig
}
