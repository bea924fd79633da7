package app

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
)

const (
	everyFilter = `
- {type: topology}
- {type: launch-priority}
- {type: sidecar}
- {type: identity}
- {type: apiserver-address}
- {type: cel, resources: [services], drop: true, match: "object.metadata.?labels[?'scope'].orValue('') == 'cloud'"}
- {type: cel, name: mark, resources: [pods], patch: "[]", match: "object.metadata.?labels[?'audited'].orValue('') == 'all'"}
- {type: strip, resources: [nodes, configmaps], fields: [/status/images, /Status.phase, /metadata/finalizers/name, /metadata/labels/build, /data/binaries]}`

	ordered  = "annotations: {apps.kruise.io/container-launch-priority: Ordered}"
	two      = "containers: [{name: a}, {name: b}]"
	scoped   = "annotations: {apps.kubeedge.io/service-topology: range-nodegroup}"
	bound    = "labels: {aadpodidbinding: reports}"
	marker   = "KRUISE_TERMINATE_SIDECAR_WHEN_JOB_EXIT"
	identity = "{apiVersion: aadpodidentity.k8s.io/v1, kind: AzureIdentity, metadata: {name: id}, spec: {clientID: c, tenantID: t}}\n---\n"
	binding  = "{apiVersion: aadpodidentity.k8s.io/v1, kind: AzureIdentityBinding, metadata: {name: b}, spec: {azureIdentity: id, selector: reports}}\n---\n"
)

func manifestOf(apiVersion, kind, metadata, rest string) string {
	return fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: w, %s}, %s}\n---\n", apiVersion, kind, metadata, rest)
}

func pod(metadata, spec string) string {
	return manifestOf("v1", "Pod", metadata, "spec: {nodeName: edge, "+spec+"}")
}

func template(metadata, spec string) string {
	return "spec: {template: {metadata: {" + metadata + "}, spec: {" + spec + "}}}"
}

func workload(metadata, spec string) string {
	return manifestOf("apps/v1", "Deployment", "", template(metadata, spec))
}

// withEnv gives the second of two containers a variable.
func withEnv(name, value string) string {
	return fmt.Sprintf("containers: [{name: a}, {name: b, env: [{name: %s, value: %s}]}]", name, value)
}

