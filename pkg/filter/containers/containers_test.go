package containers_test

import (
	"testing"

	"edgeproxy.io/edgeproxy/pkg/filter/containers"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/pkg/filter/filtertest"
)

func TestFinished(t *testing.T) {
	const rule = `restartPolicyRules: [{action: Restart, exitCodes: {values: [42], operator: `
	for _, tt := range []struct {
		name, policy, spec, state string
		want                      bool
	}{
		{"running", "Never", "", "running: {}", false},
		{"success", "OnFailure", "", "terminated: {exitCode: 0}", true},
		{"a failure that is retried", "OnFailure", "", "terminated: {exitCode: 1}", false},
		{"a final failure", "Never", "", "terminated: {exitCode: 1}", true},
		{"its own policy", "OnFailure", "restartPolicy: Never", "terminated: {exitCode: 1}", true},
		{"in a rule", "Never", rule + "In}}]", "terminated: {exitCode: 42}", false},
		{"not in a rule", "Never", rule + "In}}]", "terminated: {exitCode: 1}", true},
		{"in a negated rule", "Never", rule + "NotIn}}]", "terminated: {exitCode: 1}", false},
	} {
		pod := filtertest.Object(t, `{spec: {restartPolicy: `+tt.policy+`, containers: [{name: a, `+tt.spec+`}]},
  status: {containerStatuses: [{name: other, state: {running: {}}}, {name: a, state: {`+tt.state+`}}]}}`)
		if got := containers.Of(pod.Object)[0].Finished(); got != tt.want {
			t.Errorf("%s: Finished is %t", tt.name, got)
		}
	}
}

func TestEditKeepsMalformedEntriesInPlace(t *testing.T) {
	const manifest = `{spec: {containers: [garbage, {name: a, image: old}]}}`
	pod := filtertest.Object(t, manifest)
	c := containers.Of(pod.Object)[0]
	edited := containers.WithSpecs(pod.Object, map[int]map[string]any{c.Index: cow.Set(c.Spec, "new", "image")})
	filtertest.Equal(t, cow.Object(edited), `{spec: {containers: [garbage, {name: a, image: new}]}}`)
	filtertest.Equal(t, pod, manifest)
}
