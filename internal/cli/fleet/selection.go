package fleet

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"edgeproxy.io/edgeproxy/internal/excerpt"
	"edgeproxy.io/edgeproxy/internal/wire/adminapi"
)

// Selection picks nodes from the fleet's list. The command applies it, not the
// replicas, so it works whatever their versions are.
type Selection struct {
	names sets.Set[string] // empty for all
	group *string          // nil for all; points to "" for the nodes without a group
}

// Select picks the nodes that have one of the names, if any is given, and are in
// the group, unless that is nil. A name may be written as kubectl prints it,
// node/NAME, and the empty group as the table does.
func Select(names []string, group *string) (Selection, error) {
	s := Selection{names: sets.New[string](), group: group}
	if group != nil && *group == none {
		s.group = new(string)
	}
	for _, given := range names {
		name := strings.TrimPrefix(strings.TrimPrefix(given, "node/"), "nodes/")
		if len(validation.IsDNS1123Subdomain(name)) > 0 {
			return Selection{}, fmt.Errorf("%q is not a node name (lower-case letters, digits, - and .); put spaces between names", excerpt.Message(given))
		}
		s.names.Insert(name)
	}
	return s, nil
}

// Apply takes the other nodes out of list. It tells note why the group left out a
// named node, or all nodes. The error names the nodes that no replica knows; list
// then still has the rest.
func (s Selection) Apply(list *adminapi.NodeList, note func(message string)) error {
	unknown, groups := s.names.Clone(), sets.New[string]()
	selected := []adminapi.Node{}
	for _, n := range list.Items {
		unknown.Delete(n.Name)
		groups.Insert(cmp.Or(n.Group, none))
		inGroup := s.group == nil || n.Group == *s.group
		switch named := s.names.Has(n.Name); {
		case inGroup && (named || len(s.names) == 0):
			selected = append(selected, n)
		case named:
			note(printable(fmt.Sprintf("node %s is left out, as its group is %s", n.Name, cmp.Or(n.Group, none))))
		}
	}
	if s.group != nil && len(s.names) == 0 && len(selected) == 0 && len(groups) > 0 {
		note(printable(fmt.Sprintf("no node is in group %q; the groups are %s", excerpt.Message(*s.group), firstOf(sets.List(groups)))))
	}
	list.Items = selected

	if len(unknown) == 0 {
		return nil
	}
	replica := "no replica"
	if len(list.Unanswered) > 0 {
		replica = "no replica that answered"
	}
	return fmt.Errorf("%s knows a node named %s; check the name. A node is known from its first connection, until its replica restarts or forgetNodesAfter has passed",
		replica, firstOf(sets.List(unknown)))
}

// firstOf lists words, but not so many that they fill the screen.
func firstOf(words []string) string {
	const most = 10
	if len(words) > most {
		words = append(slices.Clone(words[:most]), fmt.Sprintf("and %d more", len(words)-most))
	}
	return strings.Join(words, ", ")
}
