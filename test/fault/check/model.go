package check

import (
	"fmt"
	"slices"
	"strings"
)

// Resource is a kind of thing that the model knows.
type Resource string

// The Kubernetes resources, and two facts that are not objects in the model.
const (
	ConfigMaps     Resource = "configmaps"
	Endpoints      Resource = "endpoints"
	EndpointSlices Resource = "endpointslices" // each is named as its Service
	Nodes          Resource = "nodes"
	Pods           Resource = "pods"
	Secrets        Resource = "secrets"
	Services       Resource = "services"

	Config Resource = "config" // the proxy's; it has no name
	Access Resource = "access" // exists while the node of that name may read Secrets
)

func (r Resource) hasEndpoints() bool { return r == EndpointSlices || r == Endpoints }

const (
	// CloudClass is the class of ConfigMaps that every config hides.
	CloudClass = "cloud"
	// StampedPrefix begins the names of the ConfigMaps into which a filter writes
	// the counters of the config and of the node.
	StampedPrefix = "stamped"
)

// Key names an object or a fact.
type Key struct {
	Resource Resource
	Name     string
}

func (k Key) String() string { return string(k.Resource) + "/" + k.Name }

// State is one version of what a key names. The zero value does not exist.
type State struct {
	// Counter rises with each write of a run, whatever its key, also across a restore.
	Counter uint64
	Exists  bool
	Payload string // a hash of the data
	// Group is a Node's group, or the only group that may see a ConfigMap.
	Group string
	// Class is a ConfigMap's class, or the class that a config hides.
	Class     string
	Scoped    bool     // of a Service
	Node      string   // of a Pod
	Endpoints []string // the nodes of an object's endpoints
	// App names the Service, in it, its pods and their endpoints, if those pods have a kubelet.
	App      string
	Status   Status    // of a Pod. It changes without the counter
	Backends []Backend // by pod
}

func (s State) String() string {
	if !s.Exists {
		return fmt.Sprintf("#%d gone", s.Counter)
	}
	if s.App != "" {
		return fmt.Sprintf("#%d status=%+v backends=%v", s.Counter, s.Status, s.Backends)
	}
	return fmt.Sprintf("#%d group=%q class=%q scoped=%t node=%q endpoints=%v", s.Counter, s.Group, s.Class, s.Scoped, s.Node, s.Endpoints)
}

// World is the cluster and the config at one moment.
type World map[Key]State

// Query is what a client on a node lists and watches.
type Query struct {
	Node     string
	Resource Resource
	Class    string // a label selector, unless empty
	PodsOf   string // the field selector of Pods
}

// Copy is a node's copy of an object.
type Copy struct {
	Counter   uint64
	Payload   string
	Endpoints string // their nodes, joined by commas
	// The counters of the config and the Node by which it was filtered, if it is stamped.
	ConfigStamp, NodeStamp uint64
	Live
}

// Live is the part of a copy that kubelets and the verdict on silent nodes can
// change without a new counter.
type Live struct {
	Status   Status
	Backends string // see Describe
	// Silenced has the addresses that the proxy has marked for the agent to restore, joined by commas.
	Silenced string
}

// facts looks up what filters and access rules read.
type facts func(Key) State

func (q Query) allowed(get facts) bool {
	switch q.Resource {
	case Pods:
		return q.PodsOf == q.Node
	case Secrets:
		return get(Key{Access, q.Node}).Exists
	default:
		return true
	}
}

// show works out the node's copy of an object, and whether it has one.
func (q Query) show(name string, s State, get facts) (c Copy, visible bool) {
	if !s.Exists || q.Class != "" && s.Class != q.Class {
		return Copy{}, false
	}
	c = Copy{Counter: s.Counter, Payload: s.Payload}
	switch q.Resource {
	case Pods:
		c.Status = s.Status
		return c, s.Node == q.PodsOf
	case ConfigMaps:
		config, node := get(Key{Resource: Config}), get(Key{Nodes, q.Node})
		if s.Class == CloudClass || s.Class != "" && s.Class == config.Class || s.Group != "" && s.Group != node.Group {
			return Copy{}, false
		}
		if strings.HasPrefix(name, StampedPrefix) {
			c.ConfigStamp, c.NodeStamp = config.Counter, node.Counter
		}
	case EndpointSlices, Endpoints:
		c.Endpoints = strings.Join(slices.DeleteFunc(slices.Clone(s.Endpoints), func(node string) bool { return q.outOfScope(name, node, get) }), ",")
		c.Backends = Describe(q.backends(name, s, get))
	}
	return c, true
}

// outOfScope reports whether a Service's endpoints on some node are kept from the query's node.
func (q Query) outOfScope(name, node string, get facts) bool {
	service := get(Key{Services, name})
	return !service.Exists || service.Scoped && get(Key{Nodes, node}).Group != get(Key{Nodes, q.Node}).Group
}

func (q Query) backends(name string, s State, get facts) []Backend {
	return slices.DeleteFunc(slices.Clone(s.Backends), func(b Backend) bool { return q.outOfScope(name, b.Node, get) })
}

// Recompute returns the view that a query should give in a world, or that the
// query is not allowed.
func (w World) Recompute(q Query) (view map[string]Copy, allowed bool) {
	get := func(key Key) State { return w[key] }
	if !q.allowed(get) {
		return nil, false
	}
	view = map[string]Copy{}
	for key, state := range w {
		if key.Resource != q.Resource {
			continue
		}
		if c, visible := q.show(key.Name, state, get); visible {
			view[key.Name] = c
		}
	}
	return view, true
}
