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
}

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
