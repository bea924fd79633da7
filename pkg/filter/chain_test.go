package filter_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

func TestFailuresFollowOnError(t *testing.T) {
	setting := func(path ...string) funcFilter {
		return func(u *unstructured.Unstructured, _ *filter.Reader) (filter.Result, error) {
			return filter.Replace(cow.Object(cow.Set(u.Object, "other", path...))), nil
		}
	}
	for want, f := range map[string]funcFilter{
		"broken": func(*unstructured.Unstructured, *filter.Reader) (filter.Result, error) {
			return filter.Hide(), errors.New("broken")
		},
		"panic: boom": func(*unstructured.Unstructured, *filter.Reader) (filter.Result, error) { panic("boom") },
		"not in its Spec.Reads": func(_ *unstructured.Unstructured, r *filter.Reader) (filter.Result, error) {
			r.List(schema.GroupVersionResource{Version: "v1", Resource: "secrets"}, "")
			return filter.Keep(), nil
		},
		"empty key": func(_ *unstructured.Unstructured, r *filter.Reader) (filter.Result, error) {
			r.NodesWithout("")
			return filter.Keep(), nil
		},
		"object's name":              setting("metadata", "name"),
		"object's uid":               setting("metadata", "uid"),
		"object's kind":              setting("kind"),
		"object's resourceVersion":   setting("metadata", "resourceVersion"),
		"object's deletionTimestamp": setting("metadata", "deletionTimestamp"),
	} {
		for _, onError := range []filter.OnError{"", filter.Hold, filter.Pass} {
			w := newWorld(t, filter.Step{Name: "bad", Filter: f, OnError: onError}, noting("later", label("k")))
			got := w.chain.Run(w.request(object("ns", "x", nil), "n"))
			if len(got.Errors) != 1 || !strings.HasPrefix(got.Errors[0].Error(), "filter bad: ") || !strings.Contains(got.Errors[0].Error(), want) {
				t.Errorf("errors are %v, want one about %q", got.Errors, want)
			}
			if held := onError != filter.Pass; got.Held != held || (got.Object == nil) != held || (w.runs["later"] == 0) != held {
				t.Errorf("%s under %q: %+v", want, onError, got)
			}
		}
	}
}

func TestWatchOnlyResultsSkipDirectReads(t *testing.T) {
	w := newWorld(t, filter.Step{Name: "hide", Filter: funcFilter(func(*unstructured.Unstructured, *filter.Reader) (filter.Result, error) {
		return filter.Hide().WatchOnly(), nil
	})})
	request := w.request(object("ns", "x", nil), "n")
	if got := w.chain.Run(request); got.Object != nil || got.Held {
		t.Errorf("a watch got %+v", got)
	}
	request.Direct = true
	if got := w.chain.Run(request); got.Object != request.Object || !got.Unchanged {
		t.Errorf("a get got %+v", got)
	}
}

func TestTraceNamesVerdictsAndReads(t *testing.T) {
	elsewhere := noting("elsewhere", label("never"))
	elsewhere.NodeSelector = labels.SelectorFromSet(labels.Set{"tier": "cloud"})
	w := newWorld(t, elsewhere, noting("here", func(r *filter.Reader) any {
		r.Object(sources, "ns", "s").Exists()
		return label("site")(r)
	}))
	w.put(filter.Nodes(), object("", "n", map[string]string{"site": "a"}))
	request := w.request(object("ns", "x", nil), "n")
	request.Explain = true
	var got []string
	for _, step := range w.chain.Run(request).Trace {
		got = append(got, step.Name+" "+string(step.Verdict)+": "+strings.Join(step.Reads, "; "))
	}
	if diff := cmp.Diff([]string{
		"elsewhere skipped: this node matches tier=cloud: false",
		`here changed: this node's label site is "a"; sources ns/s exists: false`,
	}, got); diff != "" {
		t.Error(diff)
	}
	for key, want := range map[string]bool{"tier": true, "site": true, "never": false} {
		if got := w.chain.ReadsNodeLabel(key); got != want {
			t.Errorf("ReadsNodeLabel(%s) = %t", key, got)
		}
	}
}

func TestNamesMustDiffer(t *testing.T) {
	if _, err := filter.NewChain([]filter.Step{noting("a", label("k")), noting("a", label("k"))}, nil); err == nil {
		t.Error("a chain took two steps of one name")
	}
	kind := filter.NewType("a", nil, func(struct{}) (filter.Filter, error) { return funcFilter(nil), nil })
	if _, err := filter.NewRegistry(kind, kind); err == nil {
		t.Error("a registry took two types of one name")
	}
}
