package table

import (
	"cmp"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
)

func nodes() Printer {
	return typed(func(n *corev1.Node, now time.Time) []any {
		info := n.Status.NodeInfo
		return []any{
			n.Name, nodeStatus(n), nodeRoles(n), since(n.CreationTimestamp, now), info.KubeletVersion,
			nodeAddress(n, corev1.NodeInternalIP), nodeAddress(n, corev1.NodeExternalIP),
			cmp.Or(info.OSImage, unknown), cmp.Or(info.KernelVersion, unknown), cmp.Or(info.ContainerRuntimeVersion, unknown),
		}
	}, nameColumn(),
		text("Status", "Whether the node is ready and takes new pods."),
		text("Roles", "The roles that its labels give it."),
		ageColumn(),
		text("Version", "The version of its kubelet."),
		wide("Internal-IP", "Its first address inside the cluster."),
		wide("External-IP", "Its first address outside the cluster."),
		wide("OS-Image", "Its operating system."),
		wide("Kernel-Version", "Its kernel."),
		wide("Container-Runtime", "Its container runtime and version."))
}

func nodeStatus(n *corev1.Node) string {
	status := "Unknown"
	for _, c := range n.Status.Conditions {
		switch {
		case c.Type != corev1.NodeReady:
		case c.Status == corev1.ConditionTrue:
			status = "Ready"
		default:
			status = "NotReady"
		}
	}
	if n.Spec.Unschedulable {
		status += ",SchedulingDisabled"
	}
	return status
}

func nodeRoles(n *corev1.Node) string {
	roles := sets.New[string]()
	for key, value := range n.Labels {
		if role, ok := strings.CutPrefix(key, "node-role.kubernetes.io/"); ok && role != "" {
			roles.Insert(role)
		} else if key == "kubernetes.io/role" && value != "" {
			roles.Insert(value)
		}
	}
	return cmp.Or(strings.Join(sets.List(roles), ","), none)
}

func nodeAddress(n *corev1.Node, kind corev1.NodeAddressType) string {
	for _, a := range n.Status.Addresses {
		if a.Type == kind {
			return a.Address
		}
	}
	return none
}

func namespaces() Printer {
	return typed(func(n *corev1.Namespace, now time.Time) []any {
		return []any{n.Name, string(n.Status.Phase), since(n.CreationTimestamp, now)}
	}, nameColumn(), text("Status", "Whether the namespace is active or being deleted."), ageColumn())
}

func configMaps() Printer {
	return typed(func(c *corev1.ConfigMap, now time.Time) []any {
		return []any{c.Name, int64(len(c.Data) + len(c.BinaryData)), since(c.CreationTimestamp, now)}
	}, nameColumn(), text("Data", "The number of keys."), ageColumn())
}

func secrets() Printer {
	return typed(func(s *corev1.Secret, now time.Time) []any {
		return []any{s.Name, string(s.Type), int64(len(s.Data)), since(s.CreationTimestamp, now)}
	}, nameColumn(), text("Type", "The kind of secret."), text("Data", "The number of keys."), ageColumn())
}

func serviceAccounts() Printer {
	return typed(func(a *corev1.ServiceAccount, now time.Time) []any {
		return []any{a.Name, int64(len(a.Secrets)), since(a.CreationTimestamp, now)}
	}, nameColumn(), text("Secrets", "The number of Secrets that it lists."), ageColumn())
}

func leases() Printer {
	return typed(func(l *coordinationv1.Lease, now time.Time) []any {
		return []any{l.Name, ptr.Deref(l.Spec.HolderIdentity, ""), since(l.CreationTimestamp, now)}
	}, nameColumn(), text("Holder", "Who holds the lease."), ageColumn())
}

func runtimeClasses() Printer {
	return typed(func(c *nodev1.RuntimeClass, now time.Time) []any {
		return []any{c.Name, c.Handler, since(c.CreationTimestamp, now)}
	}, nameColumn(), text("Handler", "The container runtime's name for the class."), ageColumn())
}
