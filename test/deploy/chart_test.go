package deploy

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"edgeproxy.io/edgeproxy/test/rig"
)

func TestLint(t *testing.T) {
	rig.Must(helm(t, "lint", "--strict", chart))(t)
	rig.Must(helm(t, "lint", "--strict", chart, "-f", everything, "--set", "serviceMonitor.enabled=true,prometheusRule.enabled=true"))(t)
}

func TestBadValuesAreRefused(t *testing.T) {
	for values, want := range map[string]string{
		"replicaCount=3":                                              "replicaCount",
		"tls.hosts={wss://edge.example.com}":                          "hosts",
		"tls.hosts={edge.example.com:10443}":                          "hosts",
		"tls.hosts={192.0.2.300}":                                     "192.0.2.300",
		"tls.hosts={a.test},tls.existingSecret=x":                     "set only one",
		"config.listen=:443":                                          "config.listen: the chart sets this key",
		"config.edgeLabel=off":                                        "edgeLabel",
		"config.controllers.autonomy.duration=2d":                     "duration",
		"config.controllers.nodeGroups.enabled=1":                     "enabled",
		"config.controllers.rollout.enabled=1":                        "enabled",
		"config.tunnel.ports=many":                                    "ports",
		"config.tunnel.enabled=true,config.tunnel.ports=9-1":          "config.tunnel.ports",
		"config.tunnel.enabled=true,config.tunnel.address=proxy.test": "each replica needs an address",
		"config.drainPeriod=soon":                                     "drainPeriod",
		"config.filters[0].name=untyped":                              "type",
		"rbac.extraResources={*}":                                     "extraResources",
		"rbac.nodes.enrolmentGroups={everyone}":                       "enrolmentGroups",
		"rbac.constrainedImpersonation=1":                             "constrainedImpersonation",
		"serviceAccount.create=false":                                 "serviceAccount.name",
	} {
		_, err := helm(t, "template", name, chart, "--set", values)
		// The first line repeats the command.
		if _, message, _ := strings.Cut(fmt.Sprint(err), "\n"); !strings.Contains(message, want) {
			t.Errorf("--set %s: got %v, want an error about %q", values, err, want)
		}
	}
}

func TestPodsOutliveTheDrain(t *testing.T) {
	for period, want := range map[string]int64{"20s": 35, "0": 15, "2m30s": 165, "null": 35} {
		pod := ofKind[appsv1.Deployment](t, render(t, chart, "--set", "config.drainPeriod="+period), "Deployment")[0].Spec.Template.Spec
		if got := *pod.TerminationGracePeriodSeconds; got != want {
			t.Errorf("drainPeriod %s: the pod gets %d s, want %d", period, got, want)
		}
	}
}

func TestExistingSecretIsMounted(t *testing.T) {
	all := render(t, chart, "--set", "tls.existingSecret=mine")
	if secrets := ofKind[corev1.Secret](t, all, "Secret"); len(secrets) > 0 {
		t.Errorf("the chart also makes the Secret %s", secrets[0].Name)
	}
	volumes := ofKind[appsv1.Deployment](t, all, "Deployment")[0].Spec.Template.Spec.Volumes
	if !slices.ContainsFunc(volumes, func(v corev1.Volume) bool { return v.Secret != nil && v.Secret.SecretName == "mine" }) {
		t.Errorf("no volume has the Secret: %v", volumes)
	}
}

func TestPeersAndPrometheusFindEveryReplica(t *testing.T) {
	all := render(t, chart, "-n", namespace, "--set", "serviceMonitor.enabled=true")
	type monitor struct {
		Spec struct {
			Selector metav1.LabelSelector `json:"selector"`
		} `json:"spec"`
	}
	selector := labels.SelectorFromSet(ofKind[monitor](t, all, "ServiceMonitor")[0].Spec.Selector.MatchLabels)
	scraped := slices.DeleteFunc(ofKind[corev1.Service](t, all, "Service"), func(s corev1.Service) bool { return !selector.Matches(labels.Set(s.Labels)) })
	if len(scraped) != 1 || scraped[0].Spec.ClusterIP != corev1.ClusterIPNone || !scraped[0].Spec.PublishNotReadyAddresses {
		t.Fatalf("want the headless Service alone to be scraped, got %v", scraped)
	}
	peer := fmt.Sprintf("- %s.%s.svc:%d\n", scraped[0].Name, namespace, scraped[0].Spec.Ports[0].Port)
	if config := ofKind[corev1.ConfigMap](t, all, "ConfigMap")[0].Data["config.yaml"]; !strings.Contains(config, peer) {
		t.Errorf("no peer %q in\n%s", peer, config)
	}
}

// The chart links to these files, so a package must come to hold them.
func TestPackageHoldsTheLinkedFiles(t *testing.T) {
	dir := t.TempDir()
	rig.Must(helm(t, "package", chart, "--destination", dir))(t)
	glob := func(pattern string) []string { return rig.Must(filepath.Glob(pattern))(t) }
	specs := map[string]any{}
	all := render(t, glob(dir + "/*.tgz")[0], "-f", everything, "--set", "prometheusRule.enabled=true")
	for _, object := range all {
		specs[object.GetKind()+" "+object.GetName()] = object.Object["spec"]
	}
	for _, path := range glob("../../configs/crds/*.yaml") {
		crd := parse(t, read(t, path))[0]
		if diff := cmp.Diff(crd.Object["spec"], specs["CustomResourceDefinition "+crd.GetName()]); diff != "" {
			t.Errorf("%s (-file +chart):\n%s", path, diff)
		}
	}
	if diff := cmp.Diff(any(parse(t, read(t, "../../configs/prometheus/alerts.yaml"))[0].Object), specs["PrometheusRule "+name]); diff != "" {
		t.Errorf("alert rules (-file +chart):\n%s", diff)
	}
	for _, path := range glob("../../configs/grafana/*.json") {
		if !slices.ContainsFunc(ofKind[corev1.ConfigMap](t, all, "ConfigMap"), func(c corev1.ConfigMap) bool {
			return c.Data[filepath.Base(path)] == read(t, path) && c.Labels["grafana_dashboard"] == "1"
		}) {
			t.Errorf("no labelled ConfigMap holds %s", path)
		}
	}
}

func TestRolesMatchThePlainManifests(t *testing.T) {
	rightsByRole := func(all objects) map[string][]string {
		roles := map[string][]string{}
		for _, role := range append(ofKind[rbacv1.Role](t, all, "Role"), ofKind[rbacv1.Role](t, all, "ClusterRole")...) {
			for _, rule := range role.Rules {
				for _, resource := range rule.Resources {
					roles[role.Name] = append(roles[role.Name], fmt.Sprint(role.Namespace, rule.APIGroups, resource, rule.ResourceNames, rule.Verbs))
				}
			}
			slices.Sort(roles[role.Name])
		}
		return roles
	}
	var plain objects
	for _, path := range rig.Must(filepath.Glob("../../configs/rbac/*.yaml"))(t) {
		plain = append(plain, parse(t, read(t, path))...)
	}
	got := rightsByRole(render(t, chart, "-n", "kube-system", "-f", everything, "--set-json", "config.controllers.garbageCollector.referrers=[]"))
	delete(got, name)          // the proxy's own role is in the chart only
	delete(got, name+"-reset") // and so is that of the hook
	if diff := cmp.Diff(rightsByRole(plain), got); diff != "" {
		t.Errorf("(-configs/rbac +chart):\n%s", diff)
	}
}
