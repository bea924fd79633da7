// Package bookkeeping carries managedFields and kubectl's last-applied annotation
// beside a live response whose objects the filter strip has removed them from.
//
// Clients need them to apply changes. They stay out of the body so that an object
// is the same, and has the same version, in a response and in a subscription.
package bookkeeping

import (
	"encoding/json"
	"net/http"

	corev1 "k8s.io/api/core/v1"

	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

// Header is Wanted, IfApplied or Seen on a request, and a Set in JSON on its response.
const Header = "Edgeproxy-Bookkeeping"

const (
	// Wanted asks for the bookkeeping of the objects in the response.
	Wanted = "wanted"
	// IfApplied is Wanted for the objects that have been applied, on a client or on the server.
	IfApplied = "if-applied"
	// Seen is Wanted on a write whose author knows of the last-applied annotation.
	// If the write removes that, it is not restored.
	Seen = "seen"
)

// Fields are what one object lacks.
type Fields struct {
	ManagedFields json.RawMessage `json:"managedFields,omitempty"`
	LastApplied   *string         `json:"lastApplied,omitempty"`
	// Withheld says that the object has a last-applied annotation, which could quote what a filter hides.
	Withheld bool `json:"withheld,omitempty"`
}

// Set has the Fields of a response's objects, by Key.
type Set map[string]Fields

// Key names an object in a Set.
func Key(namespace, name string) string { return namespace + "/" + name }

// Attach puts the set on a response, unless it is empty.
func (s Set) Attach(header http.Header) error {
	if len(s) == 0 {
		return nil
	}
	encoded, err := json.Marshal(s)
	header.Set(Header, string(encoded))
	return err
}

// Detach takes the set off a response.
func Detach(header http.Header) (s Set, err error) {
	if encoded := header.Get(Header); encoded != "" {
		header.Del(Header)
		err = json.Unmarshal([]byte(encoded), &s)
	}
	return s, err
}

// AddTo returns an object with the fields.
func (f Fields) AddTo(object map[string]any) map[string]any {
	if f.ManagedFields != nil {
		object = cow.Set(object, f.ManagedFields, "metadata", "managedFields")
	}
	if f.LastApplied != nil {
		object = cow.Set(object, *f.LastApplied, "metadata", "annotations", corev1.LastAppliedConfigAnnotation)
	}
	return object
}
