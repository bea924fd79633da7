//go:build node

package site

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/noderig"
	"edgeproxy.io/edgeproxy/test/rig"
)

// scenario is one test, with a namespace of its own in the shared world.
type scenario struct {
	*testing.T
	world     *noderig.World
	namespace string
}

// newSite starts a site that has the scenario's name.
func (s scenario) newSite(options noderig.SiteOptions) *noderig.Site {
	s.Helper()
	options.Name = s.namespace
	return s.world.NewSite(s, options)
}

// newNode starts a site of one node.
func (s scenario) newNode(agent rig.AgentOptions) (*noderig.Site, *noderig.SiteNode) {
	s.Helper()
	site := s.newSite(noderig.SiteOptions{Agent: agent})
	return site, site.Nodes[0]
}

// await waits until condition returns nil, and returns when that was.
func (s scenario) await(what string, condition func() error) time.Time {
	s.Helper()
	if err := rig.Poll(s.Context(), condition); err != nil {
		s.Fatalf("%s: %v", what, err)
	}
	return time.Now()
}

// pass lets time go by, where its length is part of the scenario.
func (s scenario) pass(d time.Duration) {
	select {
	case <-time.After(d):
	case <-s.Context().Done():
	}
}

// measured logs a time beside its aim. Waits poll, so it may be 0.25 s too long.
func (s scenario) measured(what string, took, aim time.Duration) {
	s.Helper()
	s.Logf("MEASURED %s: %.1f s (aim %s)", what, took.Seconds(), aim)
}

func (s scenario) awaitLinks(site *noderig.Site, up bool) {
	s.Helper()
	for _, node := range site.Nodes {
		rig.Check(s, node.AwaitLink(s.Context(), up))
	}
}

// goOffline cuts a site's link, and waits until its agents have noticed.
func (s scenario) goOffline(site *noderig.Site) {
	s.Helper()
	rig.Check(s, site.Cut())
	s.awaitLinks(site, false)
}

func (s scenario) goOnline(site *noderig.Site) {
	s.Helper()
	rig.Check(s, site.Restore())
	s.awaitLinks(site, true)
}

func (s scenario) create(pod *corev1.Pod) {
	s.Helper()
	rig.Must(s.world.Client.CoreV1().Pods(pod.Namespace).Create(s.Context(), pod, metav1.CreateOptions{}))(s)
}

// awaitPod waits until the cluster's copy of a pod is Ready, or is not.
func (s scenario) awaitPod(name string, ready bool) (pod *corev1.Pod) {
	s.Helper()
	s.await(fmt.Sprintf("the cluster has pod %s with Ready=%t", name, ready), func() (err error) {
		pod, err = s.world.Client.CoreV1().Pods(s.namespace).Get(s.Context(), name, metav1.GetOptions{})
		if err == nil && podReady(pod) != ready {
			return fmt.Errorf("its status is %+v", pod.Status)
		}
		return err
	})
	return pod
}

func podReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// awaitRun waits until a container runs that started after since. It asks the runtime.
func (s scenario) awaitRun(node *noderig.SiteNode, pod, container string, since time.Time) (c noderig.ContainerState) {
	s.Helper()
	s.await(fmt.Sprintf("container %s of pod %s starts", container, pod), func() (err error) {
		c, err = node.Latest(s.namespace, pod, container)
		if err == nil && (!c.Running() || c.Started.Before(since)) {
			return fmt.Errorf("its last run is %+v", c)
		}
		return err
	})
	return c
}

// awaitProbe waits until kubelet's verdict on a pod has changed after since, and returns when it did.
func (s scenario) awaitProbe(node *noderig.SiteNode, namespace, pod string, ready bool, since time.Time) time.Time {
	s.Helper()
	var probe noderig.Probe
	s.await(fmt.Sprintf("kubelet finds pod %s to have Ready=%t", pod, ready), func() (err error) {
		probe, err = node.LastProbe(namespace, pod)
		if err == nil && (probe.Ready != ready || probe.At.Before(since)) {
			return fmt.Errorf("its last verdict is %+v", probe)
		}
		return err
	})
	return probe.At
}

// awaitRules waits until a node sends a Service's traffic to exactly these addresses.
func (s scenario) awaitRules(node *noderig.SiteNode, service string, want ...string) time.Time {
	s.Helper()
	want = slices.Sorted(slices.Values(want))
	return s.await(fmt.Sprintf("the rules of %s send %s to %v", node.Name, service, want), func() error {
		got, err := node.Endpoints(s.namespace, service)
		if err == nil && !slices.Equal(got, want) {
			return fmt.Errorf("they send it to %v", got)
		}
		return err
	})
}
