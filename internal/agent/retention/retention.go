// Package retention decides what stays on a node although nobody reads it: all
// that its pods need to start again after a reboot without the link.
//
// A pod needs whatever it has read; see Readers. The node's own reads do not say
// for which pod they are, so they are needed if a pod or its volumes mention them.
package retention

import (
	"bytes"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"edgeproxy.io/edgeproxy/pkg/transport"
)

// Node is what the store knows of the node at one moment.
type Node struct {
	// Pods are the node's own. PodsKnown is false if kubelet has never listed them.
	Pods      []transport.Item
	PodsKnown bool
	// PodsWithTokens has the UIDs that stand in for Pods while those are not known.
	PodsWithTokens sets.Set[string]
	// Objects returns the node's copies of a resource in the core group.
	Objects func(resource string) []transport.Item
}

// Needs says what a Node needs. It looks into the pods only when it is asked.
type Needs struct {
	node    Node
	living  func() map[string]types.NamespacedName
	volumes func() []transport.Item
}

// NeedsOf returns the needs of a node.
func NeedsOf(node Node) *Needs {
	return &Needs{node: node, living: sync.OnceValue(node.living), volumes: sync.OnceValue(node.volumes)}
}

// living has, by UID, the service account of each pod that may run again.
func (n Node) living() map[string]types.NamespacedName {
	accounts := map[string]types.NamespacedName{}
	for _, pod := range n.Pods {
		fields := gjson.GetManyBytes(pod.JSON, "metadata.uid", "spec.serviceAccountName", "status.phase")
		if phase := fields[2].String(); phase != "Succeeded" && phase != "Failed" {
			accounts[fields[0].String()] = types.NamespacedName{Namespace: pod.Key.Namespace, Name: fields[1].String()}
		}
	}
	return accounts
}

// volumes returns the pods' claims, and the persistent volumes of those.
func (n Node) volumes() []transport.Item {
	claims := slices.DeleteFunc(n.Objects("persistentvolumeclaims"), func(claim transport.Item) bool {
		// The claim of an ephemeral volume names its pod, and not the reverse.
		owner := gjson.GetBytes(claim.JSON, `metadata.ownerReferences.#(kind=="Pod").uid`)
		owned := owner.Exists() && mention(n.Pods, types.NamespacedName{Name: owner.String()})
		return !owned && !mention(n.Pods, claim.Key)
	})
	volumes := slices.DeleteFunc(n.Objects("persistentvolumes"), func(volume transport.Item) bool {
		return !mention(claims, volume.Key)
	})
	return append(claims, volumes...)
}

// IsPodsOfNode reports whether a query is kubelet's for all the pods of a node.
func IsPodsOfNode(q transport.Query) bool {
	byNodeAlone := strings.HasPrefix(q.FieldSelector, "spec.nodeName=") && !strings.Contains(q.FieldSelector, ",")
	return q.Resource.GroupResource() == schema.GroupResource{Resource: "pods"} && q.Namespace == "" && q.LabelSelector == "" && byNodeAlone
}

// Confidential reports whether a node may read a resource only on behalf of its pods.
func Confidential(resource schema.GroupVersionResource) bool {
	return resource.Group == "" && (resource.Resource == "secrets" || resource.Resource == "configmaps")
}

// Query reports whether one of the node's collections must stay. kubelet
// stops watching immutable and idle Secrets and ConfigMaps, but needs them again.
func (n *Needs) Query(q transport.Query) bool {
	name, named := strings.CutPrefix(q.FieldSelector, "metadata.name=")
	return named && n.mentioned(types.NamespacedName{Namespace: q.Namespace, Name: name})
}

// Object reports whether the response to one of the node's gets must stay,
// because kubelet makes it only when it or a pod starts. An object that is absent
// stays only if it is mentioned, or the 404s of past pods' volumes would pile up.
func (n *Needs) Object(resource schema.GroupVersionResource, key types.NamespacedName, absent bool) bool {
	switch resource.Resource {
	case "nodes", "csinodes", "serviceaccounts", "persistentvolumeclaims", "persistentvolumes", "volumeattachments", "resourceclaims":
		return !absent || n.mentioned(key)
	default:
		return n.mentioned(key)
	}
}

func (n *Needs) mentioned(key types.NamespacedName) bool {
	return mention(n.node.Pods, key) || mention(n.volumes(), key)
}

// mention errs on the side of keeping: any string in an object that equals the
// name counts. An object that has no namespace must also spell out that of key.
func mention(objects []transport.Item, key types.NamespacedName) bool {
	name, namespace := []byte(`"`+key.Name+`"`), []byte(`"`+key.Namespace+`"`)
	return slices.ContainsFunc(objects, func(object transport.Item) bool {
		reaches := key.Namespace == "" || key.Namespace == object.Key.Namespace ||
			object.Key.Namespace == "" && bytes.Contains(object.JSON, namespace)
		return reaches && bytes.Contains(object.JSON, name)
	})
}

// Verdict remembers for a linger that something is needed, since finding that
// out may mean a search of every pod.
type Verdict struct{ validFor time.Duration }

// Update lets elapsed pass, asks needed if the last answer is too old, and returns Needed.
func (v *Verdict) Update(elapsed, linger time.Duration, needed func() bool) bool {
	v.validFor = max(v.validFor-elapsed, 0)
	if v.validFor == 0 && needed() {
		v.validFor = max(linger, 1)
	}
	return v.Needed()
}

// Needed returns the last answer.
func (v *Verdict) Needed() bool { return v.validFor > 0 }
