package cache

import (
	"bytes"
	"fmt"
	"strconv"
	"sync/atomic"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/wire/canon"
)

// Key names an object within its resource.
type Key = types.NamespacedName

// Object is one version of a Kubernetes object, held as canonical JSON. It is
// immutable, and so are the maps and slices that its methods return.
type Object struct {
	key      Key
	uid      types.UID
	version  uint64
	nodeName string
	encoding canon.Encoding
	bodiless bool
	// These are decoded at their first use, which few objects ever have.
	labels, annotations atomic.Pointer[map[string]string]
}

// NewObject makes the compact form of u.
func NewObject(u *unstructured.Unstructured) (*Object, error) {
	encoding, err := canon.Marshal(u.Object)
	if err != nil {
		return nil, fmt.Errorf("encoding %s %s: %w", u.GetKind(), u.GetName(), err)
	}
	o := &Object{key: Key{Namespace: u.GetNamespace(), Name: u.GetName()}, uid: u.GetUID(), encoding: encoding}
	o.version = parseVersion(u.GetResourceVersion())
	o.nodeName, _, _ = unstructured.NestedString(u.Object, "spec", "nodeName")
	return o, nil
}

// newStub makes an object without a body. It has no annotations or managedFields
// either, since those can hold a copy of the body.
func newStub(key Key, uid types.UID, version uint64, labels map[string]string) *Object {
	metadata := map[string]any{"name": key.Name, "uid": string(uid), "resourceVersion": strconv.FormatUint(version, 10)}
	if key.Namespace != "" {
		metadata["namespace"] = key.Namespace
	}
	if len(labels) > 0 {
		plain := make(map[string]any, len(labels))
		for k, v := range labels {
			plain[k] = v
		}
		metadata["labels"] = plain
	}
	encoding, _ := canon.Marshal(map[string]any{"metadata": metadata}) // strings always encode
	return &Object{key: key, uid: uid, version: version, encoding: encoding, bodiless: true}
}

func (o *Object) stub() *Object {
	if !o.Whole() {
		return o
	}
	return newStub(o.key, o.uid, o.version, o.Labels())
}

// sameWrite reports whether two objects, either of which may be nil, have one UID and version.
func (o *Object) sameWrite(other *Object) bool {
	return o != nil && other != nil && o.uid == other.uid && o.version == other.version
}

// parseVersion gives 0 for manifests, and for the aggregated APIs whose
// versions are not numbers.
func parseVersion(resourceVersion string) uint64 {
	version, _ := strconv.ParseUint(resourceVersion, 10, 64)
	return version
}

// Key returns the object's namespace and name.
func (o *Object) Key() Key { return o.key }

// UID returns the object's UID.
func (o *Object) UID() types.UID { return o.uid }

// Version returns the object's resourceVersion.
func (o *Object) Version() uint64 { return o.version }

// NodeName returns spec.nodeName, if the object has one.
func (o *Object) NodeName() string { return o.nodeName }

// Whole reports whether the object has its body. If not, it has only its name,
// namespace, UID, version and labels. See Options.Sparse.
func (o *Object) Whole() bool { return !o.bodiless }

// Labels returns the object's labels.
func (o *Object) Labels() map[string]string { return o.decodeOnce(&o.labels, "labels") }

// Annotations decodes the object's annotations.
func (o *Object) Annotations() map[string]string { return o.stringMap("annotations") }

// Annotation looks up one annotation.
func (o *Object) Annotation(key string) (value string, ok bool) {
	value, ok = o.decodeOnce(&o.annotations, "annotations")[key]
	return value, ok
}

// JSON returns the whole object.
func (o *Object) JSON() []byte { return o.encoding.JSON }

// Significant returns the prefix of JSON that holds everything but the
// bookkeeping: resourceVersion, generation, managedFields and the endpoints'
// last-change-trigger-time annotation.
func (o *Object) Significant() []byte { return o.encoding.JSON[:o.encoding.Significant] }

// Equal reports whether two objects have the same content. Either may be nil.
func (o *Object) Equal(other *Object) bool {
	return o == other || o != nil && other != nil && bytes.Equal(o.JSON(), other.JSON())
}

func (o *Object) decodeOnce(decoded *atomic.Pointer[map[string]string], field string) map[string]string {
	m := decoded.Load()
	if m == nil {
		m = new(o.stringMap(field))
		decoded.Store(m)
	}
	return *m
}

func (o *Object) stringMap(field string) map[string]string {
	var m map[string]string
	gjson.GetBytes(o.encoding.JSON[o.encoding.Metadata:], field).ForEach(func(k, v gjson.Result) bool {
		if m == nil {
			m = map[string]string{}
		}
		m[k.String()] = v.String()
		return true
	})
	return m
}
