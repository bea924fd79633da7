package nodegroups

import (
	"maps"
	"time"

	"edgeproxy.io/edgeproxy/internal/kube/nodegroup"
	"edgeproxy.io/edgeproxy/pkg/cache"
)

// A group's status is written this long after the first change, with all that have
// come by then. The status is written whole, so a large group waits longer.
const (
	statusDelay        = time.Second
	statusDelayPerNode = time.Millisecond
)

// change names a group that has changed, or else holds a Node's step.
type change struct {
	group     string
	old, next *cache.Object
}

// observe runs with the whole cache frozen, so it leaves all searching to spreadChanges.
func (s *syncer) observe(c cache.Change) {
	switch c.Resource {
	case s.groups.Resource():
		s.changes.Add(change{group: c.Key().Name})
	case s.nodes.Resource():
		if labelsDiffer(c.Old, c.New) || readiness(c.Old) != readiness(c.New) {
			s.changes.Add(change{old: c.Old, next: c.New})
		}
	}
}

func labelsDiffer(old, next *cache.Object) bool {
	return old == nil || next == nil || old.UID() != next.UID() || !maps.Equal(old.Labels(), next.Labels())
}

func (s *syncer) spreadChanges() {
	for {
		c, shutDown := s.changes.Get()
		if shutDown {
			return
		}
		if c.group != "" {
			s.spreadGroup(c.group)
		} else {
			s.spreadNode(c.old, c.next)
		}
		s.changes.Done(c)
	}
}

func (s *syncer) spreadNode(old, next *cache.Object) {
	relabelled := labelsDiffer(old, next)
	for _, node := range []*cache.Object{old, next} {
		if node == nil {
			continue
		}
		s.touchGroupsOf(asNode(node))
		if relabelled {
			s.nodeQueue.Add(node.Key().Name)
		}
	}
}

// spreadGroup reads a group's present version, and queues the nodes that it has gained or lost.
func (s *syncer) spreadGroup(name string) {
	var next *nodegroup.Group
	if o := s.groups.Get(cache.Key{Name: name}); o != nil {
		var err error
		if next, err = nodegroup.Parse(o.JSON()); err != nil {
			// The last version that could be read stays in force.
			s.warn(o, reasonInvalid, err.Error())
			return
		}
	}
	old := s.parsed.Replace(name, next)
	if next != nil {
		s.touchGroup(next)
		s.arrived(name)
	}
	if old.SelectsAs(next) {
		return
	}
	queue := func(nodes, except map[string]*cache.Object) {
		for name := range nodes {
			if except[name] == nil {
				s.nodeQueue.Add(name)
			}
		}
	}
	was, is := s.selected(old), s.selected(next)
	queue(was, is)
	queue(is, was)
}

func (s *syncer) touchGroupsOf(node nodegroup.Node) {
	for _, g := range s.parsed.Selecting(node) {
		s.touchGroup(g)
	}
}

func (s *syncer) touchGroup(g *nodegroup.Group) {
	s.statusQueue.AddAfter(g.Name, statusDelay+time.Duration(len(g.Statuses))*statusDelayPerNode)
}
