package launchpriority_test

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"edgeproxy.io/edgeproxy/pkg/filter/containers"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/pkg/filter/filtertest"
	"edgeproxy.io/edgeproxy/pkg/filter/launchpriority"
)

const (
	abc = `{name: a}, {name: b}, {name: c}`

	ready   = `ready: true, state: {running: {}}`
	running = `ready: false, state: {running: {}}`
	waiting = `ready: false, state: {waiting: {reason: CreateContainerConfigError}}, lastState: {}, restartCount: 0, started: false`
	exited0 = `state: {terminated: {exitCode: 0}}`
	exited1 = `state: {terminated: {exitCode: 1}}`
	last0   = `lastState: {terminated: {exitCode: 0}}`
)

func newRig(t *testing.T) *filtertest.Rig {
	return filtertest.New(t, "", filtertest.Build(t, launchpriority.Type(), ""))
}

func pod(t *testing.T, order, policy, containers, statuses string) *unstructured.Unstructured {
	return filtertest.Object(t, fmt.Sprintf(`{apiVersion: v1, kind: Pod,
  metadata: {name: p, annotations: {apps.kruise.io/container-launch-priority: %q}},
  spec: {restartPolicy: %q, containers: [%s]}, status: {containerStatuses: [%s]}}`, order, policy, containers, statuses))
}

// prioritised gives containers a, b and so on these priorities; "-" gives none.
func prioritised(priorities ...string) string {
	var containers []string
	for i, priority := range priorities {
		env := fmt.Sprintf(`{name: KRUISE_CONTAINER_PRIORITY, value: %q}`, priority)
		if priority == "-" {
			env = ""
		}
		containers = append(containers, fmt.Sprintf(`{name: %c, env: [%s]}`, 'a'+i, env))
	}
	return strings.Join(containers, ", ")
}

func status(name, fields string) string { return "{name: " + name + ", " + fields + "}, " }

// waits gives "b<a" for a container b that waits for a.
func waits(pod *unstructured.Unstructured) string {
	var found []string
	for _, c := range containers.Of(pod.Object) {
		if path := cow.String(c.Env("KRUISE_CONTAINER_BARRIER"), "valueFrom", "fieldRef", "fieldPath"); path != "" {
			found = append(found, c.Name+"<"+strings.TrimPrefix(path, "waiting for container "))
		}
	}
	return strings.Join(found, " ")
}

