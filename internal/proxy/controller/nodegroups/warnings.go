package nodegroups

import (
	"log/slog"

	corev1 "k8s.io/api/core/v1"

	"edgeproxy.io/edgeproxy/internal/kube/nodegroup"
	"edgeproxy.io/edgeproxy/internal/proxy/events"
	"edgeproxy.io/edgeproxy/pkg/cache"
)

const (
	reasonInvalid       = "InvalidNodeGroup"
	reasonConflict      = "NodeInAnotherGroup"
	reasonNotLabelled   = "NodeNotLabelled"
	reasonNoStatus      = "StatusNotWritten"
	reasonControllerOff = "NodeGroupsDisabled"
)

type warner struct {
	events *events.Recorder
	log    *slog.Logger
}

// warn makes one Event on a group and one line in the log, however often it is called.
func (w warner) warn(group *cache.Object, reason, message string) {
	object := corev1.ObjectReference{
		APIVersion: nodegroup.Resource().GroupVersion().String(), Kind: nodegroup.Kind, Name: group.Key().Name, UID: group.UID(),
	}
	if w.events.Warn(object, reason, message) {
		w.log.Warn(message, "reason", reason, "kind", object.Kind, "name", object.Name)
	}
}
