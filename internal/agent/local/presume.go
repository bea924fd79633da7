package local

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
)

// Presume records the status that kubelet has just been given for a pod. If it
// sends no patch it agrees, and will never say so again, so this must outlast a
// crash of the agent. Nil says that a patch has come. Nothing that is served changes.
func (l *Layer) Presume(key types.NamespacedName, status *corev1.PodStatus) {
	r := l.reports[key]
	if r == nil {
		return // the cluster's copy is served anyway
	}
	r.doubt = doubt{}
	if !r.Rebooted && equality.Semantic.DeepEqual(r.Status, status) {
		status = nil
	}
	l.updateReport(key, func(r *report) { r.Presumed = status })
}

// Presumed returns what Presume has recorded, and no report has replaced.
func (l *Layer) Presumed() (words []Report) {
	for key, r := range l.reports {
		if r.Presumed != nil {
			words = append(words, Report{Pod: key, UID: r.UID, Status: *r.Presumed})
		}
	}
	return words
}