func TestWhoWaits(t *testing.T) {
	for _, tt := range []struct{ name, order, policy, containers, statuses, want, warning string }{
		{"no status yet", "Ordered", "Always", abc, "", "b<a c<a", ""},
		{"running is not enough", "Ordered", "Always", abc, status("a", running) + status("b", waiting), "b<a c<a", ""},
		{"one at a time", "Ordered", "Always", abc, status("a", ready) + status("b", waiting), "c<b", ""},
		{"statuses in another order", "Ordered", "Always", abc, status("c", waiting) + status("b", ready) + status("a", ready), "", ""},
		{"a status of no container", "Ordered", "Always", abc, status("z", ready), "b<a c<a", ""},
		{"every higher one counts", "Ordered", "Always", abc, status("a", running) + status("b", ready), "c<a", ""},
		{"Ordered overrides the env", "Ordered", "Always", prioritised("1", "2", "x"), "", "b<a c<a", ""},

		{"higher first, default 0", "", "Always", prioritised("-1", "-", "5"), "", "a<c b<c", ""},
		{"negative after the default", "", "Always", prioritised("-1", "-", "5"), status("c", ready), "a<b", ""},
		{"equals start together", "", "Always", prioritised("1", "+1", "0"), status("a", ready), "c<b", ""},
		{"numbers, not text", "", "Always", prioritised("9", "10"), "", "a<b", ""},
		{"huge", "", "Always", prioritised("-99999999999999999999", "9223372036854775807", "9223372036854775808"), "", "a<c b<c", ""},
		{"last duplicate wins", "", "Always",
			`{name: a, env: [{name: KRUISE_CONTAINER_PRIORITY, value: x}, {name: KRUISE_CONTAINER_PRIORITY, value: "-1"}]}, {name: b}`, "", "a<b", ""},

		{"one container", "Ordered", "Always", `{name: a}`, "", "", ""},
		{"all equal", "", "Always", prioritised("0", "-", "0"), "", "", ""},
		{"Kruise manages it", "Ordered", "Always", `{name: a, env: [{name: KRUISE_CONTAINER_BARRIER}]}, {name: b}`, "", "", ""},

		{"exit 0 releases", "Ordered", "OnFailure", abc, status("a", exited0), "c<b", ""},
		{"exit 0 releases under Always", "Ordered", "Always", abc, status("a", exited0), "c<b", ""},
		{"exit 0 still releases in the back-off", "Ordered", "Always", abc, status("a", `state: {waiting: {}}, `+last0) + status("b", ready), "", ""},
		{"and in the next run", "Ordered", "Always", abc, status("a", running+", "+last0) + status("b", ready), "", ""},
		{"but not once that has failed", "Ordered", "Always", abc, status("a", exited1+", "+last0) + status("b", ready), "c<a", ""},
		{"a failure holds in the back-off", "Ordered", "Always", abc, status("a", `state: {waiting: {}}, lastState: {terminated: {exitCode: 1}}`), "b<a c<a", ""},
		{"a failure to be retried holds", "Ordered", "OnFailure", abc, status("a", exited1), "b<a c<a", ""},
		{"any exit releases under Never", "Ordered", "Never", abc, status("a", exited1), "c<b", ""},
		{"a container's own Never", "Ordered", "Always", `{name: a, restartPolicy: Never}, {name: b}`, status("a", exited1), "", ""},
		{"a restart rule holds", "Ordered", "Never",
			`{name: a, restartPolicyRules: [{action: Restart, exitCodes: {operator: In, values: [1]}}]}, {name: b}`, status("a", exited1), "b<a", ""},
		{"a restart rule for other codes", "Ordered", "Never",
			`{name: a, restartPolicyRules: [{action: Restart, exitCodes: {operator: NotIn, values: [1]}}]}, {name: b}`, status("a", exited1), "", ""},

		{"started: running or ended", "Ordered", "Always", abc, status("b", running) + status("c", exited1), "", ""},
		{"started: crash loop", "Ordered", "Always", abc,
			status("b", `state: {waiting: {}}, lastState: {terminated: {exitCode: 1}}`) + status("c", `restartCount: 1`), "", ""},

		{"not an integer", "", "Always", prioritised("1", "1.5", "0"), "", "", "InvalidLaunchPriority"},
		{"empty", "", "Always", prioritised("1", ""), "", "", "InvalidLaunchPriority"},
		{"absurdly long", "", "Always", prioritised("1", strings.Repeat("9", 101)), "", "", "InvalidLaunchPriority"},
		{"valueFrom", "", "Always", `{name: a, env: [{name: KRUISE_CONTAINER_PRIORITY, valueFrom: {}}]}, {name: b}`, "", "", "InvalidLaunchPriority"},
		{"unknown annotation value", "ordered", "Always", prioritised("0", "1"), "", "a<b", "UnknownLaunchOrder"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			out := newRig(t).Watch("n1", pod(t, tt.order, tt.policy, tt.containers, tt.statuses))
			if got := waits(out.Object); got != tt.want || out.Unchanged != (tt.want == "") {
				t.Errorf("got %q (unchanged: %t), want %q", got, out.Unchanged, tt.want)
			}
			if got := filtertest.Reasons(out); got != tt.warning {
				t.Errorf("got warnings %q, want %q", got, tt.warning)
			}
			if reads := filtertest.Reads(out); reads != "" {
				t.Errorf("read %s", reads)
			}
		})
	}
}

func TestOnlyTheBarrierIsAdded(t *testing.T) {
	const manifest = `
apiVersion: v1
kind: Pod
metadata: {name: p, annotations: {apps.kruise.io/container-launch-priority: Ordered}}
spec:
  future: 1
  initContainers: [{name: setup}, {name: migrate}]
  containers:
  - {name: first, image: db}
  - name: second
    image: app
    future: 2
    env:
    - {name: MODE, value: fast}
`
	filtertest.Equal(t, newRig(t).Watch("n1", filtertest.Object(t, manifest)).Object, manifest+
		`    - {name: KRUISE_CONTAINER_BARRIER, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: waiting for container first}}}`)
}

func TestWarningStaysTheSameAsThePodRuns(t *testing.T) {
	const want = `the containers start in no particular order, because KRUISE_CONTAINER_PRIORITY of container b is "high", which is not an integer; use a string such as "1"`
	for _, statuses := range []string{"", status("a", ready) + status("b", ready)} {
		got := newRig(t).Watch("n1", pod(t, "", "Always", prioritised("1", "high"), statuses)).Warnings
		if len(got) != 1 || got[0].Message != want {
			t.Errorf("got %v, want %s", got, want)
		}
	}
}
