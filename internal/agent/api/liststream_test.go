package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metav1beta1 "k8s.io/apimachinery/pkg/apis/meta/v1beta1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
)

func sampleList(kind schema.GroupVersionKind, count int) objectList {
	padding := strings.Repeat("x", 1000)
	return objectList{kind, metav1.ListMeta{ResourceVersion: "7", Continue: "more"}, count, func(i int) []byte {
		return fmt.Appendf(nil, `{"metadata":{"name":"object-%d","annotations":{"a":%q}}}`, i, padding)
	}}
}

// expectAsEncodedWhole compares a list with what Kubernetes' serializer makes of its JSON.
func expectAsEncodedWhole(t *testing.T, list objectList, typed runtime.Object) {
	t.Helper()
	var inJSON, got, want bytes.Buffer
	write, err := list.inProtobuf()
	if err != nil {
		t.Fatalf("%s: %v", list.kind, err)
	}
	err = errors.Join(write(&got), list.writeJSON(&inJSON), json.Unmarshal(inJSON.Bytes(), typed),
		protobuf.NewSerializer(scheme.Scheme, scheme.Scheme).Encode(typed, &want))
	if beta, ok := typed.(*metav1beta1.PartialObjectMetadataList); ok { // the serializer has its fields in the other order
		var envelope runtime.Unknown
		*beta = metav1beta1.PartialObjectMetadataList{TypeMeta: beta.TypeMeta}
		err = errors.Join(err, envelope.Unmarshal(got.Bytes()[len(protobufMagic):]), beta.Unmarshal(envelope.Raw))
		got.Reset()
		err = errors.Join(err, protobuf.NewSerializer(scheme.Scheme, scheme.Scheme).Encode(beta, &got))
	}
	if err != nil || apimeta.LenList(typed) != list.count || !bytes.Equal(got.Bytes(), want.Bytes()) {
		t.Errorf("%s of %d: %d bytes differ from the serializer's %d: %v", list.kind, list.count, got.Len(), want.Len(), err)
	}
}

func TestStreamedListsEqualWholeOnes(t *testing.T) {
	kinds := 0
	for kind := range scheme.Scheme.AllKnownTypes() {
		typed, _ := scheme.Scheme.New(kind)
		if kind.Kind != "List" && apimeta.IsListType(typed) {
			expectAsEncodedWhole(t, sampleList(kind, 2), typed)
			kinds++
		}
	}
	if kinds < 50 {
		t.Errorf("only %d kinds are lists", kinds)
	}
	expectAsEncodedWhole(t, sampleList(metav1.SchemeGroupVersion.WithKind(kindMetadataList), 2), &metav1.PartialObjectMetadataList{})
	expectAsEncodedWhole(t, sampleList(metav1beta1.SchemeGroupVersion.WithKind(kindMetadataList), 2), &metav1beta1.PartialObjectMetadataList{})
	for _, count := range []int{0, 2 * maxEncodedItems / 1000} {
		expectAsEncodedWhole(t, sampleList(corev1.SchemeGroupVersion.WithKind("ServiceList"), count), &corev1.ServiceList{})
	}
}

type largestWrite int

func (l *largestWrite) Write(p []byte) (int, error) {
	*l = max(*l, largestWrite(len(p)))
	return len(p), nil
}

func TestALargeListIsWrittenInPieces(t *testing.T) {
	list := sampleList(corev1.SchemeGroupVersion.WithKind("ServiceList"), 3*maxEncodedItems/1000)
	inProtobuf, err := list.inProtobuf()
	if err != nil {
		t.Fatal(err)
	}
	for name, write := range map[string]listWriter{"JSON": list.writeJSON, "protobuf": inProtobuf} {
		var largest largestWrite
		if err := write(&largest); err != nil || largest > maxEncodedItems {
			t.Errorf("%s: a write of %d bytes, %v", name, largest, err)
		}
	}
}

func TestUnknownFieldsShowBeforeAListIsWritten(t *testing.T) {
	list := sampleList(corev1.SchemeGroupVersion.WithKind("ServiceList"), 2*maxEncodedItems/1000)
	known := list.item
	list.item = func(i int) []byte {
		if i == list.count-1 {
			return []byte(`{"spec":{"newer":true}}`)
		}
		return known(i)
	}
	if _, err := list.inProtobuf(); !errors.Is(err, errUnknownFields) {
		t.Errorf("the error is %v", err)
	}
}
