package identity_test

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"edgeproxy.io/edgeproxy/pkg/filter/containers"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/pkg/filter/filtertest"
	"edgeproxy.io/edgeproxy/pkg/filter/identity"
	"edgeproxy.io/edgeproxy/test/mangle"
)

const cluster = `
{apiVersion: aadpodidentity.k8s.io/v1, kind: AzureIdentity, metadata: {namespace: shop, name: reader}, spec: {type: 0, clientID: c1, tenantID: t1}}
---
{apiVersion: aadpodidentity.k8s.io/v1, kind: AzureIdentity, metadata: {namespace: shop, name: admin}, spec: {type: 0, clientID: c2}}
---
{apiVersion: aadpodidentity.k8s.io/v1, kind: AzureIdentityBinding, metadata: {namespace: shop, name: b}, spec: {selector: web, azureIdentity: admin}}
---
{apiVersion: aadpodidentity.k8s.io/v1, kind: AzureIdentityBinding, metadata: {namespace: shop, name: a}, spec: {selector: web, azureIdentity: reader}}
---
{apiVersion: aadpodidentity.k8s.io/v1, kind: AzureIdentityBinding, metadata: {namespace: shop, name: c}, spec: {selector: ops, azureIdentity: admin}}
---
{apiVersion: aadpodidentity.k8s.io/v1, kind: AzurePodIdentityException, metadata: {namespace: shop, name: x}, spec: {podLabels: {app: legacy}}}
`

const (
	bound = `namespace: shop, labels: {aadpodidbinding: web}`

	clientID = `{name: AZURE_CLIENT_ID, value: c1}`
	otherEnv = `{name: AZURE_TENANT_ID, value: t1}, {name: AZURE_AUTHORITY_HOST, value: "https://login.microsoftonline.com/"},
  {name: AZURE_FEDERATED_TOKEN_FILE, value: /var/run/secrets/azure/tokens/azure-identity-token}`
	env       = clientID + ", " + otherEnv
	mount     = `{name: edgeproxy-identity-token, mountPath: /var/run/secrets/azure/tokens, readOnly: true}`
	projected = `projected: {defaultMode: 420, sources: [{serviceAccountToken: {audience: "api://AzureADTokenExchange", expirationSeconds: 3600, path: azure-identity-token}}]}`
	volume    = `{name: edgeproxy-identity-token, ` + projected + `}`
)

func pod(metadata, spec string) string {
	return `{apiVersion: v1, kind: Pod, metadata: {name: p, ` + metadata + `}, spec: {nodeName: n1, ` + spec + `}, status: {phase: Running}}`
}

func newRig(t filtertest.T, options string) *filtertest.Rig {
	return filtertest.New(t, cluster, filtertest.Build(t, identity.Type(), options))
}

func TestInjection(t *testing.T) {
	for _, tt := range []struct{ name, options, spec, want string }{
		{"every container, from the first binding by name", "",
			`future: 1, initContainers: [{name: setup}], containers: [{name: app, env: [{name: A}], volumeMounts: [{name: v, mountPath: /v}]}],
  ephemeralContainers: [{name: debug}], volumes: [{name: v}]`,
			`future: 1, initContainers: [{name: setup, env: [` + env + `], volumeMounts: [` + mount + `]}],
  containers: [{name: app, env: [{name: A}, ` + env + `], volumeMounts: [{name: v, mountPath: /v}, ` + mount + `]}],
  ephemeralContainers: [{name: debug}], volumes: [{name: v}, ` + volume + `]`},
		{"the pod's value wins", "",
			`containers: [{name: app, env: [{name: AZURE_CLIENT_ID, valueFrom: {}}]}]`,
			`containers: [{name: app, env: [{name: AZURE_CLIENT_ID, valueFrom: {}}, ` + otherEnv + `], volumeMounts: [` + mount + `]}], volumes: [` + volume + `]`},
		{"the pod's mount wins", "",
			`containers: [{name: app, volumeMounts: [{name: own, mountPath: /var/run/secrets/azure/tokens/}]}]`,
			`containers: [{name: app, env: [` + env + `], volumeMounts: [{name: own, mountPath: /var/run/secrets/azure/tokens/}]}]`},
		{"the volume's name is taken", "",
			`containers: [{name: app}], volumes: [{name: edgeproxy-identity-token}]`,
			`containers: [{name: app, env: [` + env + `], volumeMounts: [` + strings.Replace(mount, "-token", "-token-2", 1) + `]}],
  volumes: [{name: edgeproxy-identity-token}, {name: edgeproxy-identity-token-2, ` + projected + `}]`},
		{"another cloud",
			`{audience: sts.example, tokenPath: /run/sts/token, expirationSeconds: 600, clientIDEnv: ROLE, tokenFileEnv: TOKEN, tenantIDEnv: "", authorityHostEnv: ""}`,
			`containers: [{name: app}]`,
			`containers: [{name: app, env: [{name: ROLE, value: c1}, {name: TOKEN, value: /run/sts/token}],
  volumeMounts: [{name: edgeproxy-identity-token, mountPath: /run/sts, readOnly: true}]}],
  volumes: [{name: edgeproxy-identity-token, projected: {defaultMode: 420, sources: [{serviceAccountToken: {audience: sts.example, expirationSeconds: 600, path: token}}]}}]`},
	} {
		t.Run(tt.name, func(t *testing.T) {
			rig := newRig(t, tt.options)
			out := rig.Watch("n1", filtertest.Object(t, pod(bound, tt.spec)))
			filtertest.Equal(t, out.Object, pod(bound, tt.want))
			if !rig.Watch("n1", out.Object).Unchanged {
				t.Error("a pod that has everything was changed")
			}
		})
	}
}

