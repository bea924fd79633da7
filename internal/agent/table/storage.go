package table

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

func csiDrivers() Printer {
	return typed(func(d *storagev1.CSIDriver, now time.Time) []any {
		audiences := unset
		if d.Spec.TokenRequests != nil {
			audiences = joined(d.Spec.TokenRequests, func(r storagev1.TokenRequest) string { return r.Audience })
		}
		modes := joined(d.Spec.VolumeLifecycleModes, func(m storagev1.VolumeLifecycleMode) string { return string(m) })
		return []any{
			d.Name, ptr.Deref(d.Spec.AttachRequired, true), ptr.Deref(d.Spec.PodInfoOnMount, false), ptr.Deref(d.Spec.StorageCapacity, false),
			audiences, ptr.Deref(d.Spec.RequiresRepublish, false), cmp.Or(modes, none), since(d.CreationTimestamp, now),
		}
	}, nameColumn(),
		boolean("AttachRequired", "Whether volumes are attached before they are mounted."),
		boolean("PodInfoOnMount", "Whether the driver is told about the pod."),
		boolean("StorageCapacity", "Whether scheduling takes its capacity into account."),
		text("TokenRequests", "The audiences of the tokens that it is given."),
		boolean("RequiresRepublish", "Whether mounted volumes are published again and again."),
		text("Modes", "The kinds of volume that it supports."),
		ageColumn())
}

func csiNodes() Printer {
	return typed(func(n *storagev1.CSINode, now time.Time) []any {
		return []any{n.Name, int64(len(n.Spec.Drivers)), since(n.CreationTimestamp, now)}
	}, nameColumn(), integer("Drivers", "The number of drivers on the node."), ageColumn())
}

func volumes() Printer {
	return typed(func(v *corev1.PersistentVolume, now time.Time) []any {
		claim := ""
		if ref := v.Spec.ClaimRef; ref != nil {
			claim = ref.Namespace + "/" + ref.Name
		}
		return []any{
			v.Name, v.Spec.Capacity.Storage().String(), accessModes(v.Spec.AccessModes), string(v.Spec.PersistentVolumeReclaimPolicy),
			unlessDeleted(v.ObjectMeta, string(v.Status.Phase)), claim, storageClass(v.ObjectMeta, v.Spec.StorageClassName),
			ptr.Deref(v.Spec.VolumeAttributesClassName, unset), v.Status.Reason, since(v.CreationTimestamp, now),
			string(ptr.Deref(v.Spec.VolumeMode, unset)),
		}
	}, nameColumn(),
		text("Capacity", "The volume's size."),
		text("Access Modes", "How it can be mounted."),
		text("Reclaim Policy", "What happens to it once it is released."),
		text("Status", "Its phase."),
		text("Claim", "The claim that it is bound to."),
		text("StorageClass", "Its storage class."),
		text("VolumeAttributesClass", "Its attributes class."),
		text("Reason", "Why it failed."),
		ageColumn(),
		wide("VolumeMode", "Filesystem or Block."))
}

func claims() Printer {
	return typed(func(c *corev1.PersistentVolumeClaim, now time.Time) []any {
		var capacity, modes string
		if c.Spec.VolumeName != "" {
			capacity, modes = c.Status.Capacity.Storage().String(), accessModes(c.Status.AccessModes)
		}
		return []any{
			c.Name, unlessDeleted(c.ObjectMeta, string(c.Status.Phase)), c.Spec.VolumeName, capacity, modes,
			storageClass(c.ObjectMeta, ptr.Deref(c.Spec.StorageClassName, "")), ptr.Deref(c.Spec.VolumeAttributesClassName, unset),
			since(c.CreationTimestamp, now), string(ptr.Deref(c.Spec.VolumeMode, unset)),
		}
	}, nameColumn(),
		text("Status", "The claim's phase."),
		text("Volume", "The volume that it is bound to."),
		text("Capacity", "The size of that volume."),
		text("Access Modes", "How that volume can be mounted."),
		text("StorageClass", "Its storage class."),
		text("VolumeAttributesClass", "Its attributes class."),
		ageColumn(),
		wide("VolumeMode", "Filesystem or Block."))
}

func accessModes(modes []corev1.PersistentVolumeAccessMode) string {
	var shown []string
	for _, m := range []struct {
		mode  corev1.PersistentVolumeAccessMode
		short string
	}{{corev1.ReadWriteOnce, "RWO"}, {corev1.ReadOnlyMany, "ROX"}, {corev1.ReadWriteMany, "RWX"}, {corev1.ReadWriteOncePod, "RWOP"}} {
		if slices.Contains(modes, m.mode) {
			shown = append(shown, m.short)
		}
	}
	return strings.Join(shown, ",")
}

// storageClass prefers the annotation that came before the field, as Kubernetes does.
func storageClass(meta metav1.ObjectMeta, field string) string {
	if class, ok := meta.Annotations[corev1.BetaStorageClassAnnotation]; ok {
		return class
	}
	return field
}

func unlessDeleted(meta metav1.ObjectMeta, status string) string {
	if meta.DeletionTimestamp != nil {
		return "Terminating"
	}
	return status
}
