// Package cluster makes a dynamic client that parses each response once.
//
// The stock client parses a watch event four times and a list three, to learn
// their kinds. In BenchmarkDecode this one takes about 40% of its CPU time for both.
package cluster

import (
	"bufio"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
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
	rest  []byte // of the line that is being read
}

// Read returns io.ErrShortBuffer while a frame has more to come, as framers do.
func (r *lineReader) Read(p []byte) (n int, err error) {
	if len(r.rest) == 0 {
		if r.rest, err = r.lines.ReadBytes('\n'); err != nil {
			return 0, err
		}
	}
	n = copy(p, r.rest)
	if r.rest = r.rest[n:]; len(r.rest) > 0 {
		return n, io.ErrShortBuffer
	}
	return n, nil
}

// decoder takes the common cases, and leaves the rest, errors included, to the stock one.
type decoder struct{ runtime.Serializer }

func (d decoder) Decode(data []byte, defaults *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	switch into := into.(type) {
	case *metav1.WatchEvent:
		// The object is checked when it is parsed, in the next call.
		if object := gjson.GetBytes(data, "object"); object.IsObject() {
			into.Type, into.Object.Raw = gjson.GetBytes(data, "type").String(), []byte(object.Raw)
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