func TestWhichPods(t *testing.T) {
	const ops = `namespace: shop, labels: {aadpodidbinding: ops}`
	for _, tt := range []struct{ name, options, metadata, want, warning string }{
		{"bound", "tenantID: t0", bound, "c1/t1", ""},
		{"no such binding", "", `namespace: shop, labels: {aadpodidbinding: none}`, "/", ""},
		{"excepted", "", `namespace: shop, labels: {aadpodidbinding: web, app: Legacy}`, "/", ""},
		{"mirror pod", "", bound + `, annotations: {kubernetes.io/config.mirror: hash}`, "/", ""},
		{"another namespace", "", `namespace: lab, labels: {aadpodidbinding: web}`, "/", ""},
		{"across namespaces", "crossNamespace: true", `namespace: lab, labels: {aadpodidbinding: web}`, "c1/t1", ""},
		{"no tenant", "", ops, "c2/", "IdentityWithoutTenant"},
		{"the default tenant", "tenantID: t0", ops, "c2/t0", ""},
	} {
		t.Run(tt.name, func(t *testing.T) {
			out := newRig(t, tt.options).Watch("n1", filtertest.Object(t, pod(tt.metadata, `containers: [{name: app}, {name: logs}]`)))
			app := containers.Of(out.Object.Object)[0]
			got := cow.String(app.Env("AZURE_CLIENT_ID"), "value") + "/" + cow.String(app.Env("AZURE_TENANT_ID"), "value")
			if got != tt.want || out.Unchanged != (tt.want == "/") || filtertest.Reasons(out) != tt.warning {
				t.Errorf("got %q (unchanged: %t) and warnings %v, want %q and %q", got, out.Unchanged, out.Warnings, tt.want, tt.warning)
			}
		})
	}
}

func TestPodWithoutTheLabelReadsNothing(t *testing.T) {
	out := newRig(t, "").Watch("n1", filtertest.Object(t, pod("namespace: shop", `containers: [{name: app}]`)))
	if reads := filtertest.Reads(out); reads != "" || !out.Unchanged {
		t.Errorf("got %v after reading %q", out.Object, reads)
	}
}

const (
	secretive = `{apiVersion: aadpodidentity.k8s.io/v1, kind: AzureIdentity,
  metadata: {name: sp, annotations: {note: kept, kubectl.kubernetes.io/last-applied-configuration: '{"spec":{"clientPassword":{"name":"hush"}}}'},
    managedFields: [{manager: kubectl, fieldsV1: {"f:spec": {"f:clientID": {}, "f:clientPassword": {"f:name": {}}}}}]},
  spec: {clientID: c, clientPassword: {name: hush}, ClientPassword: hush, future: 1}}`
	scrubbed = `{apiVersion: aadpodidentity.k8s.io/v1, kind: AzureIdentity,
  metadata: {name: sp, annotations: {note: kept}, managedFields: [{manager: kubectl, fieldsV1: {"f:spec": {"f:clientID": {}}}}]},
  spec: {clientID: c, future: 1}}`
)

func assignment(node, identityRef string) string {
	return `{apiVersion: aadpodidentity.k8s.io/v1, kind: AzureAssignedIdentity, metadata: {name: a, labels: {nodename: n1}},
  spec: {nodename: ` + node + `, azureIdentityRef: ` + identityRef + `}}`
}

func TestPasswordsNeverLeave(t *testing.T) {
	rig := newRig(t, "")
	for in, want := range map[string]string{secretive: scrubbed, assignment("n1", secretive): assignment("n1", scrubbed)} {
		filtertest.Equal(t, rig.Watch("n1", filtertest.Object(t, in)).Object, want)
		filtertest.Equal(t, rig.Get("n1", filtertest.Object(t, in)).Object, want)
		if !rig.Watch("n1", filtertest.Object(t, want)).Unchanged {
			t.Errorf("changed %s", want)
		}
	}
}

func TestOtherAssignmentsAreHidden(t *testing.T) {
	for _, owner := range []string{"n2", "n11", `""`, "null", "[n1]", `"n1\0n2"`} {
		if out := newRig(t, "").Get("n1", filtertest.Object(t, assignment(owner, scrubbed))); out.Object != nil {
			t.Errorf("n1 sees the assignment of %s", owner)
		}
	}
}

func TestBadOptions(t *testing.T) {
	for options, words := range map[string]string{
		`audience: ""`:                 "audience is",
		`tokenPath: token`:             "absolute path",
		`tokenPath: /token`:            "directory of its own",
		`tokenPath: /run/tokens/`:      "of a file",
		`expirationSeconds: 599`:       "use 600 to",
		`authorityHost: login.example`: "must be a URL",
		`clientIDEnv: A=B`:             "clientIDEnv",
		`tenantIDEnv: AZURE_CLIENT_ID`: "are both",
	} {
		filtertest.Refuses(t, identity.Type(), options, words)
	}
}

func TestGarbageNeverFailsOrHidesAPod(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rig := newRig(t, "")
		rig.Put(mangle.Object(t, filtertest.Object(t, rapid.SampledFrom(strings.Split(cluster, "\n---\n")).Draw(t, "object"))))
		in := filtertest.Object(t, pod(bound, `initContainers: [{name: i}], containers: [{name: a, env: [`+clientID+`], volumeMounts: [{mountPath: /v}]}], volumes: [{name: v}]`))
		if rig.Watch("n1", mangle.Object(t, in)).Object == nil {
			t.Error("the pod was hidden")
		}
		if out := rig.Watch("n1", mangle.Object(t, filtertest.Object(t, assignment("n1", secretive)))).Object; out != nil {
			if data, err := out.MarshalJSON(); err != nil || strings.Contains(string(data), "hush") {
				t.Errorf("got %s, %v", data, err)
			}
		}
	})
}
