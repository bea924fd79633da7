package api

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metav1beta1 "k8s.io/apimachinery/pkg/apis/meta/v1beta1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"
	"k8s.io/client-go/kubernetes/scheme"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"edgeproxy.io/edgeproxy/internal/kube/apirequest"
)

const (
	kindTable        = "Table"
	kindMetadata     = "PartialObjectMetadata"
	kindMetadataList = "PartialObjectMetadataList"
)

// format is the form in which a client wants objects.
type format struct {
	mediaType string
	// as is a kind of meta.k8s.io that stands in for the objects, or empty.
	as schema.GroupVersionKind
}

// offer says which forms a request can be answered in.
type offer struct{ typed, watch bool }

func (o offer) AllowsMediaTypeTransform(_, subtype string, as *schema.GroupVersionKind) bool {
	isProtobuf := strings.HasSuffix(subtype, "protobuf")
	switch {
	case o.watch && subtype == "yaml":
		return false
	case as == nil:
		return o.typed || !isProtobuf
	case as.GroupVersion() != metav1.SchemeGroupVersion && as.GroupVersion() != metav1beta1.SchemeGroupVersion:
		return false
	default:
		return as.Kind == kindTable && !isProtobuf || as.Kind == kindMetadata || as.Kind == kindMetadataList
	}
}

func (offer) AllowsServerVersion(string) bool       { return false }
func (offer) AllowsStreamSchema(schema string) bool { return schema == "watch" }

func negotiate(accept string, info *apirequest.Info) (format, error) {
	mediaTypes := []string{runtime.ContentTypeJSON, runtime.ContentTypeYAML, runtime.ContentTypeProtobuf}
	offered := make([]runtime.SerializerInfo, len(mediaTypes))
	for i, mediaType := range mediaTypes {
		offered[i] = runtime.SerializerInfo{
			MediaType: mediaType, MediaTypeType: "application", MediaTypeSubType: strings.TrimPrefix(mediaType, "application/"),
			StreamSerializer: &runtime.StreamSerializerInfo{}, // without one, ";stream=watch" is refused
		}
	}
	o := offer{typed: scheme.Scheme.IsVersionRegistered(info.GVR().GroupVersion()), watch: info.Verb == "watch"}
	chosen, ok := negotiation.NegotiateMediaTypeOptions(accept, offered, o)
	if !ok {
		return format{}, negotiation.NewNotAcceptableError(mediaTypes)
	}
	f := format{mediaType: chosen.Accepted.MediaType}
	if chosen.Convert != nil {
		f.as = *chosen.Convert
	}
	return f, nil
}

// forKind falls back to JSON, which every client reads, for a built-in kind that
// is newer than the agent.
func (f format) forKind(kind schema.GroupVersionKind) format {
	if f.mediaType == runtime.ContentTypeProtobuf && f.as.Empty() && !scheme.Scheme.Recognizes(kind) {
		f.mediaType = runtime.ContentTypeJSON
	}
	return f
}

// encode turns an object's JSON into the media type.
func (f format) encode(kind schema.GroupVersionKind, object []byte) ([]byte, error) {
	switch f.mediaType {
	case runtime.ContentTypeYAML:
		return yaml.JSONToYAML(object)
	case runtime.ContentTypeProtobuf:
		typed, err := decodeTyped(kind, object)
		if err != nil {
			return nil, err
		}
		var out bytes.Buffer
		err = protobuf.NewSerializer(scheme.Scheme, scheme.Scheme).Encode(typed, &out)
		return out.Bytes(), err
	default:
		return object, nil
	}
}

// decodeTyped fails with errUnknownFields if the type cannot hold all of the object.
func decodeTyped(kind schema.GroupVersionKind, object []byte) (runtime.Object, error) {
	typed, err := newTyped(kind)
	if err != nil {
		return nil, err
	}
	unknown, err := strictjson.UnmarshalStrict(object, typed, strictjson.DisallowUnknownFields)
	switch {
	case err != nil:
		return nil, fmt.Errorf("a filter has left a %s that is not valid: %w", kind.Kind, err)
	case len(unknown) > 0:
		return nil, errUnknownFields
	default:
		return typed, nil
	}
}

func newTyped(kind schema.GroupVersionKind) (runtime.Object, error) {
	switch {
	case kind.Kind == "Status":
		return &metav1.Status{}, nil
	case kind.Group != metav1.GroupName:
		return scheme.Scheme.New(kind)
	default:
		return &metav1.PartialObjectMetadata{}, nil
	}
}

func kindOf(object []byte) schema.GroupVersionKind {
	return schema.FromAPIVersionAndKind(gjson.GetBytes(object, "apiVersion").String(), gjson.GetBytes(object, "kind").String())
}

func typeMeta(kind schema.GroupVersionKind) string {
	return fmt.Sprintf(`"kind":%q,"apiVersion":%q`, kind.Kind, kind.GroupVersion().String())
}

// metadataOf reduces an object to a PartialObjectMetadata.
func metadataOf(version schema.GroupVersion, object []byte) []byte {
	return fmt.Appendf(nil, `{%s,"metadata":%s}`, typeMeta(version.WithKind(kindMetadata)), gjson.GetBytes(object, "metadata").Raw)
}
