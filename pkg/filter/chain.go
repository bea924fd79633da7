package filter

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/internal/excerpt"
	"edgeproxy.io/edgeproxy/pkg/cache"
)

// Chain is an ordered list of filters. It is safe for concurrent use.
type Chain struct {
	steps         []*step
	protectedKeys protectedKeys
	observe       func(Observation)
}

// Observation reports either one run of a filter or the runs that sharing saved.
type Observation struct {
	Step string
	// Reused counts the runs saved. If it is 0, Verdict and Elapsed describe one run.
	Reused  int
	Verdict Verdict
	Elapsed time.Duration
}

// NewChain chains steps, whose names must differ. observe receives the
// observations for metrics, and may be nil.
func NewChain(steps []Step, observe func(Observation)) (*Chain, error) {
	c := &Chain{observe: observe}
	if observe == nil {
		c.observe = func(Observation) {}
	}
	for _, s := range steps {
		if slices.ContainsFunc(c.steps, func(other *step) bool { return other.Name == s.Name }) {
			return nil, fmt.Errorf("two filters are named %q; give one of them a name of its own", s.Name)
		}
		if s.OnError != "" && s.OnError != Hold && s.OnError != Pass {
			return nil, fmt.Errorf("filter %s: onError is %q; use %s or %s", s.Name, s.OnError, Hold, Pass)
		}
		added := &step{Step: s, spec: s.Filter.Spec(), index: len(c.steps)}
		c.protectedKeys.declare(added)
		c.steps = append(c.steps, added)
	}
	return c, nil
}

// Reads lists the resources that must be cached and synced before the chain runs.
func (c *Chain) Reads() []schema.GroupVersionResource {
	return c.reads(func(*step) bool { return true })
}

// ReadsFor lists the resources on which the filtering of one resource can depend.
func (c *Chain) ReadsFor(resource schema.GroupResource) []schema.GroupVersionResource {
	if !c.AppliesTo(resource) {
		return nil
	}
	return c.reads(func(s *step) bool { return s.appliesTo(resource) })
}

func (c *Chain) reads(include func(*step) bool) []schema.GroupVersionResource {
	resources := []schema.GroupVersionResource{Nodes()}
	for _, s := range c.steps {
		if include(s) {
			for _, resource := range s.spec.Reads {
				resources = appendNew(resources, resource)
			}
		}
	}
	return resources
}

// AppliesTo reports whether any filter applies to a resource.
func (c *Chain) AppliesTo(resource schema.GroupResource) bool {
	return slices.ContainsFunc(c.steps, func(s *step) bool { return s.appliesTo(resource) })
}

// Shields reports whether a filter that is not restorable applies to a
// resource, so that a node's writes to it need checking.
func (c *Chain) Shields(resource schema.GroupResource) bool {
	return slices.ContainsFunc(c.steps, func(s *step) bool { return s.appliesTo(resource) && !s.spec.Restorable })
}

// Request asks for one node's copy of one object.
type Request struct {
	// Cache holds what the chain reads.
	Cache    *cache.Cache
	Resource schema.GroupVersionResource
	Object   *unstructured.Unstructured
	Target   *Target
	// Direct marks a get, or the response to a write, to which watch-only
	// results do not apply.
	Direct bool
	// Explain asks for Outcome.Trace.
	Explain bool
	// Unrecorded leaves no trace of the run: the chain's observer is not called,
	// and the node labels and annotations that it reads do not become protected.
	Unrecorded bool

	snapshot Snapshot // read in place of Cache's stores, if set
	graph    *graph   // has the tables that runs share, if set
}

func (req Request) reader(s *step, obj *unstructured.Unstructured) *Reader {
	env := environment{cache: req.Cache, snapshot: req.snapshot, graph: req.graph}
	if env.snapshot == nil {
		env.snapshot = liveStores{req.Cache}
	}
	return &Reader{environment: env, step: s, resource: req.Resource, object: obj, target: req.Target}
}

// Outcome is what a chain made of an object.
type Outcome struct {
	// Object is the node's copy, or nil if it is hidden or held.
	Object *unstructured.Unstructured
	// Direct is the copy for gets, if a watch-only result makes it differ from
	// Object. Only Shared sets it.
	Direct *unstructured.Unstructured
	// Unchanged means that every filter returned Keep. If no filter applies to the
	// resource, Shared sets it and leaves Object nil, to save decoding the object.
	Unchanged bool
	// Held means that a filter failed and the node keeps whatever it has.
	Held bool
	// Errors has one entry for each filter that failed, whatever its OnError.
	Errors   []error
	Warnings []Warning
	Trace    []StepTrace
}

