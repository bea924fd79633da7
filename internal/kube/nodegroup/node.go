package nodegroup

import "maps"

// Node is what membership depends on.
type Node struct {
	Name   string
	Labels map[string]string
}

// Recorded returns the group in which the controller last put the node, or "".
func (n Node) Recorded() string { return n.Labels[RecordLabel] }

// LabelledByOthers reports whether the node has a Label that the controller did not set.
func (n Node) LabelledByOthers() bool {
	value, ok := n.Labels[Label]
	return ok && (value == "" || value != n.Recorded())
}

// givenLabel looks up a label, unless the controller set it. If matchLabels saw
// those, two groups could pass a node back and forth for ever.
func (n Node) givenLabel(key string) (value string, ok bool) {
	if key == RecordLabel || key == Label && !n.LabelledByOthers() {
		return "", false
	}
	value, ok = n.Labels[key]
	return value, ok
}

// In returns the node with the labels that put it in group, or in none if that is "".
// A Label that others set stays, and only loses a record that has ceased to be true.
func (n Node) In(group string) Node {
	labels := make(map[string]string, len(n.Labels)+2)
	maps.Copy(labels, n.Labels)
	switch {
	case n.LabelledByOthers():
		delete(labels, RecordLabel)
	case group == "":
		delete(labels, Label)
		delete(labels, RecordLabel)
	default:
		labels[Label], labels[RecordLabel] = group, group
	}
	return Node{Name: n.Name, Labels: labels}
}