func TestRenderGivesTheResultOrTheReason(t *testing.T) {
	service := func(metadata string) string { return manifestOf("v1", "Service", metadata, "") }
	slice := func(metadata string) string {
		return manifestOf("discovery.k8s.io/v1", "EndpointSlice", metadata, "endpoints: [{addresses: [10.0.0.1]}]")
	}
	const never, ofService = "restartPolicy: Never, ", "labels: {kubernetes.io/service-name: w}"
	edit := func(text, from, to string) string { return strings.Replace(text, from, to, 1) }

	for manifests, want := range map[string]string{
		// Pods that do not exist yet.
		identity + binding + manifestOf("v1", "Pod", bound, "spec: {"+two+"}"):                     "Pod default/w, once it is scheduled on edge: changed by identity",
		identity + binding + workload(bound, two):                                                  "A pod of Deployment default/w: changed by identity",
		manifestOf("batch/v1", "CronJob", "", "spec: {jobTemplate: {"+template(ordered, two)+"}}"): "A pod of CronJob default/w: changed by launch-priority",
		manifestOf("apps.kruise.io/v1alpha1", "CloneSet", "", template(ordered, two)):              "A pod of CloneSet default/w: changed by launch-priority",
		workload("", withEnv("KUBERNETES_SERVICE_HOST", "api.example")):                            "changed by apiserver-address",
		workload(edit(ordered, "Ordered", "ordered"), two):                                         "UnknownLaunchOrder",

		manifestOf("apps/v1", "Deployment", ordered, template("", two)):                                                "of the Deployment is not read; the filter reads the annotation apps.kruise.io/container-launch-priority of the pod template",
		manifestOf("batch/v1", "CronJob", "", "spec: {jobTemplate: {metadata: {"+ordered+"}, "+template("", two)+"}}"): "of the Job template is not read",
		pod(edit(ordered, "annotations", "labels"), two):                                                               `the label "apps.kruise.io/container-launch-priority" of the Pod is not read`,
		pod(edit(ordered, "apps.kruise.io/container-", "kruise.io/"), two):                                             `"kruise.io/launch-priority" of the Pod is not read`,
		pod(edit(ordered, "Ordered", `""`), two):                                                                       "it has no text",
		pod(ordered, "containers: [{name: a}]"):                                                                        "only one regular container",
		pod(ordered, withEnv("KRUISE_CONTAINER_BARRIER", "x")):                                                         "left to OpenKruise",
		pod("", withEnv("KRUISE_CONTAINER_PRIORTY", `"1"`)):                                                            `"KRUISE_CONTAINER_PRIORTY" of container b is not read`,
		pod("", withEnv("KRUISE_CONTAINER_PRIORITY", `"0"`)):                                                           "start together",

		manifestOf("batch/v1", "Job", "", template("", never+withEnv(marker, `"true"`))): "the sidecars (b) are stopped once",
		pod("", withEnv(marker, `"true"`)):                                               `restartPolicy is "Always"`,
		pod("", never+withEnv(marker, `"yes"`)):                                          `its value is "yes"`,
		pod("", never+withEnv(marker, "true")):                                           "in quotes",
		pod("", never+withEnv("KRUISE_TERMINATE_SIDECAR", `"true"`)):                     "the filter reads the variable " + marker + " in",
		pod("", never+withEnv("KRUISE_TERMINATE_SIDECAR_IGNORE_EXIT_CODE", `"true"`)):    "that is no sidecar",
		pod("", never+edit(withEnv(marker, `"true"`), "containers", "initContainers")):   "of init container b is not read",
		pod("", never+edit(withEnv(marker, `"true"`), "{name: a}, ", "")):                "needs a main container",
		pod("annotations: {"+marker+": x}", never+two):                                   "the filter reads the variable " + marker + " in",

		pod(bound, two):           `no AzureIdentityBinding in namespace default has the selector "reports"`,
		binding + pod(bound, two): "there is no AzureIdentity default/id",
		identity + binding + pod(edit(bound, "reports", "Report"), two):                               `its selector is "reports" and the pod's label aadpodidbinding is "Report"`,
		identity + binding + pod("namespace: shop, "+bound, two):                                      "in another namespace",
		pod(edit(bound, "labels", "annotations"), two):                                                `the annotation "aadpodidbinding" of the Pod is not read`,
		pod(edit(bound, "binding", "entity"), two):                                                    `the label "aadpodidentity" is not read`,
		manifestOf("apps/v1", "Deployment", bound, template("", two)):                                 "reads the label aadpodidbinding of the pod template",
		edit(binding, "selector", "Selector"):                                                         "write spec.selector",
		edit(identity, "clientID", "clientId"):                                                        "write spec.clientID",
		edit(binding, "Binding", "Bindng"):                                                            "azureidentitybindings.aadpodidentity.k8s.io matches nothing",
		edit(binding, "k8s.io", "azure.com"):                                                          "check both spellings",
		manifestOf("aadpodidentity.k8s.io/v1", "AzureAssignedIdentity", "", "spec: {nodeName: edge}"): "write spec.nodename",
		identity + binding + pod(bound, two) + manifestOf("aadpodidentity.k8s.io/v1", "AzurePodIdentityException", "", "spec: {podLabels: {aadpodidbinding: reports}}"): "AzurePodIdentityException w matches",

		service(scoped): "no EndpointSlice in namespace default has the label kubernetes.io/service-name=w",
		service(edit(scoped, "annotations", "labels")):                            "the filter reads the annotation apps.kubeedge.io/service-topology of a Service",
		service(edit(scoped, "range-nodegroup", "nodegroup")):                     `its value is "nodegroup"`,
		service("annotations: {openyurt.io/topologykey: kubernetes.io/hostname}"): "reads the annotation openyurt.io/topologyKeys",
		service("annotations: {edgeproxy.io/topology-fallback: cluster}"):         "the Service is not scoped",
		service("annotations: {openyurt.io/topologyKeys: kubernetes.io/zone}"):    "node label apps.openyurt.io/nodepool, which edge lacks",
		workload(scoped, two):                                                    "of the pod template is not read",
		service("") + slice(scoped+", "+ofService):                               "of the EndpointSlice is not read",
		service(scoped) + slice(""):                                              "add the label kubernetes.io/service-name=w",
		service(scoped) + slice(edit(ofService, "labels", "annotations")):        "reads the label kubernetes.io/service-name of an EndpointSlice",
		service(scoped) + slice(ofService):                                       "without a nodeName, such as 10.0.0.1",
		slice(ofService):                                                         "there is no Service default/w",
		manifestOf("v1", "Node", "labels: {apps.kubeedge.io/belongs-to: a}", ""): "reads the label apps.kubeedge.io/belonging-to of a Node",

		pod("", withEnv("KUBERNETES_SERVICE_HOSTS", "x")):                                                                                                   "the filter reads KUBERNETES_SERVICE_HOST",
		pod("", "automountServiceAccountToken: false, "+withEnv("KUBERNETES_SERVICE_HOST", "x")):                                                            "mounts no service-account token",
		pod("", `containers: [{name: a, command: [kube-proxy, "--master=https://api.example"]}]`):                                                           "the flag --master",
		`{apiVersion: v1, kind: ConfigMap, metadata: {name: kube-proxy, namespace: kube-system}, data: {kubeconfig: "clusters: [{cluster: {server: x}}]"}}`: `the kubeconfig in "kubeconfig" is left as it is`,

		service("annotations: {scope: cloud}"):                                           `it would with the label "scope": "cloud", and the Service has the annotation`,
		service("labels: {Scope: Cloud}"):                                                `and the Service has the label "Scope": "Cloud"`,
		manifestOf("apps/v1", "Deployment", "labels: {audited: all}", template("", two)): `"audited": "all" in the pod template`,

		"{apiVersion: v1, kind: Node, metadata: {name: edge}, status: {images: [{sizeBytes: 1}]}}": "/status stays whole on this node",
		manifestOf("v1", "ConfigMap", "", "data: {Binaries: x}"):                                   "/data/binaries is not there to remove, but /data/Binaries is",
		manifestOf("v1", "ConfigMap", "finalizers: [a]", ""):                                       "as /metadata/finalizers is a list",
		manifestOf("v1", "ConfigMap", "labels: {a: b}, annotations: {build: x}", ""):               "but /metadata/annotations/build is",

		manifestOf("v1", "Servce", scoped, ""):                           "the built-in one is Service of v1",
		manifestOf("discovery.k8s.i/v1", "EndpointSlice", "", ""):        "the built-in one is EndpointSlice of discovery.k8s.io/v1",
		manifestOf("example.com/v1", "Widget", "annotation: {a: b}", ""): `unknown field "metadata.annotation"`,
	} {
		got := renderStdin(t, everyFilter, renderNode+manifests, "--diff")
		if got.err != nil || !strings.Contains(got.stdout+got.stderr, want) || strings.Contains(got.stderr, "panic") {
			t.Errorf("%s\nwant %q, got %+v", manifests, want, got)
		}
	}
}

