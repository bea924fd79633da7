package api

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metav1beta1 "k8s.io/apimachinery/pkg/apis/meta/v1beta1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

const (
	// listBuffer is how much of a list is written at a time.
	listBuffer = 32 << 10
	// maxEncodedItems is the size up to which a list in protobuf is encoded only once.
	// A larger one is encoded to learn its length, which comes first, and again to be sent.
	maxEncodedItems = 1 << 20

	protobufMagic = "k8s\x00"
	// The tags of a list's two fields in protobuf, each of which has a length.
	firstField  = 1<<3 | 2
	secondField = 2<<3 | 2
)

// objectList is a list whose items are made as they are written, so that a large one
// is never in memory whole.
type objectList struct {
	kind  schema.GroupVersionKind // such as PodList
	meta  metav1.ListMeta
	count int
	// item returns an object's JSON. It may be called more than once.
	item func(i int) []byte
}

// listWriter writes an encoded list, and fails only if its writer does.
type listWriter func(io.Writer) error

func (l objectList) itemKind() schema.GroupVersionKind {
	return l.kind.GroupVersion().WithKind(strings.TrimSuffix(l.kind.Kind, "List"))
}

func (l objectList) writeJSON(w io.Writer) error {
	meta, _ := json.Marshal(l.meta) // strings and a number
	if _, err := fmt.Fprintf(w, `{%s,"metadata":%s,"items":[`, typeMeta(l.kind), meta); err != nil {
		return err
	}
	separator := ""
	for i := range l.count {
		if _, err := fmt.Fprintf(w, "%s%s", separator, l.item(i)); err != nil {
			return err
		}
		separator = ","
	}
	_, err := io.WriteString(w, "]}\n")
	return err
}

// inProtobuf checks every item, and fails as decodeTyped does.
func (l objectList) inProtobuf() (listWriter, error) {
	metaTag, itemTag := byte(firstField), byte(secondField)
	if l.kind.GroupVersion() == metav1beta1.SchemeGroupVersion {
		metaTag, itemTag = itemTag, metaTag
	}
	start, err := appendField(nil, metaTag, &l.meta)
	if err != nil {
		return nil, err
	}
	var field []byte
	var items []byte
	size := len(start)
	for i := range l.count {
		if field, err = l.appendItem(field[:0], itemTag, i); err != nil {
			return nil, err
		}
		size += len(field)
		if size <= maxEncodedItems {
			items = append(items, field...)
		} else {
			items = nil
		}
	}
	start = append(start, items...)
	left := 0
	if items == nil {
		left = l.count
	}

	writeFields := func(w io.Writer) (int, error) {
		written, err := w.Write(start)
		for i := 0; i < left && err == nil; i++ {
			if field, err = l.appendItem(field[:0], itemTag, i); err == nil {
				_, err = w.Write(field)
				written += len(field)
			}
		}
		return written, err
	}
	return func(w io.Writer) error {
		if _, err := io.WriteString(w, protobufMagic); err != nil {
			return err
		}
		envelope := runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: l.kind.GroupVersion().String(), Kind: l.kind.Kind}}
		_, err := envelope.MarshalToWriter(w, size, writeFields)
		return err
	}, nil
}

// message is a Kubernetes type that has a form in protobuf.
type message interface {
	Size() int
	MarshalToSizedBuffer([]byte) (int, error)
}

func (l objectList) appendItem(dst []byte, tag byte, i int) ([]byte, error) {
	typed, err := decodeTyped(l.itemKind(), l.item(i))
	if err != nil {
		return nil, err
	}
	m, ok := typed.(message)
	if !ok {
		return nil, errors.New("a " + l.itemKind().Kind + " has no form in protobuf")
	}
	return appendField(dst, tag, m)
}

func appendField(dst []byte, tag byte, m message) ([]byte, error) {
	size := m.Size()
	dst = binary.AppendUvarint(append(dst, tag), uint64(size))
	dst = append(dst, make([]byte, size)...)
	_, err := m.MarshalToSizedBuffer(dst[len(dst)-size:])
	return dst, err
}

// stream answers with a list as it is encoded.
func (q *request) stream(mediaType string, write listWriter) {
	q.w.Header().Set("Content-Type", mediaType)
	_ = http.NewResponseController(q.w).SetWriteDeadline(time.Now().Add(writeTimeout)) // every server connection supports it
	q.w.WriteHeader(http.StatusOK)
	buffered := bufio.NewWriterSize(q.w, listBuffer)
	if err := write(buffered); err != nil {
		panic(http.ErrAbortHandler) // or the client might take a part for the whole
	}
	_ = buffered.Flush() // a client that has left needs no answer
}
