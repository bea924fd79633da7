// Package cluster makes a dynamic client that parses each response once.
//
// The stock client parses a watch event four times and a list three, to learn
// their kinds. In BenchmarkDecode this one takes a fraction of its CPU time for both.
package cluster

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"edgeproxy.io/edgeproxy/internal/wire/canon"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

// NewClient is dynamic.NewForConfig. Its calls heed ReportThrottling.
func NewClient(cluster *rest.Config) (dynamic.Interface, error) {
	config := dynamic.ConfigFor(cluster)
	config.GroupVersion, config.ContentType, config.AcceptContentTypes = nil, runtime.ContentTypeJSON, runtime.ContentTypeJSON
	config.NegotiatedSerializer = negotiator{config.NegotiatedSerializer}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return throttleReporter{next} })
	client, err := rest.UnversionedRESTClientFor(config)
	if err != nil {
		return nil, err
	}
	return dynamic.New(client), nil
}

type negotiator struct{ runtime.NegotiatedSerializer }

func (n negotiator) SupportedMediaTypes() []runtime.SerializerInfo {
	infos := slices.Clone(n.NegotiatedSerializer.SupportedMediaTypes())
	for i, info := range infos {
		if info.MediaType == runtime.ContentTypeJSON {
			stream := *info.StreamSerializer
			stream.Serializer, stream.Framer = decoder{stream.Serializer}, lineFramer{stream.Framer}
			infos[i].Serializer, infos[i].StreamSerializer = decoder{info.Serializer}, &stream
		}
	}
	return infos
}

// lineFramer finds events without parsing them: an API server writes one a line.
type lineFramer struct{ runtime.Framer }

func (lineFramer) NewFrameReader(body io.ReadCloser) io.ReadCloser {
	return &lineReader{Closer: body, lines: bufio.NewReaderSize(body, 64<<10)}
}

type lineReader struct {
	io.Closer
	lines *bufio.Reader
	rest  []byte // of what was read last; it lies in the buffer of lines
	more  bool   // the line goes on after rest
}

// Read returns io.ErrShortBuffer while a frame has more to come, as framers do.
// It fills p first, since the caller doubles its buffer each time.
func (r *lineReader) Read(p []byte) (n int, err error) {
	for {
		if len(r.rest) == 0 {
			r.rest, err = r.lines.ReadSlice('\n')
			r.more = errors.Is(err, bufio.ErrBufferFull)
			if err != nil && !r.more {
				return 0, err
			}
		}
		copied := copy(p[n:], r.rest)
		n, r.rest = n+copied, r.rest[copied:]
		switch {
		case len(r.rest) == 0 && !r.more:
			return n, nil
		case n == len(p):
			return n, io.ErrShortBuffer
		}
	}
}

// decoder takes the common cases, and leaves the rest, errors included, to the stock one.
type decoder struct{ runtime.Serializer }

func (d decoder) Decode(data []byte, defaults *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	switch into := into.(type) {
	case *metav1.WatchEvent:
		// The object is checked when it is parsed, in the next call.
		if event, object, ok := splitEvent(data); ok {
			into.Type, into.Object.Raw = event, object
			return into, new(metav1.Unversioned.WithKind(metav1.WatchEventKind)), nil
		}
	case *unstructured.UnstructuredList:
		if content, ok := parse(data); ok && fillList(into, content) {
			return into, new(into.GroupVersionKind()), nil
		}
	case nil:
		if content, ok := parse(data); ok {
			u := cow.Object(content)
			return u, new(u.GroupVersionKind()), nil
		}
	}
	return d.Serializer.Decode(data, defaults, into)
}

// splitEvent takes an event as the API server writes it. object is part of data, and
// client-go decodes it before it reads the next event.
func splitEvent(data []byte) (event string, object []byte, ok bool) {
	data, starts := bytes.CutPrefix(data, []byte(`{"type":"`))
	data, ends := bytes.CutSuffix(data, []byte("}\n"))
	name, data, _ := bytes.Cut(data, []byte(`"`))
	object, ok = bytes.CutPrefix(data, []byte(`,"object":`))
	return string(name), object, starts && ends && ok
}

func parse(data []byte) (map[string]any, bool) {
	content, err := canon.Unmarshal(data)
	kind := cow.String(content, "kind")
	return content, err == nil && kind != "" && kind != "Status"
}

func fillList(list *unstructured.UnstructuredList, content map[string]any) bool {
	items := cow.List(content, "items")
	delete(content, "items")
	list.Object, list.Items = content, make([]unstructured.Unstructured, len(items))
	for i, item := range items {
		object, ok := item.(map[string]any)
		if !ok {
			return false
		}
		// The items of built-in lists carry no kind.
		if object["kind"] == nil && object["apiVersion"] == nil {
			object["kind"], object["apiVersion"] = strings.TrimSuffix(list.GetKind(), "List"), list.GetAPIVersion()
		}
		list.Items[i].Object = object
	}
	return true
}
