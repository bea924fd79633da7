package deploy

import (
	"crypto/tls"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

// checkTunnel needs a replica with the chart's rights, to which edge-1 is connected.
func (s site) checkTunnel(t *testing.T) {
	expect(t, s.Clients, "get node edge-1 -o jsonpath={.status.addresses[0].address}:{.status.daemonEndpoints.kubeletEndpoint.Port}", "127.0.0.1:140")
	node := rig.Must(s.Client.CoreV1().Nodes().Get(t.Context(), "edge-1", metav1.GetOptions{}))(t)
	serial := func() (string, error) {
		conn, err := tls.Dial("tcp", fmt.Sprint("127.0.0.1:", node.Status.DaemonEndpoints.KubeletEndpoint.Port), &tls.Config{RootCAs: s.CA.Pool()})
		if err != nil {
			return "", err
		}
		return conn.ConnectionState().PeerCertificates[0].SerialNumber.String(), conn.Close()
	}
	seen := map[string]bool{}
	rig.Eventually(t, func() error {
		current, err := serial()
		if err != nil {
			return err
		}
		if seen[current] = true; len(seen) < 2 {
			return fmt.Errorf("the certificate %s has not been renewed", current)
		}
		return nil
	})
	// The API server is let in, and the stream is refused only for what it asks.
	admin := rig.Must(s.Through(fmt.Sprint("127.0.0.1:", node.Status.DaemonEndpoints.KubeletEndpoint.Port)))(t)
	if _, err := admin.Kubectl(t.Context(), "get", "--raw", "/metrics"); !strings.Contains(fmt.Sprint(err), "tunnel.scrapes") {
		t.Errorf("an administrator's scrape gives %v", err)
	}
}

func TestTheTunnelsSwitchRollsThePodsAndOpensItsPorts(t *testing.T) {
	var templates []string
	for values, want := range map[string]string{
		"config.tunnel.enabled=false": "",
		"config.tunnel.enabled=true":  "20000-29999 from 0 peers",
		"config.tunnel.enabled=true,config.tunnel.ports=30000-30010,networkPolicy.tunnelFrom[0].ipBlock.cidr=10.0.0.0/24": "30000-30010 from 2 peers",
	} {
		all, got := render(t, chart, "--set", "networkPolicy.enabled=true,"+values), ""
		for _, rule := range ofKind[networkingv1.NetworkPolicy](t, all, "NetworkPolicy")[0].Spec.Ingress {
			if port := rule.Ports[0]; port.EndPort != nil {
				got = fmt.Sprintf("%s-%d from %d peers", port.Port, *port.EndPort, len(rule.From))
			}
		}
		template := ofKind[appsv1.Deployment](t, all, "Deployment")[0].Spec.Template.String()
		hooks := ofKind[batchv1.Job](t, all, "Job")
		if got != want || slices.Contains(templates, template) || (len(hooks) == 1) != (want != "") {
			t.Errorf("--set %s opens %q, want %q; it has %d hooks, and pods of its own: %t", values, got, want, len(hooks), !slices.Contains(templates, template))
		}
		templates = append(templates, template)
	}
}

func TestTheRightToApproveCanBeWithheld(t *testing.T) {
	for values, want := range map[string]string{
		"config.tunnel.signerName=example.com/serving": "[example.com/serving]",
		"rbac.approveTunnelCertificate=false":          "[]",
		"config.tunnel.signerName=":                    "[]",
	} {
		var signers []string
		for _, role := range ofKind[rbacv1.ClusterRole](t, render(t, chart, "--set", "config.tunnel.enabled=true,"+values), "ClusterRole") {
			for _, rule := range role.Rules {
				if slices.Contains(rule.Verbs, "approve") {
					signers = append(signers, rule.ResourceNames...)
				}
			}
		}
		if fmt.Sprint(signers) != want {
			t.Errorf("--set %s lets the proxy approve for %v, want %s", values, signers, want)
		}
	}
}

// checkUninstall runs the hook's command as its Job would, while Helm waits for that Job.
func (s site) checkUninstall(t *testing.T, binary string) {
	ctx, jobs := t.Context(), s.Client.BatchV1().Jobs(namespace)
	uninstalled := make(chan error, 1)
	go func() {
		_, err := helm(t, "uninstall", name, "-n", namespace, "--kubeconfig", s.Kubeconfig)
		uninstalled <- err
	}()
	var job *batchv1.Job
	rig.Eventually(t, func() (err error) {
		job, err = jobs.Get(ctx, name+"-reset", metav1.GetOptions{})
		return err
	})
	pod := job.Spec.Template.Spec
	// The namespace admits only restricted pods.
	rig.Must(s.Client.CoreV1().Pods(namespace).Create(ctx, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: job.Name}, Spec: pod},
		metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}))(t)
	hook := rig.Must(s.WithToken(rig.Must(s.ServiceAccountToken(ctx, namespace, pod.ServiceAccountName))(t)))(t)
	rig.Eventually(t, func() error {
		if out, err := exec.CommandContext(ctx, binary, append(pod.Containers[0].Args, "--kubeconfig", hook.Kubeconfig)...).CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, out)
		}
		return nil
	})
	expect(t, s.Clients, "get node edge-1 -o jsonpath=<{.status.addresses}{.metadata.annotations}>", "<>")

	now := metav1.Now()
	job.Status = batchv1.JobStatus{StartTime: &now, CompletionTime: &now, Succeeded: 1, Conditions: []batchv1.JobCondition{
		{Type: batchv1.JobSuccessCriteriaMet, Status: corev1.ConditionTrue}, {Type: batchv1.JobComplete, Status: corev1.ConditionTrue},
	}}
	rig.Must(jobs.UpdateStatus(ctx, job, metav1.UpdateOptions{}))(t)
	rig.Check(t, <-uninstalled)
	if roles := rig.Must(s.Kubectl(ctx, "get", "clusterroles,clusterrolebindings", "-o", "name"))(t); strings.Contains(roles, "/"+name) {
		t.Errorf("rights are left after the uninstall:\n%s", roles)
	}
}
