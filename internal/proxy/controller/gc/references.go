package gc

import "strings"

const (
	secrets    = "secrets"
	configMaps = "configmaps"

	annotationPrefix = "reference.resources.gardener.cloud/"
)

// reference is one mention of a Secret or ConfigMap in the referrer's namespace.
type reference struct {
	resource, name string
	through        string // the field or annotation
}

// findReferences reports what value, found under field, refers to. It goes by
// field names at any depth and not by type, so it finds a pod template wherever
// a custom resource keeps one, and no malformed neighbour can hide a reference.
func findReferences(field string, value any, found func(reference)) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			findReferences(field, item, found)
		}
	case map[string]any:
		for key, child := range value {
			name, isText := child.(string)
			switch {
			case !isText && key != "managedFields":
				findReferences(key, child, found)
			case name == "":
			case field == "annotations":
				if resource := annotatedResource(key); resource != "" {
					found(reference{resource, name, "annotation " + key})
				}
			case key == "name" || key == "secretName":
				if resource := namedResource(field); resource != "" {
					found(reference{resource, name, field})
				}
			}
		}
	}
}

// namedResource knows every field of a pod spec that names a Secret or ConfigMap.
func namedResource(field string) string {
	switch field {
	case "secret", "secretRef", "secretKeyRef", "nodePublishSecretRef", "azureFile", "imagePullSecrets":
		return secrets
	case "configMap", "configMapRef", "configMapKeyRef":
		return configMaps
	}
	return ""
}

func annotatedResource(key string) string {
	rest, ours := strings.CutPrefix(key, annotationPrefix)
	kind, hash, ok := strings.Cut(rest, "-")
	if !ours || !ok || strings.Contains(hash, "-") {
		return ""
	}
	return map[string]string{"secret": secrets, "configmap": configMaps}[kind]
}
