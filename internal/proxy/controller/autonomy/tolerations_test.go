package autonomy

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const taintPrefix = "node.kubernetes.io/"

// parse reads tolerations such as "not-ready=300 *=60 unreachable". "*" is a wildcard, and the
// suffixes ":any", ":NoSchedule" and ":value" give no effect, that effect, and a value to equal.
func parse(t *testing.T, text string) (list []corev1.Toleration) {
	t.Helper()
	for word := range strings.FieldsSeq(text) {
		word, limit, limited := strings.Cut(word, "=")
		key, variant, _ := strings.Cut(word, ":")
		toleration := corev1.Toleration{Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute}
		if key != "*" {
			toleration.Key = taintPrefix + key
		}
		switch variant {
		case "any":
			toleration.Effect = ""
		case "NoSchedule":
			toleration.Effect = corev1.TaintEffectNoSchedule
		case "value":
			toleration.Operator, toleration.Value = corev1.TolerationOpEqual, "x"
		}
		if limited {
			n, err := strconv.ParseInt(limit, 10, 64)
			if err != nil {
				t.Fatal(err)
			}
			toleration.TolerationSeconds = &n
		}
		list = append(list, toleration)
	}
	return list
}

func requireList(t *testing.T, step string, got tolerations, want string) {
	t.Helper()
	if got, want := show(got.list), show(parse(t, want)); got != want {
		t.Errorf("%s:\ngot  %s\nwant %s", step, got, want)
	}
}

func show(list []corev1.Toleration) (text string) {
	for _, t := range list {
		text += fmt.Sprintf("{%s %s %s %s %d}", t.Key, t.Operator, t.Value, t.Effect, fromField(t.TolerationSeconds))
	}
	return text
}

func TestLastingAndRestored(t *testing.T) {
	for name, c := range map[string]struct {
		own               string
		want              seconds
		lasting, restored string // restored is own if empty
	}{
		"for ever":              {own: "not-ready=300 unreachable=300", want: forever, lasting: "not-ready unreachable"},
		"for a time":            {own: "unreachable=5 not-ready=0", want: 3600, lasting: "unreachable=3600 not-ready=3600"},
		"below the default":     {own: "not-ready=300 unreachable=300", want: 60, lasting: "not-ready=60 unreachable=60"},
		"a longer time stays":   {own: "not-ready=10 unreachable=7200", want: 3600, lasting: "not-ready=3600 unreachable=7200"},
		"no limit stays":        {own: "not-ready unreachable:any", want: 60, lasting: "not-ready unreachable:any"},
		"an unlimited wildcard": {own: "*:any not-ready=5 unreachable=5", want: forever, lasting: "*:any not-ready=5 unreachable=5"},
		"only the first match": {own: "not-ready:NoSchedule other=1 not-ready=5 not-ready unreachable=6 *=7", want: forever,
			lasting: "not-ready:NoSchedule other=1 not-ready not-ready unreachable *=7"},
		"a wildcard keeps its limit for other taints": {own: "*=60", want: forever,
			lasting: "not-ready unreachable *=60", restored: "not-ready=60 unreachable=60 *=60"},
		"none at all": {own: "unreachable:value=9", want: 60,
			lasting: "unreachable:value=9 not-ready=60 unreachable=60", restored: "unreachable:value=9 not-ready=0 unreachable=0"},
	} {
		t.Run(name, func(t *testing.T) {
			own := tolerations{list: parse(t, c.own)}
			lasting := own.lasting(c.want)
			requireList(t, "lasting", lasting, c.lasting)
			requireList(t, "the input", own, c.own)
			requireList(t, "lasting twice", lasting.lasting(c.want), c.lasting)
			if c.restored == "" {
				c.restored = c.own
			}
			requireList(t, "restored", lasting.restored(), c.restored)
			requireList(t, "restored after other times", lasting.lasting(1).lasting(forever).lasting(c.want).restored(), c.restored)
			if changed := c.lasting != c.own; changed != (len(lasting.edits) > 0) {
				t.Errorf("the edits are %v", lasting.edits)
			}
		})
	}
}

func TestAnothersEditBecomesThePodsOwn(t *testing.T) {
	edits := tolerations{list: parse(t, "not-ready=300 unreachable=300")}.lasting(3600).edits
	for edited, want := range map[string][2]string{
		"not-ready=3600 unreachable=77":                 {"not-ready=3600 unreachable=3600", "not-ready=300 unreachable=77"},
		"not-ready=3600 unreachable":                    {"not-ready=3600 unreachable", "not-ready=300 unreachable"},
		"other=3600 unreachable=3600 not-ready=3600":    {"other=3600 unreachable=3600 not-ready=3600", "other=3600 unreachable=300 not-ready=300"},
		"unreachable=7 not-ready=3600 unreachable=3600": {"unreachable=3600 not-ready=3600 unreachable=300", "unreachable=7 not-ready=300 unreachable=300"},
	} {
		present := tolerations{list: parse(t, edited), edits: edits}
		requireList(t, edited+", lasting", present.lasting(3600), want[0])
		requireList(t, edited+", restored", present.restored(), want[1])
		requireList(t, edited+", both", present.lasting(3600).restored(), want[1])
	}
}

func TestSecondsOf(t *testing.T) {
	for d, want := range map[time.Duration]seconds{
		-time.Hour: forever, 0: forever, 1: 1, time.Second: 1, 1500 * time.Millisecond: 2, math.MaxInt64: 9223372037,
	} {
		if got := secondsOf(d); got != want {
			t.Errorf("%s is %d s, want %d", d, got, want)
		}
	}
}

func TestUnusableRecords(t *testing.T) {
	const sound = `{"key":"` + corev1.TaintNodeNotReady + `","original":5}`
	if edits, err := decodeRecord("a", `{"uid":"a","edits":[`+sound+`]}`); err != nil || len(edits) != 1 {
		t.Fatalf("a sound record gives %v, %v", edits, err)
	}
	for text, want := range map[string]string{
		`300`:                                 "damaged",
		`null`:                                "damaged",
		`{"uid":"a","edits":[`:                "damaged",
		`{"uid":"b","edits":[` + sound + `]}`: "another pod",
		`{"uid":"a","edits":[` + sound + `,` + sound + `]}`:                "damaged",
		`{"uid":"a","edits":[{"key":"other","original":5}]}`:               "damaged",
		`{"uid":"a","edits":[{"key":"` + corev1.TaintNodeNotReady + `"}]}`: "damaged",
	} {
		if edits, err := decodeRecord("a", text); edits != nil || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s gives %v, %v; want an error with %q", text, edits, err, want)
		}
	}
}
