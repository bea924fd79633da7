//go:build node

package site

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/noderig"
	"edgeproxy.io/edgeproxy/test/rig"
)

// offlineReboot: a node's Service and DNS follow its pods to their new addresses.
func (s scenario) offlineReboot() {
	ctx := s.Context()
	site, node := s.newNode(rig.AgentOptions{})
	web := s.newService("web")
	before := s.startWeb(node, web, "web")
	client := s.startClient(node)
	s.await("with the link, the Service answers", func() error { return web.call(ctx, client, "web") })
	s.await("with the link, its name resolves", func() error { return web.resolve(ctx, client) })
	dnsPod := s.dnsPod(node)

	s.goOffline(site)
	booted := time.Now()
	rig.Check(s, node.Reboot(ctx))
	client = s.client(node, booted)
	answered := firstSuccess(ctx, func(ctx context.Context) error { return web.call(ctx, client, "web") })
	resolved := firstSuccess(ctx, func(ctx context.Context) error { return web.resolve(ctx, client) })

	after := rig.Must(node.PodIP(s.awaitRun(node, "web", "web", booted)))(s)
	if after == before {
		s.Fatalf("the pod kept the address %s, so the test would show nothing", before)
	}
	webReady := s.awaitProbe(node, s.namespace, "web", true, booted)
	dnsReady := s.awaitProbe(node, "kube-system", dnsPod, true, booted)
	s.Logf("web moved from %s to %s, and was Ready %.1f s after the power cut; CoreDNS after %.1f s",
		before, after, webReady.Sub(booted).Seconds(), dnsReady.Sub(booted).Seconds())
	s.await("the pod answers at its new address", func() error {
		_, err := client.Get(ctx, fmt.Sprintf("http://%s:%d", after, webPort))
		return err
	})

	if at, err := answered(); err != nil {
		s.Errorf("the Service does not answer; the rules send it to %v: %v", rig.Must(node.Endpoints(s.namespace, web.name))(s), err)
	} else {
		s.measured("from its pod being Ready until the Service answers", at.Sub(webReady), 5*time.Second)
	}
	if at, err := resolved(); err != nil {
		s.Errorf("its name does not resolve; the rules send DNS to %v: %v", rig.Must(node.Endpoints("kube-system", noderig.DNSService))(s), err)
	} else {
		s.measured("from CoreDNS being Ready until the name resolves", at.Sub(dnsReady), 5*time.Second)
	}
	if s.Failed() {
		return
	}
	s.awaitRules(node, web.name, after)
	rig.Check(s, node.AwaitLink(ctx, false))
}

// firstSuccess starts to poll, and returns a function that waits for the time
// of the first success. Tries are short, as one that goes to a pod's old address
// gets no answer and would add its wait to that time.
func firstSuccess(ctx context.Context, try func(context.Context) error) func() (time.Time, error) {
	var (
		poller sync.WaitGroup
		at     time.Time
		err    error
	)
	poller.Go(func() {
		err = rig.Poll(ctx, func() error {
			ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
			defer cancel()
			return try(ctx)
		})
		at = time.Now()
	})
	return func() (time.Time, error) {
		poller.Wait()
		return at, err
	}
}

// dnsPod returns the name of a node's CoreDNS.
func (s scenario) dnsPod(node *noderig.SiteNode) string {
	s.Helper()
	options := metav1.ListOptions{LabelSelector: "k8s-app=" + noderig.DNSService, FieldSelector: "spec.nodeName=" + node.Name}
	pods := rig.Must(s.world.Client.CoreV1().Pods("kube-system").List(s.Context(), options))(s).Items
	if len(pods) != 1 {
		s.Fatalf("node %s has %d pods of CoreDNS", node.Name, len(pods))
	}
	return pods[0].Name
}

// readerScript reads three things, once, and exits unless each answer is right.
// Like a network plugin, it starts before kube-proxy has its rules.
const readerScript = `
until nc -w 1 $KUBERNETES_SERVICE_HOST $KUBERNETES_SERVICE_PORT </dev/null; do sleep 1; done
read_once() {
	answer=$(kubectl get --raw "/api/v1/namespaces/$NAMESPACE/$1" 2>&1)
	case $answer in
	*"$2"*) echo "right: $1" ;;
	*) echo "wrong: $1: $answer"; failed=1 ;;
	esac
}
read_once pods/reader '"name":"reader"'
read_once configmaps/absent '(NotFound)'
read_once 'configmaps?labelSelector=role%3Dsettings' '"colour":"green"'
test -z "$failed" || exit 1
echo started
` + noderig.Idle

// readOnce: what a living pod read at its start outlasts the linger.
func (s scenario) readOnce() {
	const linger = 3 * time.Second
	ctx := s.Context()
	site, node := s.newNode(rig.AgentOptions{Flags: []string{"--linger", linger.String()}})
	rig.Check(s, s.world.ApplyObjects(ctx,
		&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: "reader"}},
		&corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: "settings", Labels: map[string]string{"role": "settings"}},
			Data:       map[string]string{"colour": "green"},
		}))
	rig.Check(s, s.world.Grant(ctx, "reader", rig.User("system:serviceaccount:"+s.namespace+":reader"), rig.ReadRule("", "pods", "configmaps")))
	container := noderig.Container("main", readerScript)
	container.Env = []corev1.EnvVar{{Name: "NAMESPACE", Value: s.namespace}}
	pod := node.Pod(s.namespace, "reader", container)
	pod.Spec.HostNetwork, pod.Spec.ServiceAccountName = true, "reader"
	rig.Check(s, noderig.Lend(pod, "kubectl"))
	s.create(pod)
	s.awaitReader(node, "with the link, the pod starts", time.Time{})

	// Only time with a link counts towards the linger.
	s.pass(5 * linger)
	s.goOffline(site)
	booted := time.Now()
	rig.Check(s, node.Reboot(ctx))
	s.awaitReader(node, "after the reboot, the pod starts", booted)
	rig.Check(s, node.AwaitLink(ctx, false))
}

func (s scenario) awaitReader(node *noderig.SiteNode, what string, since time.Time) {
	s.Helper()
	s.await(what, func() error {
		c, err := node.Latest(s.namespace, "reader", "main")
		if err != nil {
			return err
		}
		log, err := c.Log()
		if err == nil && (c.Started.Before(since) || !slices.Contains(strings.Split(log, "\n"), "started")) {
			return fmt.Errorf("its run of %s printed:\n%s", c.Started.Format(time.TimeOnly), log)
		}
		return err
	})
}
