// Package filter decides what each node sees of the cluster.
//
// A [Filter] turns an object into one node's copy of it. To write one, implement
// its two methods, name it with [NewType], and pass that to app.Main. Package cow
// edits objects, package containers reads a pod's containers, and package
// filtertest runs a filter on manifests. Packages topology and sidecar can be
// copied as templates.
//
// # The contract
//
// Apply is a pure function of the object and of what it reads through its
// [Reader], which records every read. The proxy gives one result to all nodes for
// which those reads are the same, and calls Apply again only when the object or
// something that was read changes. So a filter must:
//
//   - Depend on nothing else: no clock, network, random number, order of a Go
//     map or state from an earlier call. Apply may be called concurrently, any
//     number of times for one object, and not at all for a given node.
//   - Never modify the object or anything that the Reader returns, as other
//     nodes share them. A result may share parts with them, and must not be
//     modified once it is returned. The Reader is valid only during the call.
//   - Build its result from the types of decoded JSON: map[string]any, []any,
//     string, int64, float64, bool and nil.
//   - Leave apiVersion, kind, name, namespace, UID, resourceVersion,
//     deletionTimestamp and a pod's spec.nodeName as they are.
//   - Declare in its [Spec] the resources that it reads, and the labels and
//     annotations that it reads on nodes. A node may not change those keys, so
//     it cannot choose what it sees.
//   - Return quickly, because changes on their way to nodes wait for it.
//
// Each filter gets the result of the one before it, and the Reader gives the
// cluster's unfiltered objects. [Hide] looks like a deletion to a node that had
// the object, so hiding a pod stops it. An error, a panic, a read of an undeclared
// resource or a change to one of the fields above affects that one object, as
// the step's [OnError] says. Report a mistake of the object's owner with
// [Reader.Warn] instead.
//
// Read as little as will do. A filter that reads [Node.Label] runs once for each
// value of the label, and one that reads [Node.Name] once for each node. A
// [Table] sums up other objects for many runs, and a [Splitter] is run again
// only for the nodes whose part of an object has changed.
//
// # Running filters
//
// The rest of the package is for the proxy. A [Chain] runs [Step]s in order for
// one [Target] node. [Shared] caches a chain's results by what they read, which
// is of two kinds: questions about the target node decide which nodes share a
// result, and facts about the cluster decide when it is out of date. A table is
// derived from facts, and the node's row in one is the answer to a question.
package filter
