package apiserveraddress_test

import (
	"fmt"
	"testing"

	"edgeproxy.io/edgeproxy/pkg/filter/apiserveraddress"
	"edgeproxy.io/edgeproxy/pkg/filter/filtertest"
)

func TestPodsThatNameTheAPIServer(t *testing.T) {
	const (
		own     = `{name: KUBERNETES_SERVICE_HOST, value: api.example}`
		toAgent = `{name: KUBERNETES_SERVICE_HOST, value: 169.254.20.1}, {name: KUBERNETES_SERVICE_PORT, value: "10550"}`
		later   = `, {name: URL, value: "https://$(KUBERNETES_SERVICE_HOST):$(KUBERNETES_SERVICE_PORT)"}`
	)
	for _, tt := range []struct{ name, options, annotations, spec, env, want, warning string }{
		{name: "host alone", env: own + later, want: toAgent + later},
		{
			name: "with its siblings",
			env:  `{name: KUBERNETES_PORT, value: "tcp://api.example:443"}, ` + own + `, {name: KUBERNETES_SERVICE_PORT, value: "6443"}`,
			want: `{name: KUBERNETES_PORT, value: "tcp://169.254.20.1:10550"}, ` + toAgent,
		},
		{name: "from a reference", env: `{name: KUBERNETES_SERVICE_HOST, valueFrom: {configMapKeyRef: {name: api, key: host}}}`, want: toAgent},
		{name: "a listed host", options: "serviceHosts: [API.example]", env: own, want: toAgent},
		{name: "a token of its own", spec: "automountServiceAccountToken: false, volumes: [{projected: {sources: [{serviceAccountToken: {}}]}}],", env: own, want: toAgent},
		{name: "an unknown annotation value", annotations: "edgeproxy.io/apiserver-address: direct", env: own, want: toAgent, warning: "UnknownAPIServerAddress"},

		{name: "no host", env: `{name: KUBERNETES_SERVICE_PORT, value: "443"}`},
		{name: "another host", options: "serviceHosts: [192.0.2.1]", env: own},
		{name: "turned off", options: "serviceHosts: []", env: own},
		{name: "opted out", annotations: "edgeproxy.io/apiserver-address: keep", env: own},
		{name: "static", annotations: "kubernetes.io/config.mirror: x", env: own},
		{name: "another cluster's client", spec: "automountServiceAccountToken: false,", env: own},
		{name: "out of reach", options: `address: "127.0.0.1:10550"`, env: own},
	} {
		t.Run(tt.name, func(t *testing.T) {
			pod := func(env string) string {
				return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: p, annotations: {%s}},
  spec: {%s initContainers: [{name: setup, env: [%[3]s]}], containers: [{name: plain}, {name: app, env: [%[3]s]}]}}`, tt.annotations, tt.spec, env)
			}
			out := newRig(t, tt.options).Watch("n1", filtertest.Object(t, pod(tt.env)))
			if tt.want != "" {
				filtertest.Equal(t, out.Object, pod(tt.want))
			}
			if out.Unchanged != (tt.want == "") || filtertest.Reasons(out) != tt.warning {
				t.Errorf("got %v with warnings %v", out.Object, out.Warnings)
			}
		})
	}
	filtertest.Refuses(t, apiserveraddress.Type(), `serviceHosts: ["https://api.example"]`, "serviceHosts[0] is")
}
