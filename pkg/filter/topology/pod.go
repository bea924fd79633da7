package topology

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

// backend identifies an endpoint in either kind of object, with the name and UID
// of its pod if it gives them.
type backend struct{ address, node, pod, uid string }

// backendOf takes an entry of a slice or an address of a subset.
func backendOf(endpoint any) backend {
	b := backend{address: cow.String(endpoint, "ip"), node: cow.String(endpoint, "nodeName")}
	// Consumers read only the first address of an entry.
	if addresses := cow.List(endpoint, "addresses"); len(addresses) > 0 {
		b.address = cow.String(addresses[0])
	}
	if ref := cow.Map(endpoint, "targetRef"); cow.String(ref, "kind") == "Pod" {
		b.pod, b.uid = cow.String(ref, "name"), cow.String(ref, "uid")
	}
	return b
}

// unstripped finds an endpoint in the cluster's copy of the slice, which has the
// targetRef that an earlier filter may have removed.
func (s *scope) unstripped(b backend) backend {
	if s.stored == nil {
		s.stored = s.r.Table(storedPods{s.obj.GetNamespace(), s.obj.GetName()})
	}
	b.uid, b.pod, _ = strings.Cut(s.stored[b.place()], fieldSeparator)
	return b
}

// fieldSeparator occurs in no address, name or UID.
const fieldSeparator = "\x00"

func (b backend) place() string { return b.address + fieldSeparator + b.node }

// storedPods is the table of the pods behind a slice's endpoints that are not ready,
// by their place. It stays empty, and outdates nothing, if they name no pods.
type storedPods struct{ namespace, slice string }

func (t storedPods) Rows(r *filter.Reader) map[string]string {
	rows := map[string]string{}
	if slice := r.Object(endpointSlices(), t.namespace, t.slice).Get(); slice != nil {
		for _, b := range (sliceKind{}).survey(slice.Object).notReady {
			if b.uid == "" {
				delete(rows, b.place())
			} else {
				rows[b.place()] = b.uid + fieldSeparator + b.pod
			}
		}
	}
	return rows
}

func (t storedPods) String() string {
	return fmt.Sprintf("pods of the unready endpoints in %s/%s", t.namespace, t.slice)
}

// cause is why an endpoint is not ready.
type cause int

const (
	// podFault covers all but the two below: the pod is starting, failing, ending or unknown.
	podFault cause = iota
	// silentNode means that kubelet last called the pod ready, and the node
	// lifecycle controller overruled that when it stopped hearing from the node.
	silentNode
	// controllerLag means that the pod is Ready, and its endpoint has yet to follow.
	controllerLag
)

// isSilenced reports whether an endpoint that is not ready has a pod that is, by
// its kubelet's last word.
func (s *scope) isSilenced(b backend) bool { return s.causeOf(b) != podFault }

// causeOf reads the pod behind an endpoint that is not ready.
func (s *scope) causeOf(b backend) cause {
	if b.uid == "" && s.isSlice() {
		b = s.unstripped(b)
	}
	if b.uid == "" || b.address == "" {
		return podFault
	}
	object := s.r.Object(pods(), s.obj.GetNamespace(), b.pod).Get()
	if object == nil || string(object.GetUID()) != b.uid {
		return podFault
	}
	pod := object.Object
	if !running(pod) || !hasAddress(pod, b.address) || !passesChecks(pod) {
		return podFault
	}
	switch ready := conditionOf(pod, corev1.PodReady); {
	case isTrue(ready):
		return controllerLag
	// kubelet always gives a reason, and the node lifecycle controller gives none.
	case cow.String(ready, "status") == string(corev1.ConditionFalse) && cow.String(ready, "reason") == "":
		return silentNode
	default:
		return podFault
	}
}

func running(pod map[string]any) bool {
	return cow.String(pod, "status", "phase") == string(corev1.PodRunning) && cow.Get(pod, "metadata", "deletionTimestamp") == nil
}

func hasAddress(pod map[string]any, address string) bool {
	matches := func(entry any) bool { return cow.String(entry, "ip") == address }
	return cow.String(pod, "status", "podIP") == address || slices.ContainsFunc(cow.List(pod, "status", "podIPs"), matches)
}

// passesChecks reports whether a pod has all that kubelet asks of a Ready one.
func passesChecks(pod map[string]any) bool {
	for _, gate := range cow.List(pod, "spec", "readinessGates") {
		if !isTrue(conditionOf(pod, cow.String(gate, "conditionType"))) {
			return false
		}
	}
	return isTrue(conditionOf(pod, corev1.ContainersReady))
}

// silentAlone reports whether a peer stopped being Ready while the target node
// stayed so. Their site then kept its link, so the peer has probably died.
func silentAlone(r *filter.Reader, peer string) bool {
	peerReady, lostAt := readiness(r, peer)
	if peerReady || lostAt.IsZero() {
		return false
	}
	// Only here do the nodes of one site stop sharing a result.
	targetReady, readyAt := readiness(r, r.Node().Name())
	return targetReady && readyAt.Before(lostAt)
}

// readiness reads whether a Node is Ready, and since when it has been as it is.
// That time is zero if it is unknown.
func readiness(r *filter.Reader, name string) (ready bool, since time.Time) {
	node := r.Object(filter.Nodes(), "", name).Get()
	if node == nil {
		return false, time.Time{}
	}
	condition := conditionOf(node.Object, corev1.NodeReady)
	since, _ = time.Parse(time.RFC3339, cow.String(condition, "lastTransitionTime"))
	return isTrue(condition), since
}

// conditionOf returns one condition of a Pod or a Node, or nil.
func conditionOf[T ~string](object map[string]any, conditionType T) map[string]any {
	for _, condition := range cow.List(object, "status", "conditions") {
		if cow.String(condition, "type") == string(conditionType) {
			return cow.Map(condition)
		}
	}
	return nil
}

func isTrue(condition map[string]any) bool {
	return cow.String(condition, "status") == string(corev1.ConditionTrue)
}