// StepTrace explains one step.
type StepTrace struct {
	Name    string
	Verdict Verdict
	// Before and After are the step's input and output. After is nil if the step
	// hid or held the object.
	Before, After *unstructured.Unstructured
	WatchOnly     bool
	Restorable    bool
	// DefersBookkeeping is that of the filter's Spec.
	DefersBookkeeping bool
	// Reads describes each thing that the step read, for people.
	Reads []string
	Err   error
}

// Run filters one object for one node, and caches nothing.
func (c *Chain) Run(req Request) Outcome {
	return c.run(req, nil).Outcome
}

// chainRun is an Outcome with what it depended on.
type chainRun struct {
	Outcome
	reads
	applied   []*step // the steps whose filter ran, or whose cached run was used
	watchOnly bool    // whether one of them made a watch-only change
	// local says that the last step is a Splitter whose result is local, that its
	// input depends on the object alone, and that there is nothing to report.
	local bool
}

// plain reports whether the run has an object that depends on its input alone, and nothing to report.
func (out *chainRun) plain() bool {
	return out.Object != nil && out.empty() && !out.watchOnly && len(out.Errors)+len(out.Warnings) == 0
}

// run is Run with a cache of the steps' runs on this object, which may be nil.
func (c *Chain) run(req Request, runs *stepCache) chainRun { return c.runSteps(c.steps, req, runs) }

func (c *Chain) runSteps(steps []*step, req Request, runs *stepCache) chainRun {
	out := chainRun{Outcome: Outcome{Object: req.Object}}
	for _, s := range steps {
		if !s.appliesTo(req.Resource.GroupResource()) {
			continue
		}
		before, plainInput := out.Object, out.plain()
		run, verdict := &stepRun{}, Skipped
		selected, stepReads := s.selects(req.Target)
		out.merge(stepReads)
		if selected {
			run = c.runStep(s, before, req, runs)
			verdict = run.verdict()
			if req.Direct && run.result.watchOnly {
				verdict = Kept
			}
			out.add(s, run, verdict)
		}
		out.local = plainInput && run.local(s)
		if req.Explain {
			stepReads.merge(run.reads)
			out.Trace = append(out.Trace, StepTrace{
				Name: s.Name, Verdict: verdict, Before: before, After: out.Object, Err: run.err,
				WatchOnly: run.result.watchOnly, Restorable: s.spec.Restorable, DefersBookkeeping: s.spec.DefersBookkeeping,
				Reads: stepReads.describe(req.Cache, req.Target),
			})
		}
		if out.Object == nil {
			break
		}
	}
	out.Unchanged = out.Object == req.Object
	return out
}

// add applies one step's run to the outcome.
func (out *chainRun) add(s *step, run *stepRun, verdict Verdict) {
	out.merge(run.reads)
	out.applied = append(out.applied, s)
	out.Warnings = append(out.Warnings, run.warnings...)
	switch verdict {
	case Changed:
		out.Object, out.watchOnly = run.result.object, out.watchOnly || run.result.watchOnly
	case Hidden:
		out.Object = nil
	case Failed:
		out.Errors = append(out.Errors, run.err)
		if s.OnError != Pass {
			out.Object, out.Held = nil, true
		}
	}
}

func (c *Chain) runStep(s *step, obj *unstructured.Unstructured, req Request, runs *stepCache) *stepRun {
	key := stepInput{s, obj}
	if run := runs.find(key, req.Target); run != nil {
		c.observe(Observation{Step: s.Name, Reused: 1})
		return run
	}
	r := req.reader(s, obj)
	if !req.Unrecorded {
		r.protected = &c.protectedKeys
	}
	run := s.run(obj, r)
	r.protect(run.reads)
	if !req.Unrecorded {
		c.observe(Observation{Step: s.Name, Verdict: run.verdict(), Elapsed: run.elapsed})
	}
	runs.insert(key, req.Target, run)
	return run
}

func (r reads) describe(c *cache.Cache, target *Target) []string {
	var words []string
	for _, read := range r.nodeReads {
		if q := read.basis(); read.kind == askRow && q.kind == askLabel {
			words = appendNew(words, excerpt.Message(nodeRead{q, target.answer(q)}.String()))
		}
		if text := excerpt.Message(read.String()); read.kind == askLabel {
			words = appendNew(words, text)
		} else {
			words = append(words, text)
		}
	}
	for _, t := range r.tables {
		words = appendNew(words, excerpt.Message(t.describe()))
	}
	for _, f := range r.facts {
		words = appendNew(words, excerpt.Message(f.describe(c)))
	}
	return words
}
