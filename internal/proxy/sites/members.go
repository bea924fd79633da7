package sites

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"edgeproxy.io/edgeproxy/internal/excerpt"
	"edgeproxy.io/edgeproxy/internal/kube/nodeready"
	"edgeproxy.io/edgeproxy/internal/wire/roster"
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
)

// standing is all of a Node that bears on a site.
type standing struct {
	group        group
	announcement string
	silent       bool
}

func (d *Directory) standingOf(node *cache.Object) standing {
	s := standing{group: groupOf(node, d.Steps())}
	// A look-up decodes and keeps all annotations, and most Nodes lack this one.
	if node != nil && bytes.Contains(node.JSON(), []byte(roster.Annotation)) {
		s.announcement, _ = node.Annotation(roster.Annotation)
	}
	if s.announcement != "" {
		s.silent = nodeready.Status(node.JSON()) == corev1.ConditionUnknown
	}
	return s
}

// answer is what one node is told.
type answer struct {
	roster roster.Roster
	digest string
	silent []string
}

func newAnswer(r roster.Roster, silent []string) answer { return answer{r, r.Digest(), silent} }

func (a answer) equal(other answer) bool {
	return a.digest == other.digest && slices.Equal(a.silent, other.silent)
}

// site is the nodes of a group that have announced themselves.
type site struct {
	answer
	// surplus are those for which it has no room.
	surplus sets.Set[string]
}

func (d *Directory) answerFor(name string) answer {
	if roots := d.Roots(); roots != d.roots {
		d.roots = roots
		clear(d.verified)
		clear(d.sites)
	}
	node := d.node(name)
	g := groupOf(node, d.Steps())
	switch {
	case node == nil:
		return newAnswer(roster.Roster{Excluded: "the cluster has no Node of this name"}, nil)
	case g == group{}:
		return newAnswer(roster.Roster{Excluded: "the Node has no group label, and the topology filter has ungrouped: own-node"}, nil)
	}
	if d.sites[g] == nil {
		d.sites[g] = d.newSite(g)
	}
	if d.sites[g].surplus.Has(name) {
		return newAnswer(roster.Roster{Group: g.String(), Excluded: fmt.Sprintf(
			"a site has at most %d members, and that many older Nodes of this group take part; divide the group", roster.MaxMembers)}, nil)
	}
	return d.sites[g].answer
}

func (d *Directory) newSite(g group) *site {
	type candidate struct {
		roster.Member
		created string
		silent  bool
	}
	var candidates []candidate
	for _, node := range d.Cache.Store(filter.Nodes()).List(cache.Query{Label: cache.LabelMatch(g)}) {
		name, s := node.Key().Name, d.standingOf(node)
		if s.group != g || s.announcement == "" || d.Denied(name) {
			continue
		}
		if v := d.verify(name, s.announcement); v.err == nil {
			candidates = append(candidates, candidate{v.member, gjson.GetBytes(node.JSON(), "metadata.creationTimestamp").Str, s.silent})
		}
	}
	// The oldest Nodes stay, so that one too many does not disturb a working site.
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(a.created, b.created) })
	r, surplus := roster.Roster{Group: g.String()}, sets.New[string]()
	var silent []string
	for i, c := range candidates {
		if i >= roster.MaxMembers {
			surplus.Insert(c.Node)
			continue
		}
		r.Members = append(r.Members, c.Member)
		if c.silent {
			silent = append(silent, c.Node)
		}
	}
	slices.SortFunc(r.Members, func(a, b roster.Member) int { return cmp.Compare(a.Node, b.Node) })
	slices.Sort(silent)
	return &site{newAnswer(r, silent), surplus}
}

// verification is the outcome of checking one value of the annotation.
type verification struct {
	value  string
	member roster.Member
	err    error
}

func (d *Directory) verify(node, value string) verification {
	if v := d.verified[node]; v.value == value {
		return v
	}
	v := verification{value: value}
	var announcement roster.Announcement
	if len(value) > roster.MaxAnnouncement {
		v.err = errors.New("it is too long")
	} else if v.err = json.Unmarshal([]byte(value), &announcement); v.err == nil {
		v.member, v.err = announcement.Verify(node, d.roots)
	}
	if v.err != nil {
		d.Log.Warn("ignoring a Node's annotation that its agent did not make", "node", node, "annotation", roster.Annotation,
			"error", excerpt.Message(v.err.Error()))
	}
	d.verified[node] = v
	return v
}
