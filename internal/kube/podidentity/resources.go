// Package podidentity decides which cloud identities a pod has, from the
// resources of the group aadpodidentity.k8s.io. Its functions are pure, and
// accept malformed objects.
package podidentity

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

// BindingLabel is the pod label that a binding's selector is compared with.
const BindingLabel = "aadpodidbinding"

func resource(plural string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: "aadpodidentity.k8s.io", Version: "v1", Resource: plural}
}

// Identities returns the resource of AzureIdentity.
func Identities() schema.GroupVersionResource { return resource("azureidentities") }

// Bindings returns the resource of AzureIdentityBinding.
func Bindings() schema.GroupVersionResource { return resource("azureidentitybindings") }

// Assignments returns the resource of AzureAssignedIdentity.
func Assignments() schema.GroupVersionResource { return resource("azureassignedidentities") }

// Exceptions returns the resource of AzurePodIdentityException.
func Exceptions() schema.GroupVersionResource { return resource("azurepodidentityexceptions") }

// Selector returns the value of BindingLabel that a binding selects.
func Selector(binding *unstructured.Unstructured) string {
	return cow.String(binding.Object, "spec", "selector")
}

// IdentityName returns the identity that a binding names, in its own namespace.
func IdentityName(binding *unstructured.Unstructured) string {
	return cow.String(binding.Object, "spec", "azureIdentity")
}

// CheckBinding says why a binding can match nothing, or returns nil.
func CheckBinding(binding *unstructured.Unstructured) error {
	if Selector(binding) == "" {
		return errors.New("spec.selector must be the value of the pods' label " + BindingLabel)
	}
	if IdentityName(binding) == "" {
		return errors.New("spec.azureIdentity must name an AzureIdentity in the binding's namespace")
	}
	return nil
}

// CheckIdentity says why an identity is given to no pod, or returns nil.
func CheckIdentity(identity *unstructured.Unstructured) error {
	if cow.String(identity.Object, "spec", "clientID") == "" {
		return errors.New("spec.clientID must be the identity's client ID")
	}
	if value := cow.Get(identity.Object, "spec", "type"); value != nil {
		if n, ok := cow.Int(value); !ok || n < 0 || n > 2 {
			return fmt.Errorf("spec.type is %#v; use 0 for a managed identity, or 1 or 2 for a service principal", value)
		}
	}
	return nil
}

// CheckException says what is malformed in an exception, or returns nil. Its
// well-formed pairs apply in either case.
func CheckException(exception *unstructured.Unstructured) error {
	value := cow.Get(exception.Object, "spec", "podLabels")
	pairs, ok := value.(map[string]any)
	if !ok && value != nil {
		return errors.New("spec.podLabels must map label keys to values")
	}
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		if _, ok := pairs[key].(string); !ok {
			return fmt.Errorf("the value of %s in spec.podLabels must be a string; put it in quotes", key)
		}
	}
	return nil
}
