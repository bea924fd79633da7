package podidentity_test

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"edgeproxy.io/edgeproxy/internal/kube/podidentity"
	"edgeproxy.io/edgeproxy/pkg/filter/filtertest"
)

type objects []*unstructured.Unstructured

func (all objects) list(kind, namespace string) (found objects) {
	for _, o := range all {
		if o.GetKind() == kind && (namespace == "" || o.GetNamespace() == namespace) {
			found = append(found, o)
		}
	}
	return found
}

func (all objects) Bindings(namespace, _ string) []*unstructured.Unstructured {
	return all.list("Binding", namespace)
}

func (all objects) Exceptions(namespace string) []*unstructured.Unstructured {
	return all.list("Exception", namespace)
}

func (all objects) Identity(namespace, name string) *unstructured.Unstructured {
	for _, o := range all.list("Identity", namespace) {
		if o.GetName() == name {
			return o
		}
	}
	return nil
}

const cluster = `
{kind: Identity, metadata: {namespace: shop, name: one}, spec: {clientID: c1}}
---
{kind: Identity, metadata: {namespace: shop, name: two, annotations: {aadpodidentity.k8s.io/Behavior: namespaced}}, spec: {clientID: c2}}
---
{kind: Identity, metadata: {namespace: shop, name: invalid}, spec: {type: 0}}
---
{kind: Identity, metadata: {namespace: ops, name: one}, spec: {clientID: c3}}
---
{kind: Binding, metadata: {namespace: shop, name: d}, spec: {selector: web, azureIdentity: one}}
---
{kind: Binding, metadata: {namespace: shop, name: c}, spec: {selector: web, azureIdentity: one}}
---
{kind: Binding, metadata: {namespace: shop, name: b}, spec: {selector: web, azureIdentity: two}}
---
{kind: Binding, metadata: {namespace: shop, name: a1}, spec: {selector: web, azureIdentity: missing}}
---
{kind: Binding, metadata: {namespace: shop, name: a2}, spec: {selector: web, azureIdentity: invalid}}
---
{kind: Binding, metadata: {namespace: shop, name: a3}, spec: {azureIdentity: one}}
---
{kind: Binding, metadata: {namespace: ops, name: e}, spec: {selector: web, azureIdentity: one}}
---
{kind: Exception, metadata: {namespace: shop, name: x}, spec: {podLabels: {app: Legacy, tier: old, count: 1}}}
---
{kind: Exception, metadata: {namespace: shop, name: empty}, spec: {podLabels: {}}}
`

func TestResolve(t *testing.T) {
	var source objects
	for manifest := range strings.SplitSeq(cluster, "\n---\n") {
		source = append(source, filtertest.Object(t, manifest))
	}
	for _, tt := range []struct {
		name, namespace, node, labels string
		cross                         bool
		want                          string
	}{
		{"each valid identity once, by binding name", "shop", "n", `aadpodidbinding: web`, false, "shop/b:two shop/c:one"},
		{"own namespace only", "ops", "n", `aadpodidbinding: web`, false, "ops/e:one"},
		{"across namespaces", "shop", "n", `aadpodidbinding: web`, true, "shop/b:two shop/c:one ops/e:one"},
		{"a namespaced identity stays at home", "ops", "n", `aadpodidbinding: web`, true, "shop/c:one ops/e:one"},
		{"unscheduled", "shop", "", `aadpodidbinding: web`, false, ""},
		{"selector in another case", "shop", "n", `aadpodidbinding: WEB`, false, ""},
		{"empty label", "shop", "n", `aadpodidbinding: ""`, false, ""},
		{"excepted by one pair, in any case", "shop", "n", `aadpodidbinding: web, app: LEGACY`, false, ""},
		{"an exception's key is exact", "shop", "n", `aadpodidbinding: web, App: Legacy`, false, "shop/b:two shop/c:one"},
		{"a malformed pair matches nothing", "shop", "n", `aadpodidbinding: web, count: ""`, false, "shop/b:two shop/c:one"},
		{"another namespace's exception", "ops", "n", `aadpodidbinding: web, app: Legacy`, true, "shop/c:one ops/e:one"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			pod := filtertest.Object(t, fmt.Sprintf(`{metadata: {namespace: %s, labels: {%s}}, spec: {nodeName: %q}}`, tt.namespace, tt.labels, tt.node))
			var got []string
			for _, m := range podidentity.Resolve(podidentity.PodOf(pod), source, tt.cross) {
				got = append(got, m.Binding.GetNamespace()+"/"+m.Binding.GetName()+":"+m.Identity.GetName())
			}
			if strings.Join(got, " ") != tt.want {
				t.Errorf("got %q, want %q", got, tt.want)
			}
		})
	}
}

func TestChecks(t *testing.T) {
	for _, tt := range []struct {
		check      func(*unstructured.Unstructured) error
		spec, want string
	}{
		{podidentity.CheckIdentity, `{clientID: c, type: 2}`, ""},
		{podidentity.CheckIdentity, `{type: 0}`, "spec.clientID"},
		{podidentity.CheckIdentity, `text`, "spec.clientID"},
		{podidentity.CheckIdentity, `{clientID: c, type: 3}`, "spec.type"},
		{podidentity.CheckIdentity, `{clientID: c, type: msi}`, "spec.type"},
		{podidentity.CheckBinding, `{selector: s, azureIdentity: i}`, ""},
		{podidentity.CheckBinding, `{selector: {app: s}, azureIdentity: i}`, "spec.selector"},
		{podidentity.CheckBinding, `{selector: s}`, "spec.azureIdentity"},
		{podidentity.CheckException, `{}`, ""},
		{podidentity.CheckException, `{podLabels: [a]}`, "spec.podLabels"},
		{podidentity.CheckException, `{podLabels: {a: true}}`, "in quotes"},
	} {
		err := tt.check(filtertest.Object(t, "spec: "+tt.spec))
		if (err == nil) != (tt.want == "") || err != nil && !strings.Contains(err.Error(), tt.want) {
			t.Errorf("%s: got error %v, want %q", tt.spec, err, tt.want)
		}
	}
}
