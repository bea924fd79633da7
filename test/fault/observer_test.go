package fault

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"edgeproxy.io/edgeproxy/test/fault/check"
	"edgeproxy.io/edgeproxy/test/rig"
)

// kubeletRole names the observer that is kubelet's watch of its pods, in all namespaces.
const kubeletRole = "kubelet"

// observer is the source and the store of a stock client-go reflector. It
// records all that passes between the two.
type observer struct {
	name     string
	query    check.Query
	client   dynamic.ResourceInterface
	recorder *recorder
	// classic makes it list and then watch, as clients before 1.35 do.
	classic bool
	// asked is when its latest single list was requested.
	asked time.Duration
}

// observe starts the observers of an agent, and returns how to stop them.
func (r *recorder) observe(ctx context.Context, name string, agent *rig.Agent, passing bool) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	for role, o := range map[string]*observer{
		"configmaps": {query: check.Query{Resource: check.ConfigMaps}},
		// Two clients of one collection resume from different versions.
		"configmaps-classic": {query: check.Query{Resource: check.ConfigMaps}, classic: true},
		"configmaps-red":     {query: check.Query{Resource: check.ConfigMaps, Class: "red"}},
		"endpointslices":     {query: check.Query{Resource: check.EndpointSlices}},
		"endpoints":          {query: check.Query{Resource: check.Endpoints}, classic: true},
		kubeletRole:          {query: check.Query{Resource: check.Pods, PodsOf: agent.Node}},
		"services":           {query: check.Query{Resource: check.Services}, classic: true},
		"nodes":              {query: check.Query{Resource: check.Nodes}},
		"secrets":            {query: check.Query{Resource: check.Secrets}},
		"pods":               {query: check.Query{Resource: check.Pods, PodsOf: agent.Node}, classic: true},
		"pods-of-another":    {query: check.Query{Resource: check.Pods, PodsOf: anchor}},
	} {
		o.name, o.query.Node, o.client, o.recorder = name+"/"+role, agent.Node, clientFor(agent.Clients, o.query.Resource), r
		if role == kubeletRole {
			o.client = dynamic.NewForConfigOrDie(kubeletConfig(agent)).Resource(corev1.SchemeGroupVersion.WithResource("pods"))
		}
		r.with(func(h *check.History) {
			h.Observers[o.name] = check.Observer{Query: o.query, Agent: name, Passing: passing}
		})
		running.Go(func() { o.run(ctx) })
	}
	return func() {
		cancel()
		running.Wait()
	}
}

// probe lists with a selector that the agent has never seen, which takes a first sync.
func (r *recorder) probe(ctx context.Context, agent *rig.Agent, resource check.Resource) {
	id := int64(r.now())
	o := &observer{name: fmt.Sprintf("%s/probe-%d", agent.Node, id), client: clientFor(agent.Clients, resource), recorder: r}
	r.with(func(h *check.History) {
		h.Observers[o.name] = check.Observer{Query: check.Query{Node: agent.Node, Resource: resource}, Agent: agent.Node, Passing: true}
	})
	o.read(ctx, metav1.ListOptions{LabelSelector: fmt.Sprintf("probe!=%d", id)})
}

// readers returns clients that list the endpoints which an agent's reflectors
// watch. They last for one history.
func (r *recorder) readers(agent *rig.Agent, name string) (readers []*observer) {
	for _, resource := range endpointResources() {
		watcher := agent.Node + "/" + string(resource)
		o := &observer{name: watcher + "-for-" + name, client: clientFor(agent.Clients, resource), recorder: r}
		r.with(func(h *check.History) {
			h.Observers[o.name] = check.Observer{Query: h.Observers[watcher].Query, Agent: agent.Node, Passing: true, Beside: watcher}
		})
		readers = append(readers, o)
	}
	return readers
}

