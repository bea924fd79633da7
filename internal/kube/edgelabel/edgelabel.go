// Package edgelabel names the label of the nodes that use the proxy.
package edgelabel

// The label that a node has from when it registers or connects through the proxy.
const (
	Key   = "edgeproxy.io/edge"
	Value = "true"
)
