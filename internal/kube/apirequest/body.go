package apirequest

import (
	"bytes"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	"edgeproxy.io/edgeproxy/internal/excerpt"
	"edgeproxy.io/edgeproxy/internal/inputlimit"
	"edgeproxy.io/edgeproxy/internal/wire/canon"
)

// protobufMagic starts every body in protobuf.
const protobufMagic = "k8s\x00"

var errWireFormat = errors.New("its wire format is broken")

// MediaType returns a Content-Type without its parameters.
func MediaType(header http.Header) string {
	mediaType, _, _ := mime.ParseMediaType(header.Get("Content-Type"))
	return mediaType
}

func isYAML(mediaType string) bool { return strings.HasSuffix(mediaType, "yaml") }

func isJSON(mediaType string) bool { return mediaType == "" || strings.HasSuffix(mediaType, "json") }

// CheckBody refuses with 413 a body that passes a limit of package inputlimit.
// Faults of syntax are left for the API server, which has its own words for them,
// but for those in protobuf that a laxer decoder could read past.
func (i *Info) CheckBody(header http.Header, body []byte) error {
	if len(body) == 0 {
		return nil
	}
	var err error
	mediaType := MediaType(header)
	if patchesPodStatus := i.Verb == "patch" && i.Is("pods") && i.Subresource == "status"; patchesPodStatus && isJSON(mediaType) {
		err = inputlimit.PodStatus().TypedJSON(body, &corev1.Pod{})
	} else {
		err = measure(inputlimit.Object(), mediaType, body)
	}
	switch {
	case inputlimit.Exceeded(err):
		return tooLarge(err)
	case errors.Is(err, errWireFormat):
		return notAnObject(mediaType, err)
	default:
		return nil
	}
}

func notAnObject(mediaType string, cause error) error {
	return apierrors.NewBadRequest(excerpt.Message(fmt.Sprintf("the body is not an object in %s: %v", mediaType, cause)))
}

func tooLarge(cause error) error {
	return apierrors.NewRequestEntityTooLargeError("edgeproxy refuses this body: " + cause.Error())
}

// measure fails for a body that passes a limit, or that cannot be measured.
func measure(meter *inputlimit.Meter, mediaType string, body []byte) error {
	switch {
	case mediaType == runtime.ContentTypeProtobuf:
		return measureProtobuf(meter, body)
	case isYAML(mediaType):
		return meter.YAML(body)
	case isJSON(mediaType):
		return meter.JSON(body)
	default:
		return nil
	}
}

// DecodeBody reads an object in JSON, YAML or protobuf, if it is within the limits.
func DecodeBody(mediaType string, body []byte) (object map[string]any, err error) {
	switch err = measure(inputlimit.Object(), mediaType, body); {
	case inputlimit.Exceeded(err):
		return nil, tooLarge(err)
	case err != nil:
	case mediaType == runtime.ContentTypeProtobuf:
		object, err = decodeProtobuf(body)
	case isYAML(mediaType):
		if body, err = yaml.YAMLToJSON(body); err == nil {
			object, err = canon.Unmarshal(body)
		}
	case isJSON(mediaType):
		object, err = canon.Unmarshal(body)
	default:
		return nil, apierrors.NewGenericServerResponse(http.StatusUnsupportedMediaType, "", schema.GroupResource{}, "",
			excerpt.Message("the body must be JSON, YAML or protobuf, not "+mediaType), 0, false)
	}
	if err != nil || object == nil {
		return nil, notAnObject(mediaType, err)
	}
	return object, nil
}

func measureProtobuf(meter *inputlimit.Meter, body []byte) error {
	var envelope runtime.Unknown
	if err := envelope.Unmarshal(bytes.TrimPrefix(body, []byte(protobufMagic))); err != nil {
		return err
	}
	typed, err := scheme.Scheme.New(envelope.GroupVersionKind())
	if err != nil {
		return err
	}
	err = meter.Protobuf(envelope.Raw, typed)
	if err != nil && !inputlimit.Exceeded(err) {
		return fmt.Errorf("%w: %w", errWireFormat, err)
	}
	return err
}

func decodeProtobuf(body []byte) (map[string]any, error) {
	typed, kind, err := protobuf.NewSerializer(scheme.Scheme, scheme.Scheme).Decode(body, nil, nil)
	if err != nil {
		return nil, err
	}
	typed.GetObjectKind().SetGroupVersionKind(*kind)
	return runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
}
