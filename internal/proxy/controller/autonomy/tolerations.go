package autonomy

import (
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
)

// seconds is how long a pod tolerates a taint.
type seconds int64

const (
	// forever is also how the taint eviction controller reads this number.
	forever seconds = math.MaxInt64
	// kubernetesDefault is what a stock API server gives a pod whose manifest says nothing.
	kubernetesDefault seconds = 300
)

// secondsOf rounds a duration up. One of zero or less is for ever.
func secondsOf(d time.Duration) seconds {
	if d <= 0 {
		return forever
	}
	return seconds((d-1)/time.Second) + 1
}

// fromField reads a tolerationSeconds.
func fromField(field *int64) seconds {
	if field == nil {
		return forever
	}
	return seconds(*field)
}

// field returns s as a tolerationSeconds.
func (s seconds) field() *int64 {
	if s == forever {
		return nil
	}
	return new(int64(s))
}

// outageTaints returns the keys of the NoExecute taints that an outage brings.
func outageTaints() []string { return []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} }

func tolerates(t corev1.Toleration, taint string) bool {
	return t.ToleratesTaint(klog.Logger{}, &corev1.Taint{Key: taint, Effect: corev1.TaintEffectNoExecute}, false)
}

// tolerations are a pod's, with the edits that gave them their present times.
type tolerations struct {
	list  []corev1.Toleration
	edits []edit
}

// firstMatch returns the index of the one toleration that Kubernetes applies to a taint, or -1.
func (ts tolerations) firstMatch(taint string) int {
	return slices.IndexFunc(ts.list, func(t corev1.Toleration) bool { return tolerates(t, taint) })
}

// limit returns how long the pod stays on a node with a taint.
func (ts tolerations) limit(taint string) seconds {
	if i := ts.firstMatch(taint); i >= 0 {
		return fromField(ts.list[i].TolerationSeconds)
	}
	return 0
}

// restored undoes the edits. A time that somebody else has set since stays.
func (ts tolerations) restored() tolerations {
	list := slices.Clone(ts.list)
	for _, e := range ts.edits {
		i := slices.IndexFunc(list, func(t corev1.Toleration) bool {
			return t.Key == e.Key && t.Effect == corev1.TaintEffectNoExecute && tolerates(t, e.Key) && fromField(t.TolerationSeconds) == fromField(e.Set)
		})
		if i >= 0 {
			list[i].TolerationSeconds = e.Original
		}
	}
	return tolerations{list: list}
}

// lasting returns the tolerations with which the pod outlives an outage of some
// length. A longer time that the pod's author chose stays.
func (ts tolerations) lasting(want seconds) tolerations {
	next := ts.restored()
	for _, taint := range outageTaints() {
		own := next.limit(taint)
		if own == want || own > want && own != kubernetesDefault {
			continue
		}
		added := corev1.Toleration{Key: taint, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute}
		i := next.firstMatch(taint)
		switch {
		case i < 0:
			i = len(next.list)
			next.list = append(next.list, added)
		case next.list[i].Key == "":
			// An edit of the wildcard would apply to every other taint too.
			next.list = slices.Insert(next.list, i, added)
		}
		next.list[i].TolerationSeconds = want.field()
		// No toleration can be removed, so the original of an added one is the time that applied without it.
		next.edits = append(next.edits, edit{Key: taint, Original: own.field(), Set: want.field()})
	}
	return next
}

// newLimits returns those of the taints for which next has another time than ts, other than for ever.
func (ts tolerations) newLimits(next tolerations, taints []string) []string {
	return slices.DeleteFunc(slices.Clone(taints), func(taint string) bool {
		return next.limit(taint) == forever || next.limit(taint) == ts.limit(taint)
	})
}