// read makes a single list.
func (o *observer) read(ctx context.Context, options metav1.ListOptions) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	o.asked = o.recorder.now()
	list, err := o.client.List(ctx, options)
	if o.failed(err); err == nil {
		items := make([]any, len(list.Items))
		for i := range items {
			items[i] = &list.Items[i]
		}
		_ = o.Replace(items, "") // it only records
	}
}

func (o *observer) run(ctx context.Context) {
	// client-go's own backoff grows to a minute, which would only prolong each round.
	backoff := wait.Backoff{Duration: 300 * time.Millisecond, Jitter: 2}
	if o.query.Resource == check.Pods && o.query.PodsOf != o.query.Node {
		backoff.Duration = 3 * time.Second // it is always refused
	}
	var silent klog.Logger
	reflector := cache.NewReflectorWithOptions(o, &unstructured.Unstructured{}, o, cache.ReflectorOptions{Name: o.name, Logger: &silent, Backoff: &backoff})
	reflector.RunWithContext(klog.NewContext(ctx, silent))
}

func (o *observer) IsWatchListSemanticsUnSupported() bool { return o.classic }

func (o *observer) selecting(options metav1.ListOptions) metav1.ListOptions {
	if o.query.Class != "" {
		options.LabelSelector = classLabel + "=" + o.query.Class
	}
	if o.query.PodsOf != "" {
		options.FieldSelector = "spec.nodeName=" + o.query.PodsOf
	}
	return options
}

func (o *observer) ListWithContext(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	list, err := o.client.List(ctx, o.selecting(options))
	o.failed(err)
	return list, err
}

func (o *observer) WatchWithContext(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	w, err := o.client.Watch(ctx, o.selecting(options))
	if o.failed(err); err != nil {
		return nil, err
	}
	return watch.Filter(w, func(e watch.Event) (watch.Event, bool) {
		// The event before this one may not have been recorded yet, so a 403 is left
		// to the request that follows.
		if e.Type != watch.Error {
			return e, true
		}
		err, now := apierrors.FromObject(e.Object), o.recorder.now()
		o.recorder.saw(check.Sighting{Observer: o.name, Event: check.Failed, Error: err.Error()})
		if apierrors.IsTooManyRequests(err) {
			o.recorder.called(check.Call{
				Span: check.Span{From: now, To: now}, Code: http.StatusTooManyRequests, Error: err.Error(),
				Request: check.Request{Node: o.query.Node, Caller: check.NodeItself, Kind: "watch of " + string(o.query.Resource)},
			})
		}
		return e, true
	}), nil
}

func (o *observer) List(options metav1.ListOptions) (runtime.Object, error) {
	return o.ListWithContext(context.Background(), options)
}

func (o *observer) Watch(options metav1.ListOptions) (watch.Interface, error) {
	return o.WatchWithContext(context.Background(), options)
}

func (o *observer) failed(err error) {
	switch {
	case apierrors.IsForbidden(err):
		o.recorder.saw(check.Sighting{Observer: o.name, Event: check.Forbidden, Error: err.Error()})
	case err != nil:
		o.recorder.saw(check.Sighting{Observer: o.name, Event: check.Failed, Error: err.Error()})
	}
}

func (o *observer) record(event check.Event, items ...any) error {
	objects := map[string]check.Seen{}
	for _, item := range items {
		u := item.(*unstructured.Unstructured)
		objects[u.GetName()] = seenOf(u)
	}
	o.recorder.saw(check.Sighting{Observer: o.name, Asked: o.asked, Event: event, Objects: objects})
	return nil
}

func (o *observer) Add(item any) error                  { return o.record(check.Changed, item) }
func (o *observer) Update(item any) error               { return o.record(check.Changed, item) }
func (o *observer) Delete(item any) error               { return o.record(check.Deleted, item) }
func (o *observer) Replace(items []any, _ string) error { return o.record(check.Listed, items...) }
func (o *observer) Resync() error                       { return nil }
