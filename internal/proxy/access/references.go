package access

import (
	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"edgeproxy.io/edgeproxy/pkg/cache"
)

type referenceKind uint8

const (
	secret referenceKind = iota
	configMap
)

// reference names a Secret or a ConfigMap.
type reference struct {
	kind            referenceKind
	namespace, name string
}

// followsPods reports whether a right can be the node authoriser's for a pod's sake. That
// authoriser allows without a reason, and RBAC names the binding.
func followsPods(caller Caller, action Action, reason string) bool {
	resource := action.Resource.GroupResource()
	mounted := resource == corev1.Resource("secrets") || resource == corev1.Resource("configmaps")
	oneObject := action.Namespace != "" && action.Name != "" && action.Subresource == ""
	return caller.Token == "" && reason == "" && action.Verb == "watch" && mounted && oneObject
}

// reference returns the object of a grant that follows pods.
func (g *grant) reference() reference {
	kind := configMap
	if g.action.Resource.Resource == "secrets" {
		kind = secret
	}
	return reference{kind, g.action.Namespace, g.action.Name}
}

// referencesOf returns objects that the node authoriser lets the pods' node read. It
// leaves out the Secrets of storage drivers, whose grants are then reviewed one by one.
func referencesOf(pods []*cache.Object) sets.Set[reference] {
	found := sets.New[reference]()
	for _, pod := range pods {
		fields := gjson.GetManyBytes(pod.JSON(), "spec", "metadata.annotations."+gjson.Escape(corev1.MirrorPodAnnotationKey))
		if fields[1].Exists() { // a node makes mirror pods itself, so they give it no rights
			continue
		}
		visitReferences(fields[0], func(kind referenceKind, name gjson.Result) {
			if name.Str != "" {
				found.Insert(reference{kind, pod.Key().Namespace, name.Str})
			}
		})
	}
	return found
}

func visitReferences(spec gjson.Result, visit func(referenceKind, gjson.Result)) {
	for _, pullSecret := range spec.Get("imagePullSecrets").Array() {
		visit(secret, pullSecret.Get("name"))
	}
	for _, volume := range spec.Get("volumes").Array() {
		visit(secret, volume.Get("secret.secretName"))
		visit(configMap, volume.Get("configMap.name"))
		for _, source := range volume.Get("projected.sources").Array() {
			visit(secret, source.Get("secret.name"))
			visit(configMap, source.Get("configMap.name"))
		}
	}
	for _, field := range []string{"initContainers", "containers", "ephemeralContainers"} {
		for _, container := range spec.Get(field).Array() {
			for _, source := range container.Get("envFrom").Array() {
				visit(secret, source.Get("secretRef.name"))
				visit(configMap, source.Get("configMapRef.name"))
			}
			for _, variable := range container.Get("env").Array() {
				visit(secret, variable.Get("valueFrom.secretKeyRef.name"))
				visit(configMap, variable.Get("valueFrom.configMapKeyRef.name"))
			}
		}
	}
}