func TestRenderSaysNothingOfWhatIsRight(t *testing.T) {
	for _, manifests := range []string{
		identity + binding + manifestOf("apps/v1", "Deployment", bound+", "+ordered, template(bound+", "+ordered, two)),
		manifestOf("v1", "Service", bound+", annotations: {service.kubernetes.io/topology-mode: Auto}", ""),
		manifestOf("v1", "Service", "labels: {scope: edge}", ""),
		manifestOf("v1", "Node", "labels: {topology.kubernetes.io/zone: a, kubernetes.io/hostname: w}", ""),
		pod("labels: {apps.openyurt.io/nodepool: a}", withEnv("KUBERNETES_SERVICE_PORT", `"443"`)),
		pod("", withEnv(marker, `"false"`)),
	} {
		if got := renderStdin(t, everyFilter, renderNode+manifests, "--diff"); got.err != nil || got.stderr != "" {
			t.Errorf("%s\ngot %+v", manifests, got)
		}
	}
}

func TestRenderOfTheManualsIdentityExample(t *testing.T) {
	page, err := os.ReadFile("../../../docs/filters/identity.md")
	if err != nil {
		t.Fatal(err)
	}
	example := renderNode + regexp.MustCompile("apiVersion: aadpodidentity[^`]+").FindString(string(page))
	mustContain(t, renderStdin(t, "[{type: identity}]", example, "--diff").stdout, "+    - name: AZURE_CLIENT_ID", "1 changed")

	list := renderStdin(t, "[{type: identity}]", example)
	mustContain(t, list.stderr, "Pod default/report names no node", "(by identity)")
	if strings.Contains(list.stdout, "nodeName") {
		t.Errorf("the List has the preview:\n%s", list.stdout)
	}
}
