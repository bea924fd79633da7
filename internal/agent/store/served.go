package store

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/cespare/xxhash/v2"
	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// The resources whose served copies may differ from upstream.
var (
	podsResource      = schema.GroupVersionResource{Version: "v1", Resource: "pods"}
	servicesResource  = schema.GroupVersionResource{Version: "v1", Resource: "services"}
	endpointsResource = schema.GroupVersionResource{Version: "v1", Resource: "endpoints"}
	slicesResource    = schema.GroupVersionResource{Group: "discovery.k8s.io", Version: "v1", Resource: "endpointslices"}
)

// A unit is the objects of a collection that are served together: the
// EndpointSlices of one Service, under that Service's name, or else one object.
func unitOf(resource schema.GroupVersionResource, item transport.Item) types.NamespacedName {
	if resource != slicesResource {
		return item.Key
	}
	// No Service's name has a slash, so a slice without one is a unit of its own.
	service := gjson.GetBytes(item.JSON, `metadata.labels.kubernetes\.io/service-name`).Str
	return types.NamespacedName{Namespace: item.Key.Namespace, Name: cmp.Or(service, "/"+item.Key.Name)}
}

// setUpstream takes one change from the proxy, and returns the units that it touches.
func (c *Collection) setUpstream(next transport.Item) (units []types.NamespacedName) {
	resource := c.key.Query.Resource
	if old, ok := c.upstream(next.Key); ok {
		unit := unitOf(resource, old)
		units = append(units, unit)
		c.addBytes(-sizeOf(old))
		if resource == slicesResource {
			c.sliceNames[unit] = slices.DeleteFunc(c.sliceNames[unit], func(name string) bool { return name == next.Key.Name })
			if len(c.sliceNames[unit]) == 0 {
				delete(c.sliceNames, unit)
			}
		}
	}
	if next.JSON == nil && !c.items.Contains(next.Key) {
		delete(c.unserved, next.Key)
	} else {
		c.unserved[next.Key] = next
	}
	if next.JSON == nil {
		return units
	}
	unit := unitOf(resource, next)
	c.addBytes(sizeOf(next))
	if resource == slicesResource {
		c.sliceNames[unit] = append(c.sliceNames[unit], next.Key.Name)
		slices.Sort(c.sliceNames[unit])
	}
	return append(units, unit)
}

// members returns the upstream objects of a unit, by name.
func (c *Collection) members(unit types.NamespacedName) (items []transport.Item) {
	names := []string{unit.Name}
	if c.key.Query.Resource == slicesResource {
		names = c.sliceNames[unit]
	}
	for _, name := range names {
		if item, ok := c.upstream(types.NamespacedName{Namespace: unit.Namespace, Name: name}); ok {
			items = append(items, item)
		}
	}
	return items
}

// overlay lays the local layer over the objects of one unit.
func (s *Store) overlay(resource schema.GroupVersionResource, unit types.NamespacedName, upstream []transport.Item) [][]byte {
	objects := make([][]byte, len(upstream))
	for i, item := range upstream {
		objects[i] = item.JSON
	}
	switch {
	case len(objects) == 0:
	case resource == slicesResource:
		return s.local.ServeSlices(unit.Namespace, s.serviceOf(unit), objects)
	case resource == endpointsResource:
		objects[0] = s.local.ServeEndpoints(unit.Namespace, s.serviceOf(unit), objects[0])
	case resource == servicesResource:
		objects[0] = s.local.ServeService(objects[0])
	case resource == podsResource:
		objects[0] = s.local.ServePod(unit, objects[0])
	}
	return objects
}

// serviceOf returns the newest copy of a Service in any collection. It is nil if
// there is none, or no pod on the node could stand behind it.
func (s *Store) serviceOf(key types.NamespacedName) (service []byte) {
	if !s.local.HasPods(key.Namespace) {
		return nil
	}
	for _, c := range s.collections {
		if c.key.Query.Resource != servicesResource {
			continue
		}
		if item, ok := c.upstream(key); ok && clusterVersion(item.JSON) >= clusterVersion(service) {
			service = item.JSON
		}
	}
	return service
}

// serve brings the served copies of some units up to date, and returns what to
// write to disk. Objects that upstream no longer has are left to the caller.
func (c *Collection) serve(units []types.NamespacedName) []disk.Op {
	return c.publishAll(c.changesIn(units))
}

// changesIn returns the served copies of some units that differ from the present ones.
func (c *Collection) changesIn(units []types.NamespacedName) (changed []step) {
	served := sets.New[types.NamespacedName]()
	for _, unit := range units {
		if served.Has(unit) {
			continue
		}
		served.Insert(unit)
		upstream := c.members(unit)
		for i, object := range c.store.overlay(c.key.Query.Resource, unit, upstream) {
			item := &Item{Item: upstream[i], overlaid: !bytes.Equal(object, upstream[i].JSON)}
			if item.overlaid {
				// With the upstream tag in it, so that a new one gets to the disk.
				item.JSON, item.Tag = object, xxhash.Sum64(object)^item.Tag
			}
			if old := c.items[item.Key]; old == nil || old.Tag != item.Tag || !old.sameAs(item) {
				changed = append(changed, step{item: item, cluster: item.ClusterVersion()})
			} else {
				c.setServed(item.Key, old) // upstream may have sent the same again
			}
		}
	}
	return changed
}

// serveAgain serves the units of a resource again, after a change to the local layer.
func (s *Store) serveAgain(resource schema.GroupVersionResource, affected func(unit types.NamespacedName) bool) {
	for _, c := range s.collections {
		if c.key.Query.Resource != resource {
			continue
		}
		units := slices.DeleteFunc(c.units(), func(unit types.NamespacedName) bool { return !affected(unit) })
		if ops := c.serve(units); len(ops) > 0 {
			s.Disk.Write(append(ops, c.headerOp())...)
			c.notify()
		}
	}
}

func (c *Collection) units() []types.NamespacedName {
	if c.key.Query.Resource == slicesResource {
		return slices.Collect(maps.Keys(c.sliceNames))
	}
	return c.upstreamKeys()
}

func everyUnit(types.NamespacedName) bool { return true }

// ServeLive lays the local layer over an EndpointSlice or Endpoints object from a
// live or cached response, and returns any other as it is.
func (s *Store) ServeLive(resource schema.GroupVersionResource, key types.NamespacedName, object []byte) (served []byte, changed bool) {
	if resource != slicesResource && resource != endpointsResource {
		return object, false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	live := transport.Item{Key: key, JSON: object}
	unit, members, place := unitOf(resource, live), []transport.Item{live}, 0
	for _, c := range s.collections {
		if c.key.Query.Resource != resource {
			continue
		}
		siblings := c.members(unit)
		if i := slices.IndexFunc(siblings, func(item transport.Item) bool { return item.Key == key }); i >= 0 {
			siblings[i] = live
			members, place = siblings, i
		}
	}
	served = s.overlay(resource, unit, members)[place]
	return served, !bytes.Equal(served, object)
}
