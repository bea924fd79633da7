package identitysync

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"edgeproxy.io/edgeproxy/internal/excerpt"
	"edgeproxy.io/edgeproxy/internal/kube/podidentity"
	"edgeproxy.io/edgeproxy/pkg/cache"
)

const (
	reasonInvalidIdentity  = "InvalidIdentity"
	reasonInvalidBinding   = "InvalidBinding"
	reasonInvalidException = "InvalidException"
	reasonIdentityNotFound = "IdentityNotFound"
	reasonNotAssigned      = "IdentityNotAssigned"
)

// check warns about o, which may be nil, if it has a fault.
func (s *syncer) check(o *cache.Object, reason string, fault func(*unstructured.Unstructured) error) (sound bool) {
	if o == nil {
		return false
	}
	err := fault(s.Cache.Decode(o))
	if err != nil {
		s.warn(o, reason, err.Error())
	}
	return err == nil
}

func (s *syncer) checkBinding(key cache.Key) {
	binding := s.bindings.Get(key)
	if !s.check(binding, reasonInvalidBinding, podidentity.CheckBinding) {
		return
	}
	if identity, _ := identityOf(binding); s.identities.Get(identity) == nil {
		s.warn(binding, reasonIdentityNotFound,
			fmt.Sprintf("the AzureIdentity %s does not exist; create it, or correct spec.azureIdentity", identity))
	}
}

func (s *syncer) warn(o *cache.Object, reason, message string) {
	u, message := s.Cache.Decode(o), excerpt.Message(message)
	object := corev1.ObjectReference{
		APIVersion: u.GetAPIVersion(), Kind: u.GetKind(), Namespace: u.GetNamespace(), Name: u.GetName(), UID: u.GetUID(),
	}
	if s.Events.Warn(object, reason, message) {
		s.Log.Warn(message, "reason", reason, "kind", object.Kind, "namespace", object.Namespace, "name", object.Name)
	}
}
