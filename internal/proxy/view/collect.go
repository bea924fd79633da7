package view

import (
	"maps"
	"slices"
)

// Collect frees the shared results that no view uses any more.
func (v *Views) Collect() {
	v.fullScan.Lock()
	defer v.fullScan.Unlock()
	v.eachWorker((*worker).collect)
}

// collect looks every result in use up, which marks it, and sweeps the rest. It does so
// only once that takes less than four lookups for each that may have become garbage.
func (w *worker) collect() {
	var selections []*selection
	worthwhile := false
	w.do(func() {
		if w.garbage == 0 {
			return
		}
		lookups := 0
		for _, sel := range w.selections {
			lookups += sel.objects + len(sel.dependent)*(len(sel.cohorts)-1)
		}
		if worthwhile = lookups < 4*w.garbage; worthwhile {
			selections, w.garbage = slices.Collect(maps.Values(w.selections)), 0
			w.shared.Mark()
		}
	})
	if !worthwhile {
		return
	}
	ctx := w.views.ctx
	inSlices(ctx, w, selections, func(sel *selection) {
		if w.selections[sel.query] != sel {
			return
		}
		for _, o := range w.snapshot.List(w.resource(), sel.selector.Query) {
			w.evaluate(sel, o, nil, nil)
		}
	})
	if ctx.Err() == nil {
		w.do(w.shared.Sweep)
	}
}

// Results counts the shared results.
func (v *Views) Results() (n int) {
	v.Cache.Freeze(func() {
		for _, w := range v.workers {
			n += int(w.results.Load())
		}
	})
	return n
}
