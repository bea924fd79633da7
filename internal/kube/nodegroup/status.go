package nodegroup

// Readiness is a node's Ready condition, in KubeEdge's words.
type Readiness string

// The values of readyStatus.
const (
	Ready    Readiness = "Ready"
	NotReady Readiness = "NotReady"
	Unknown  Readiness = "Unknown"
)

// Selection says whether a selected node is in the group.
type Selection string

// The values of selectionStatus.
const (
	Succeeded Selection = "Succeeded"
	Failed    Selection = "Failed"
)

const (
	reasonAbsent = "the Node does not exist"
	// reasonDeleted is also a record: it gives this group the node back before others that list it.
	reasonDeleted = "the Node does not exist, and was last in this group"
)

// NodeStatus is one entry of status.nodeStatuses.
type NodeStatus struct {
	NodeName  string    `json:"nodeName"`
	Readiness Readiness `json:"readyStatus"`
	Selection Selection `json:"selectionStatus"`
	Reason    string    `json:"selectionStatusReason,omitempty"`
}

// StatusOf returns the group's stored entry for a node.
func (g *Group) StatusOf(node string) (status NodeStatus, ok bool) {
	status, ok = g.statusByNode[node]
	return status, ok
}

// StatusOfAbsent returns the entry for a listed node that has no Node.
func (g *Group) StatusOfAbsent(node string) NodeStatus {
	status := NodeStatus{NodeName: node, Readiness: Unknown, Selection: Failed, Reason: reasonAbsent}
	if g.had(node) {
		status.Reason = reasonDeleted
	}
	return status
}

// had reports whether the stored status shows that the node was last in this group.
func (g *Group) had(node string) bool {
	status := g.statusByNode[node]
	return status.Selection == Succeeded || status.Reason == reasonDeleted
}
