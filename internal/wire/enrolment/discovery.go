package enrolment

import (
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"time"
)

// What `edgeproxy join` gets before it enrols. A proxy from before these paths answers 404.
const (
	// TrustPath gives anyone a Trust.
	TrustPath = Path + "trust"
	// ClusterPath gives a Cluster to a caller that may enrol or renew. The query's
	// NodeParameter names the node.
	ClusterPath   = Path + "cluster"
	NodeParameter = "node"
)

// Trust is what a machine needs before it can verify the proxy. None of it is secret.
type Trust struct {
	// ProxyCAs are the certificates, in PEM, among which the proxy's CA may be.
	// The machine takes only one that has the hash that it was given.
	ProxyCAs string `json:"proxyCAs"`
	// ClusterCAs sign the cluster's client certificates, and are in PEM.
	ClusterCAs string    `json:"clusterCAs"`
	Time       time.Time `json:"time"`
}

// Cluster is what a node's kubelet must know of its cluster.
type Cluster struct {
	// DNS is empty if the cluster has no DNS Service.
	DNS    []string  `json:"dns,omitempty"`
	Domain string    `json:"domain"`
	Node   NodeState `json:"node"`
}

// NodeState says whether a node's name is in use.
type NodeState string

// The states.
const (
	NodeAbsent NodeState = "Absent"
	// NodeSilent has a Node, whose kubelet the cluster does not hear from.
	NodeSilent NodeState = "Silent"
	// NodeAlive has a kubelet that reports, whether or not as Ready.
	NodeAlive NodeState = "Alive"
)

// Pin identifies a CA by its key, in the form of kubeadm's --discovery-token-ca-cert-hash.
func Pin(ca *x509.Certificate) string {
	return fmt.Sprintf("sha256:%x", sha256.Sum256(ca.RawSubjectPublicKeyInfo))
}
