// Package agentstatus is what a running agent tells `edgeproxy status`. The two may
// be of different releases, so fields are only ever added.
package agentstatus

import "time"

// Path is where the agent's API serves the Report, to the node's identity alone.
const Path = "/edgeproxy/v1/status"

// Report is the state of one agent.
type Report struct {
	Node        string      `json:"node"`
	Version     string      `json:"version"`
	Link        Link        `json:"link"`
	Store       Store       `json:"store"`
	Certificate Certificate `json:"certificate"`
	// Pods is sorted by namespace and name.
	Pods []Pod `json:"pods"`
	// Site is nil without --site-listen.
	Site *Site `json:"site,omitempty"`
}

// Site is the state of the exchange with the site's other agents.
type Site struct {
	Address string `json:"address"`
	// Group is the label that the site's Nodes share, as a selector.
	Group string `json:"group,omitempty"`
	// Error is why the node cannot take part.
	Error string `json:"error,omitempty"`
	// Peers is sorted by name.
	Peers []Peer `json:"peers"`
}

// Peer is another member of the site.
type Peer struct {
	Node    string    `json:"node"`
	Address string    `json:"address"`
	State   PeerState `json:"state"`
	// ReadyPods and Pods count those of a peer that is alive.
	ReadyPods int `json:"readyPods"`
	Pods      int `json:"pods"`
	// Error is why the last connection to it, or the last attempt at one, failed.
	Error string `json:"error,omitempty"`
}

// PeerState says whose word counts for a peer's endpoints.
type PeerState string

const (
	// PeerAlive answers, and its endpoints follow its word.
	PeerAlive PeerState = "alive"
	// PeerUnreachable has stopped answering, but the cluster hears from it. Its endpoints are the cluster's.
	PeerUnreachable PeerState = "unreachable"
	// PeerDead has stopped answering, and has no endpoints.
	PeerDead PeerState = "dead"
	// PeerUnknown was never reached. Its endpoints are the cluster's.
	PeerUnknown PeerState = "unknown"
)

// Link is the state of the connection to the proxy.
type Link struct {
	Connected bool `json:"connected"`
	// Since is when Connected last changed, or else when the agent started.
	Since time.Time `json:"since"`
	// Error is why the link broke, or why the last attempt failed. While
	// Connected, it says that the link has gone silent.
	Error string `json:"error,omitempty"`
	// CutOff is set while the replica at the other end cannot reach the API server, and says why.
	CutOff string `json:"cutOff,omitempty"`
}

// Store is the state of what the agent keeps.
type Store struct {
	Collections int `json:"collections"`
	Objects     int `json:"objects"`
	// Bytes is the size of the file.
	Bytes        int64 `json:"bytes"`
	QueuedEvents int   `json:"queuedEvents"`
	// Error is why the file is behind the agent's memory.
	Error string `json:"error,omitempty"`
}

// Certificate describes the node's client certificate. One of its fields is set.
type Certificate struct {
	Expires time.Time `json:"expires,omitzero"`
	// Error is why the node has no valid certificate.
	Error string `json:"error,omitempty"`
}

// Pod is kubelet's last word on one of the node's pods.
type Pod struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Ready     bool   `json:"ready"`
	// ReadyContainers, Containers, Status and Restarts are as in kubectl's columns.
	ReadyContainers int    `json:"readyContainers"`
	Containers      int    `json:"containers"`
	Status          string `json:"status"`
	Restarts        int    `json:"restarts"`
	Address         string `json:"address,omitempty"`
	// Unreported says that the cluster has yet to hear of this state.
	Unreported bool `json:"unreported"`
}
