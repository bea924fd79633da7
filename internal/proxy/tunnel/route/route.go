// Package route reads and writes the part of a Node that leads the API server to a
// replica in place of kubelet, and gives nodes' views the real address back.
package route

import (
	"encoding/json"
	"reflect"
	"slices"

	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
)

// Annotation has a Node's Record, as JSON.
const Annotation = "edgeproxy.io/tunnel"

// Record says what a replica changed in a Node's status, so that any replica can undo it.
// A node can write its own, so nothing that concerns another node may rest on it.
type Record struct {
	// Address and Port are where the replica listens for this node.
	Address string `json:"address"`
	Port    int32  `json:"port"`
	// Added are the types under which Address was put before the node's own addresses.
	Added       []corev1.NodeAddressType `json:"added"`
	KubeletPort int32                    `json:"kubeletPort"`
}

// Endpoint is how a Node says that its kubelet is reached.
type Endpoint struct {
	Addresses []corev1.NodeAddress
	Port      int32
	// Record is nil for a Node without the annotation, and empty if that cannot be read.
	Record *Record
}

// RecordOf returns Endpoint.Record of a Node in JSON.
func RecordOf(node []byte) *Record {
	annotation := gjson.GetBytes(node, "metadata.annotations."+gjson.Escape(Annotation))
	if !annotation.Exists() {
		return nil
	}
	var record Record
	if json.Unmarshal([]byte(annotation.String()), &record) != nil {
		return &Record{}
	}
	return &record
}

// Read returns the Endpoint of a Node in JSON.
func Read(node []byte) Endpoint {
	status := gjson.GetBytes(node, "status")
	e := Endpoint{Port: int32(status.Get("daemonEndpoints.kubeletEndpoint.Port").Int()), Record: RecordOf(node)}
	for _, a := range status.Get("addresses").Array() {
		e.Addresses = append(e.Addresses, corev1.NodeAddress{Type: corev1.NodeAddressType(a.Get("type").String()), Address: a.Get("address").String()})
	}
	return e
}

// Real returns the Endpoint as kubelet last reported it. Since the Record was
// written, kubelet may have replaced the addresses, the port or both.
func (e Endpoint) Real() Endpoint {
	if e.Record == nil {
		return e
	}
	reported := Endpoint{Port: e.Port}
	for _, a := range e.Addresses {
		if a.Address != e.Record.Address || !slices.Contains(e.Record.Added, a.Type) {
			reported.Addresses = append(reported.Addresses, a)
		}
	}
	if e.Port == e.Record.Port {
		reported.Port = e.Record.KubeletPort
	}
	return reported
}

// Via returns the Endpoint that leads to a replica. The API server takes the first
// address of the type that it prefers, which is Hostname by default and InternalIP with kubeadm.
func (e Endpoint) Via(address string, port int32) Endpoint {
	reported := e.Real()
	routed := Endpoint{Port: port, Record: &Record{Address: address, Port: port, KubeletPort: reported.Port}}
	for _, kind := range []corev1.NodeAddressType{corev1.NodeInternalIP, corev1.NodeHostName} {
		// The API server refuses a list that has an entry twice.
		if entry := (corev1.NodeAddress{Type: kind, Address: address}); !slices.Contains(reported.Addresses, entry) {
			routed.Addresses, routed.Record.Added = append(routed.Addresses, entry), append(routed.Record.Added, kind)
		}
	}
	routed.Addresses = append(routed.Addresses, reported.Addresses...)
	return routed
}

// Routed reports whether the status is still as its Record left it.
func (e Endpoint) Routed() bool {
	return e.Record != nil && e.Equal(e.Via(e.Record.Address, e.Record.Port))
}

// Equal reports whether two Endpoints say the same.
func (e Endpoint) Equal(other Endpoint) bool {
	return e.Port == other.Port && slices.Equal(e.Addresses, other.Addresses) && reflect.DeepEqual(e.Record, other.Record)
}

// Patch returns the JSON merge patch of a Node's status that gives it this Endpoint,
// if it still has the version.
func (e Endpoint) Patch(resourceVersion string) []byte {
	var patch struct {
		Metadata struct {
			ResourceVersion string             `json:"resourceVersion"`
			Annotations     map[string]*string `json:"annotations"`
		} `json:"metadata"`
		Status struct {
			Addresses       []corev1.NodeAddress       `json:"addresses"`
			DaemonEndpoints corev1.NodeDaemonEndpoints `json:"daemonEndpoints"`
		} `json:"status"`
	}
	patch.Metadata.ResourceVersion, patch.Metadata.Annotations = resourceVersion, map[string]*string{Annotation: nil}
	patch.Status.Addresses, patch.Status.DaemonEndpoints.KubeletEndpoint.Port = e.Addresses, e.Port
	if e.Record != nil {
		record, _ := json.Marshal(e.Record) // strings and numbers always encode
		patch.Metadata.Annotations[Annotation] = new(string(record))
	}
	data, _ := json.Marshal(patch)
	return data
}
