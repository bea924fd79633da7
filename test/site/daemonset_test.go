//go:build node

package site

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/noderig"
	"edgeproxy.io/edgeproxy/test/rig"
)

// daemonSetManifest takes the namespace, the name, the sites, the version, the image and the port.
// Only the rule on groups keeps a site's pods from going together. httpd ignores SIGTERM,
// and so serves through its grace period, as a program that drains would.
const daemonSetManifest = `
apiVersion: apps/v1
kind: DaemonSet
metadata:
  namespace: %[1]s
  name: %[2]s
  annotations:
    apps.openyurt.io/update-strategy: AdvancedRollingUpdate
    apps.openyurt.io/max-unavailable: 100%%
spec:
  updateStrategy: {type: OnDelete}
  selector:
    matchLabels: {app: %[2]s}
  template:
    metadata:
      labels: {app: %[2]s, version: %[4]s}
    spec:
      terminationGracePeriodSeconds: 10
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: ` + rig.GroupLabel + `, operator: In, values: [%[3]s]}]
      containers:
        - name: web
          image: %[5]s
          imagePullPolicy: Never
          command: [sh, -c, "cd /tmp; printf %[4]s >index.html; exec httpd -f -p %[6]d"]
          readinessProbe:
            httpGet: {port: %[6]d}
            periodSeconds: 2
            timeoutSeconds: 30
`

// daemonSet asks for roll-outs, and answers with its version behind a scoped Service.
type daemonSet struct {
	s       scenario
	service service
	sites   []string
}

// newDaemonSet starts at the version v1.
func (s scenario) newDaemonSet(name string, sites ...*noderig.Site) daemonSet {
	s.Helper()
	d := daemonSet{s: s, service: s.newService(name)}
	for _, site := range sites {
		d.sites = append(d.sites, site.Name)
	}
	d.setVersion("v1")
	return d
}

func (d daemonSet) setVersion(version string) {
	d.s.Helper()
	manifest := fmt.Sprintf(daemonSetManifest, d.s.namespace, d.service.name, strings.Join(d.sites, ", "), version, noderig.Image, webPort)
	rig.Check(d.s, d.s.world.Apply(d.s.Context(), manifest))
}

// call makes one request, which any version may answer.
func (d daemonSet) call(ctx context.Context, from noderig.Network) error {
	_, err := from.Get(ctx, "http://"+d.service.clusterIP)
	return err
}

// podOn returns the node's only pod, which must have a version and not be deleted.
func (d daemonSet) podOn(node *noderig.SiteNode, version string) (*corev1.Pod, error) {
	options := metav1.ListOptions{LabelSelector: "app=" + d.service.name, FieldSelector: "spec.nodeName=" + node.Name}
	pods, err := d.s.world.Client.CoreV1().Pods(d.s.namespace).List(d.s.Context(), options)
	if err != nil {
		return nil, err
	}
	if len(pods.Items) != 1 {
		return nil, fmt.Errorf("%s has %d pods", node.Name, len(pods.Items))
	}
	pod := &pods.Items[0]
	if pod.Labels["version"] != version || pod.DeletionTimestamp != nil {
		return nil, fmt.Errorf("the pod on %s has version %s and the deletion time %v", node.Name, pod.Labels["version"], pod.DeletionTimestamp)
	}
	return pod, nil
}

// awaitServing waits until each node of a site has a Ready pod of a version, and the Service leads to them all.
func (d daemonSet) awaitServing(site *noderig.Site, version string) {
	d.s.Helper()
	var addresses []string
	for _, node := range site.Nodes {
		d.s.await(fmt.Sprintf("%s has a Ready pod of %s", node.Name, version), func() error {
			pod, err := d.podOn(node, version)
			if err != nil {
				return err
			}
			if !podReady(pod) {
				return fmt.Errorf("its status is %+v", pod.Status)
			}
			addresses = append(addresses, pod.Status.PodIP)
			return nil
		})
	}
	for _, node := range site.Nodes {
		d.s.awaitRules(node, d.service.name, addresses...)
	}
	rig.Check(d.s, d.service.call(d.s.Context(), site.Nodes[0].Network(), version))
}

// awaitLeftAlone waits until the roll-out is over but for an offline site, whose pods must be untouched.
func (d daemonSet) awaitLeftAlone(site *noderig.Site, version string) {
	d.s.Helper()
	d.s.await("only the offline nodes are outdated", func() error {
		const outdated = "edgeproxy_rollout_outdated_pods"
		metrics, err := d.s.world.Proxy.Metrics(d.s.Context())
		online, offline := metrics.Sum(outdated, "state", "online"), metrics.Sum(outdated, "state", "offline")
		if err == nil && (online != 0 || int(offline) != len(site.Nodes)) {
			return fmt.Errorf("%g online and %g offline nodes are", online, offline)
		}
		return err
	})
	for _, node := range site.Nodes {
		rig.Must(d.podOn(node, version))(d.s)
	}
}
