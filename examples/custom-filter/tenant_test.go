package main

import (
	"testing"

	"edgeproxy.io/edgeproxy/pkg/filter/filtertest"
)

func TestTenant(t *testing.T) {
	const cluster = `
{apiVersion: v1, kind: Namespace, metadata: {name: red, labels: {tenant: red}}}
---
{apiVersion: v1, kind: Node, metadata: {name: red-1, labels: {tenant: red}}}
`
	const head = `apiVersion: v1, kind: Service, metadata: {name: till, namespace: red}`
	rig := filtertest.New(t, cluster, filtertest.Build(t, tenantType(), "label: tenant"))
	service := filtertest.Object(t, `{`+head+`, spec: {type: ClusterIP, externalIPs: [192.0.2.7]}}`)

	filtertest.Equal(t, rig.Watch("red-1", service).Object, `{`+head+`, spec: {type: ClusterIP}}`)
	if rig.Watch("blue-1", service).Object != nil {
		t.Error("a node of no tenant sees the Service")
	}
	filtertest.Refuses(t, tenantType(), `label: ""`, "name a label")
}
