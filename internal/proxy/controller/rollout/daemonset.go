package rollout

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/excerpt"
	"edgeproxy.io/edgeproxy/pkg/cache"
)

// These are OpenYurt's. It compares the strategies in any case.
const (
	strategyAnnotation = "apps.openyurt.io/update-strategy"
	strategy           = "AdvancedRollingUpdate"
	formerStrategy     = "Auto"

	budgetAnnotation = "apps.openyurt.io/max-unavailable"
	defaultBudget    = "10%"

	maxQuoted = 64 // bytes of an annotation in a warning
)

// daemonSet is a DaemonSet that asks for roll-outs, with its pods.
type daemonSet struct {
	key key
	uid types.UID
	settings
	placement placement
	current   revision // zero while it is not known

	slots   map[string]*slot // by node
	tracked time.Time        // since when slots are kept

	plan     plan // the latest
	changed  bool // since that plan
	failures int  // rounds in a row with a failed request
	retryAt  time.Time
}

// slot is a DaemonSet's place on one node.
type slot struct {
	pods    []*pod
	vacated time.Time // when a pod last went
}

// settings are what a plan takes from a DaemonSet, whose status changes with each pod's.
type settings struct {
	generation         int64
	observed           bool // the DaemonSet controller has acted on that generation
	templateGeneration string
	budget             budget
	minReady           time.Duration
}

// checkStrategy says why a DaemonSet with the annotation is not rolled out.
func checkStrategy(ds *appsv1.DaemonSet) error {
	value := ds.Annotations[strategyAnnotation]
	if !strings.EqualFold(value, strategy) && !strings.EqualFold(value, formerStrategy) {
		return fmt.Errorf("the annotation %s is ignored, because its value is %s; use %s", strategyAnnotation, quote(value), strategy)
	}
	if actual := ds.Spec.UpdateStrategy.Type; actual != appsv1.OnDeleteDaemonSetStrategyType {
		return fmt.Errorf("the annotation %s is ignored, because spec.updateStrategy.type is %s; use OnDelete", strategyAnnotation, actual)
	}
	return nil
}

func quote(value string) string { return strconv.Quote(excerpt.Of(value, maxQuoted)) }

// readSettings returns usable settings also with an error.
func readSettings(ds *appsv1.DaemonSet) (settings, error) {
	text, ok := ds.Annotations[budgetAnnotation]
	if !ok {
		text = defaultBudget
	}
	budget, err := parseBudget(text)
	return settings{
		generation: ds.Generation, observed: ds.Status.ObservedGeneration >= ds.Generation,
		templateGeneration: ds.Annotations[appsv1.DeprecatedTemplateGeneration],
		budget:             budget, minReady: time.Duration(ds.Spec.MinReadySeconds) * time.Second,
	}, err
}

// budget is how many online nodes may lack an available pod. The zero value allows one.
type budget struct {
	amount  int
	percent bool
}

func parseBudget(text string) (budget, error) {
	digits, percent := strings.CutSuffix(text, "%")
	amount, err := strconv.ParseUint(digits, 10, 31)
	if err != nil || percent && amount > 100 {
		return budget{}, fmt.Errorf("one node is updated at a time, because the annotation %s is %s; use a number such as 5, or a percentage such as %s",
			budgetAnnotation, quote(text), defaultBudget)
	}
	return budget{int(amount), percent}, nil
}

// of rounds a percentage up.
func (b budget) of(nodes int) int {
	if b.percent {
		return max(1, (b.amount*nodes+99)/100)
	}
	return max(1, b.amount)
}

// revision is the two marks by which the DaemonSet controller tells a pod's template.
// Either is enough: a rollback brings back an old hash under a new generation, and an
// upgrade of the cluster can give the same generation a new hash.
type revision struct{ hash, generation string }

func (s *daemonSet) outdated(p *pod) bool {
	sameGeneration := s.current.generation != "" && p.revision.generation == s.current.generation
	return p.revision.hash != s.current.hash && !sameGeneration
}

// currentHash returns the hash that the DaemonSet's new pods get, or "" while its
// newest ControllerRevision is not yet that of its template. The hash cannot be
// computed here: it depends on the controller manager's version and on collisions.
func currentHash(ds *appsv1.DaemonSet, revisions []*cache.Object) string {
	var newest *cache.Object
	var highest int64
	for _, o := range revisions {
		if _, owner := ownerOf(o); owner != ds.UID {
			continue
		}
		if number := gjson.GetBytes(o.JSON(), "revision").Int(); newest == nil || number > highest {
			newest, highest = o, number
		}
	}
	if newest == nil {
		return ""
	}
	var template corev1.PodTemplateSpec
	err := json.Unmarshal([]byte(gjson.GetBytes(newest.JSON(), "data.spec.template").Raw), &template)
	if err != nil || !equality.Semantic.DeepEqual(template, ds.Spec.Template) {
		return ""
	}
	return newest.Labels()[appsv1.DefaultDaemonSetUniqueLabelKey]
}

func (s *daemonSet) add(p *pod) {
	if s.slots[p.node] == nil {
		s.slots[p.node] = &slot{}
	}
	s.slots[p.node].pods = append(s.slots[p.node].pods, p)
}

func (s *daemonSet) remove(p *pod, now time.Time) {
	at := s.slots[p.node]
	at.pods, at.vacated = slices.DeleteFunc(at.pods, func(other *pod) bool { return other == p }), now
}

func (s *daemonSet) podsOn(node string) []*pod {
	if at := s.slots[node]; at != nil {
		return at.pods
	}
	return nil
}

// touch notes a change that concerns some pods or their node. While no online node has an
// outdated pod, which with a site offline is most of the time, only such a pod matters.
func (s *daemonSet) touch(pods ...*pod) {
	known := s.current != revision{}
	s.changed = s.changed || known && (s.plan.outdatedOnline > 0 || slices.ContainsFunc(pods, s.outdated))
}

func (s *daemonSet) due(now time.Time) bool {
	timeUp := !s.plan.reviewAt.IsZero() && !now.Before(s.plan.reviewAt)
	return (s.changed || timeUp) && !now.Before(s.retryAt)
}

func (s *daemonSet) reference() corev1.ObjectReference { return daemonSetReference(s.key, s.uid) }

func daemonSetReference(k key, uid types.UID) corev1.ObjectReference {
	return corev1.ObjectReference{APIVersion: "apps/v1", Kind: "DaemonSet", Namespace: k.Namespace, Name: k.Name, UID: uid}
}
