package guard

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/internal/kube/apirequest"
	"edgeproxy.io/edgeproxy/internal/wire/canon"
	"edgeproxy.io/edgeproxy/internal/wire/viewhash"
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

type testFilter struct {
	spec  filter.Spec
	apply func(object map[string]any) (filter.Result, error)
}

func (f testFilter) Spec() filter.Spec { return f.spec }

func (f testFilter) Apply(u *unstructured.Unstructured, _ *filter.Reader) (filter.Result, error) {
	return f.apply(u.Object)
}

// testChain has a filter for Pods and ConfigMaps that does what an object's field "do"
// says, and a restorable one that strips data.bulk from ConfigMaps and Secrets.
func testChain(t *testing.T) *filter.Chain {
	t.Helper()
	without := func(o map[string]any, field, key string) filter.Result {
		return filter.Replace(cow.Object(cow.Set(o, cow.Delete(cow.Map(o, field), key), field)))
	}
	rule := testFilter{
		filter.Spec{
			Resources:  []schema.GroupResource{{Resource: "configmaps"}, {Resource: "pods"}},
			NodeLabels: []string{"site"}, NodeAnnotations: []string{"zone"},
		},
		func(o map[string]any) (filter.Result, error) {
			switch o["do"] {
			case "hide":
				return filter.Hide(), nil
			case "fail":
				return filter.Keep(), errors.New("broken")
			case "redact":
				return without(o, "data", "secret"), nil
			case "redactStatus":
				return without(o, "status", "secret"), nil
			case "redactWatches":
				return without(o, "data", "secret").WatchOnly(), nil
			case "add":
				return filter.Replace(cow.Object(cow.Set(o, "x", "data", "added"))), nil
			}
			return filter.Keep(), nil
		},
	}
	strip := testFilter{
		filter.Spec{Resources: []schema.GroupResource{{Resource: "configmaps"}, {Resource: "secrets"}}, Restorable: true},
		func(o map[string]any) (filter.Result, error) {
			if cow.Get(o, "data", "bulk") == nil {
				return filter.Keep(), nil
			}
			return without(o, "data", "bulk"), nil
		},
	}
	chain, err := filter.NewChain([]filter.Step{
		{Name: "rule", Filter: rule},
		{Name: "strip", Filter: strip, NodeSelector: labels.SelectorFromSet(labels.Set{"tier": "edge"})},
	}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return chain
}

const (
	configMaps = "/api/v1/namespaces/ns/configmaps"
	configMap  = configMaps + "/a"
	secret     = "/api/v1/namespaces/ns/secrets/a"
	pod        = "/api/v1/namespaces/ns/pods/a"
	node       = "/api/v1/nodes/a"
	lease      = "/apis/coordination.k8s.io/v1/namespaces/ns/leases/a"

	merge, strategic = "application/merge-patch+json", "application/strategic-merge-patch+json"
	jsonPatch, apply = "application/json-patch+json", "application/apply-patch+yaml"

	v7       = `metadata: {resourceVersion: "7"}`
	redacted = `{do: redact, data: {secret: s, open: o}}`
	stripped = `{data: {bulk: b, open: o}}`
	labelled = `{metadata: {labels: {site: north, tier: edge}, annotations: {zone: z}}}`

	unguarded, asItCame = "unguarded", "send as it came"
)

// guardCase has its objects in YAML. stored and dryRun are at version 7 unless they say otherwise.
type guardCase struct {
	request, mediaType, body string
	raw                      bool // body is sent as it is, not converted to JSON
	byPod                    bool // the caller has a token
	edgeLabel                bool
	madeFrom                 string // the copy whose hash the request carries
	stored, dryRun           string
	want                     string // the start of what decide returns
}

func (c guardCase) object(t *testing.T, text string) map[string]any {
	t.Helper()
	o := parse(t, text)
	return cow.Set(o, cmp.Or(ResourceVersion(o), "7"), "metadata", "resourceVersion")
}

func (c guardCase) build(t *testing.T) Request {
	t.Helper()
	method, uri, _ := strings.Cut(c.request, " ")
	info, err := apirequest.Parse(method, uri)
	if err != nil {
		t.Fatal(err)
	}
	r := Request{Info: info, Header: http.Header{"Content-Type": {cmp.Or(c.mediaType, "application/json")}}, Body: []byte(c.body), ByNode: !c.byPod, Chain: testChain(t), EdgeLabel: c.edgeLabel}
	if !c.raw {
		if r.Body, err = json.Marshal(parse(t, "body: "+c.body)["body"]); err != nil {
			t.Fatal(err)
		}
	}
	if c.madeFrom != "" {
		encoding, err := canon.Marshal(c.object(t, c.madeFrom))
		if err != nil {
			t.Fatal(err)
		}
		viewhash.Set(r.Header, viewhash.Of(encoding.JSON))
	}
	return r
}

// decide takes a case through the guard, and puts the verdict into words.
func (c guardCase) decide(t *testing.T) string {
	t.Helper()
	r := c.build(t)
	if !r.Guarded() {
		return unguarded
	}
	w, err := Parse(r)
	if err != nil {
		return "error " + describe(err)
	}
	var s State
	if c.stored != "" {
		s.Stored = cow.Object(c.object(t, c.stored))
		run := func(direct bool) filter.Outcome {
			return r.Chain.Run(filter.Request{Resource: r.GVR(), Object: s.Stored, Target: edgeNode(t), Direct: direct, Explain: true})
		}
		s.Outcome, s.Copies = run(w.Object == nil), []*unstructured.Unstructured{run(true).Object, run(false).Object}
	}
	v, err := w.Decide(s)
	if v.NeedsDryRun != (c.dryRun != "") {
		t.Fatalf("NeedsDryRun is %t: %+v, %v", v.NeedsDryRun, v, err)
	}
	if v.NeedsDryRun {
		s.DryRun = cow.Object(c.object(t, c.dryRun))
		v, err = w.Decide(s)
	}
	switch {
	case err != nil:
		return "error " + describe(err)
	case v.Refusal != nil:
		return "refuse " + describe(v.Refusal)
	case v.Body == nil:
		return asItCame
	case r.Verb == "patch" && v.MediaType != c.mediaType, r.Verb != "patch" && v.MediaType != "application/json":
		t.Errorf("the body is sent as %s", v.MediaType)
	}
	return fmt.Sprintf("send %s pinned=%t warned=%t", strings.ReplaceAll(string(v.Body), `"`, ""), v.Pinned, v.Warning != "")
}

func edgeNode(t *testing.T) *filter.Target {
	t.Helper()
	o, err := cache.NewObject(cow.Object(parse(t, labelled)))
	if err != nil {
		t.Fatal(err)
	}
	return filter.NewTarget("a", o)
}

func describe(err error) string {
	var status *apierrors.StatusError
	if !errors.As(err, &status) {
		return err.Error()
	}
	_, why, _ := strings.Cut(err.Error(), "edgeproxy refuses this write: ")
	return fmt.Sprintf("%d %s", status.Status().Code, why)
}

// TestRules follows "Write guards" in docs/security.md.
func TestRules(t *testing.T) {
	const put, patch, del = "PUT ", "PATCH ", "DELETE "
	for rule, cases := range map[string]map[string]guardCase{
		"labels and annotations that filters read": {
			"changed by an update":      {request: put + node, stored: labelled, body: `{metadata: {labels: {site: south, tier: edge}, annotations: {zone: z}}}`, want: "refuse 403 the label site"},
			"added":                     {request: put + node, stored: `{}`, body: `{metadata: {labels: {site: south}}}`, want: "refuse 403 the label site"},
			"read by a nodeSelector":    {request: put + node, stored: labelled, body: `{metadata: {labels: {site: north}, annotations: {zone: z}}}`, want: "refuse 403 the label tier"},
			"an annotation":             {request: put + node, stored: labelled, body: `{metadata: {labels: {site: north, tier: edge}}}`, want: "refuse 403 the annotation zone"},
			"changed by a patch":        {request: patch + node, mediaType: merge, stored: `{}`, body: `{}`, dryRun: `{metadata: {labels: {site: south}}}`, want: "refuse 403 the label site"},
			"beside a status":           {request: patch + node + "/status", mediaType: strategic, stored: `{}`, body: `{status: {}, metadata: {labels: {site: south}}}`, dryRun: `{metadata: {labels: {site: south}}}`, want: "refuse 403 the label site"},
			"under a repeated key":      {request: patch + node + "/status", mediaType: merge, stored: `{}`, raw: true, body: `{"metadata":{"labels":{"site":"x"}},"metadata":{}}`, dryRun: `{metadata: {labels: {site: x}}}`, want: "refuse 403 the label site"},
			"others are sent as read":   {request: put + node, stored: `{}`, body: `{metadata: {resourceVersion: "7", labels: {free: x}}}`, want: "send {metadata:{labels:{free:x},resourceVersion:7}} pinned=false"},
			"a pod is an administrator": {request: put + node, byPod: true, body: `{metadata: {labels: {site: south}}}`, want: unguarded},
		},
		"fields that a filter changed": {
			"an update would erase one":        {request: put + configMap, stored: redacted, body: `{data: {open: o}}`, want: "refuse 403 the filter rule changes data.secret"},
			"an update would store one":        {request: put + configMap, stored: `{do: add}`, body: `{data: {added: x}}`, want: "refuse 403 the filter rule changes data.added"},
			"a patch would overwrite one":      {request: patch + configMap, mediaType: merge, stored: redacted, body: `{data: {secret: x}}`, dryRun: `{data: {secret: x}}`, want: "refuse 403 the filter rule changes data.secret"},
			"an apply would overwrite one":     {request: patch + configMap, mediaType: apply, stored: redacted, raw: true, body: "data: {secret: x}", dryRun: `{data: {secret: x}}`, want: "refuse 403 the filter rule changes data.secret"},
			"a patch of another field":         {request: patch + configMap, mediaType: merge, stored: redacted, body: `{data: {open: p}}`, dryRun: `{data: {secret: s, open: p}}`, want: "send {data:{open:p},metadata:{resourceVersion:7}} pinned=true"},
			"an update of an untouched object": {request: put + configMap, stored: `{}`, body: `{` + v7 + `}`, want: asItCame},
			"a patch of an untouched object":   {request: patch + configMap, mediaType: merge, stored: `{}`, body: `{data: null}`, want: asItCame},
			"a status update cannot reach it":  {request: put + pod + "/status", stored: redacted, body: `{` + v7 + `}`, want: asItCame},
			"a status update can reach it":     {request: put + pod + "/status", stored: `{do: redactStatus, status: {secret: s}}`, body: `{}`, want: "refuse 403 the filter rule changes status.secret"},
			"a pod's update leaves its status": {request: put + pod, stored: `{do: redactStatus, status: {secret: s}}`, body: `{` + v7 + `}`, want: asItCame},
		},
		"stripped fields are restored": {
			"in an update":                  {request: put + secret, stored: stripped, body: `{data: {open: p}}`, want: "send {data:{bulk:b,open:p}} pinned=false"},
			"in a merge patch":              {request: patch + secret, mediaType: merge, stored: stripped, body: `{data: null}`, dryRun: `{}`, want: "send {data:{bulk:b},metadata:{resourceVersion:7}} pinned=true"},
			"in a JSON Patch":               {request: patch + secret, mediaType: jsonPatch, stored: stripped, body: `[{op: remove, path: /data}]`, dryRun: `{}`, want: "send [{op:remove,path:/data},{op:add,path:/data,value:{bulk:b}},{op:add,path:/metadata/resourceVersion,value:7}] pinned=true"},
			"not in a patch that only sets": {request: patch + secret, mediaType: merge, body: `{data: {open: p}}`, want: unguarded},
		},
		"hidden objects": {
			"update":           {request: put + configMap, stored: `{do: hide}`, body: `{}`, want: "refuse 404"},
			"patch":            {request: patch + configMap, mediaType: merge, stored: `{do: hide}`, body: `{}`, want: "refuse 404"},
			"delete":           {request: del + configMap, stored: `{do: hide}`, want: "refuse 404"},
			"evict":            {request: "POST " + pod + "/eviction", stored: `{do: hide}`, want: "refuse 404"},
			"scale":            {request: put + pod + "/scale", stored: `{do: hide}`, body: `{}`, want: "refuse 404"},
			"read the scale":   {request: "GET " + pod + "/scale", stored: `{do: hide}`, want: "refuse 404"},
			"a visible one":    {request: del + configMap, stored: redacted, want: asItCame},
			"an absent one":    {request: put + configMap, body: `{}`, want: asItCame},
			"a creation":       {request: "POST " + configMaps, body: `{}`, want: unguarded},
			"none is filtered": {request: put + lease, body: `{}`, want: unguarded},
		},
		"copies and moves": {
			"of a redacted object":   {request: patch + configMap, mediaType: jsonPatch, stored: redacted, body: `[{op: copy, from: /data/secret, path: /data/open}]`, want: "refuse 403 a copy or a move"},
			"of a stripped object":   {request: patch + secret, mediaType: jsonPatch, stored: stripped, body: `[{op: move, from: /data/bulk, path: /data/open}]`, want: "refuse 403 a copy or a move"},
			"of an untouched object": {request: patch + configMap, mediaType: jsonPatch, stored: `{}`, body: `[{op: copy, from: /a, path: /b}]`, want: asItCame},
		},
		"held objects": {
			"update": {request: put + configMap, stored: `{do: fail}`, body: `{}`, want: "refuse 503"},
			"patch":  {request: patch + configMap, mediaType: merge, stored: `{do: fail}`, body: `{}`, want: "refuse 503"},
			"delete": {request: del + pod, stored: `{do: fail}`, want: asItCame},
		},
		"kubelet's status patches": {
			"of a pod":          {request: patch + pod + "/status", mediaType: strategic, body: `{metadata: {uid: u}, status: {phase: Running}}`, want: unguarded},
			"of its Node":       {request: patch + node + "/status", mediaType: merge, body: `{` + v7 + `, status: {}}`, want: unguarded},
			"with more in them": {request: patch + pod + "/status", mediaType: strategic, stored: `{do: fail}`, body: `{spec: {}, status: {}}`, want: "refuse 503"},
		},
		"versions": {
			"an update of an older version":  {request: put + configMap, stored: `{}`, body: `{metadata: {resourceVersion: "6"}}`, want: "refuse 409"},
			"an update that names none":      {request: put + configMap, stored: `{}`, body: `{}`, want: "send {metadata:{resourceVersion:7}} pinned=true"},
			"a patch that names one":         {request: patch + node, mediaType: merge, stored: `{}`, body: `{` + v7 + `}`, dryRun: `{}`, want: "send {metadata:{resourceVersion:7}} pinned=false"},
			"a change before the dry run":    {request: patch + node, mediaType: merge, stored: `{}`, body: `{}`, dryRun: `{metadata: {resourceVersion: "8"}}`, want: "error " + ErrChanged.Error()},
			"a copy from a filter that went": {request: put + lease, stored: stripped, madeFrom: `{data: {open: o}}`, body: `{}`, want: "refuse 409"},
			"the copy that a get gives":      {request: put + pod + "/status", stored: `{do: redactWatches, data: {secret: s}}`, madeFrom: `{do: redactWatches, data: {secret: s}}`, body: `{` + v7 + `}`, want: asItCame},
			"the copy that a list gives":     {request: patch + pod, mediaType: merge, stored: `{do: redactWatches, data: {secret: s}}`, madeFrom: `{do: redactWatches, data: {}}`, body: `{}`, want: asItCame},
		},
		"unreadable bodies": {
			"that must be checked":      {request: put + configMap, raw: true, body: `{`, want: "error 400"},
			"that need fields restored": {request: put + secret, mediaType: "application/cbor", stored: stripped, want: "refuse 415"},
			"that can do no harm":       {request: put + secret, mediaType: "application/cbor", stored: `{}`, want: asItCame},
			"a malformed JSON Patch":    {request: patch + configMap, mediaType: jsonPatch, stored: redacted, body: `{}`, want: "error 400"},
		},
	} {
		for name, c := range cases {
			t.Run(rule+"/"+name, func(t *testing.T) {
				if got := c.decide(t); !strings.HasPrefix(got, c.want) {
					t.Errorf("got  %s\nwant %s", got, c.want)
				}
			})
		}
	}
}
