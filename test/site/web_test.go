//go:build node

package site

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"edgeproxy.io/edgeproxy/test/noderig"
	"edgeproxy.io/edgeproxy/test/rig"
)

const webPort = 8080

// webContainer answers HTTP with its name, and logs each response's status. It
// passes its readiness probe while setHealthy says so.
func webContainer(name string) corev1.Container {
	container := noderig.Container(name, fmt.Sprintf(
		"cd /tmp; printf %[1]s >index.html; ln -s /shared/%[1]s.healthy ready; exec httpd -f -vv -p %[2]d", name, webPort))
	container.ReadinessProbe = &corev1.Probe{
		ProbeHandler:  corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/ready", Port: intstr.FromInt(webPort)}},
		PeriodSeconds: 1, FailureThreshold: 1, TimeoutSeconds: 30,
	}
	return container
}

func (s scenario) setHealthy(node *noderig.SiteNode, container string, healthy bool) {
	s.Helper()
	if healthy {
		rig.Check(s, node.WriteShared(container+".healthy", ""))
	} else {
		rig.Check(s, os.Remove(filepath.Join(node.SharedDir, container+".healthy")))
	}
}

// turn makes a web pod pass or fail its probe, and returns when kubelet noticed.
func (s scenario) turn(node *noderig.SiteNode, pod string, healthy bool) time.Time {
	s.Helper()
	since := time.Now()
	s.setHealthy(node, pod, healthy)
	return s.awaitProbe(node, s.namespace, pod, healthy, since)
}

// service is a Service that is scoped to the group.
type service struct {
	namespace, name, clusterIP string
}

func (s scenario) newService(name string) service {
	s.Helper()
	object := rig.ScopedService(s.namespace, name)
	object.Spec.Selector = map[string]string{"app": name}
	object.Spec.Ports[0].TargetPort = intstr.FromInt(webPort)
	object = rig.Must(s.world.Client.CoreV1().Services(s.namespace).Create(s.Context(), object, metav1.CreateOptions{}))(s)
	return service{namespace: s.namespace, name: name, clusterIP: object.Spec.ClusterIP}
}

// startWeb runs a pod of a Service, and returns its address once it is Ready.
// Its one container has the pod's name.
func (s scenario) startWeb(node *noderig.SiteNode, of service, name string) string {
	s.Helper()
	s.setHealthy(node, name, true)
	pod := node.Pod(s.namespace, name, webContainer(name))
	pod.Labels = map[string]string{"app": of.name}
	s.create(pod)
	return s.awaitPod(name, true).Status.PodIP
}

// startClient runs an idle pod, from whose network a test makes its requests.
func (s scenario) startClient(node *noderig.SiteNode) noderig.Network {
	s.Helper()
	s.create(node.Pod(s.namespace, "client", noderig.Container("main", "")))
	s.awaitPod("client", true)
	return s.client(node, time.Time{})
}

// client returns the network of the client's run that started after since.
func (s scenario) client(node *noderig.SiteNode, since time.Time) noderig.Network {
	s.Helper()
	return rig.Must(node.PodNetwork(s.awaitRun(node, "client", "main", since)))(s)
}

// call makes one request to the cluster IP, which the pod must answer.
func (v service) call(ctx context.Context, from noderig.Network, pod string) error {
	got, err := from.Get(ctx, "http://"+v.clusterIP)
	if err == nil && got != pod {
		return fmt.Errorf("service %s was answered by %q, want %s", v.name, got, pod)
	}
	return err
}

// resolve looks the Service's name up once, through the site's DNS Service.
func (v service) resolve(ctx context.Context, from noderig.Network) error {
	got, err := from.Lookup(ctx, noderig.DNSAddress, v.namespace, v.name)
	if err == nil && !slices.Equal(got, []string{v.clusterIP}) {
		return fmt.Errorf("the name of service %s resolves to %v, want %s", v.name, got, v.clusterIP)
	}
	return err
}
