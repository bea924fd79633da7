// Package canon writes Kubernetes objects as canonical JSON: equal objects give
// equal bytes, so bytes can be hashed, compared and diffed.
//
// Keys are sorted, with two exceptions. metadata comes last, and inside it the
// bookkeeping comes last: the trigger-time annotation, generation,
// managedFields and resourceVersion. Everything that matters to a node is
// therefore a prefix of the encoding.
package canon

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	kjson "k8s.io/apimachinery/pkg/util/json"
)

const triggerTime = "endpoints.kubernetes.io/last-change-trigger-time"

// Encoding is an object as canonical JSON.
type Encoding struct {
	JSON []byte
	// Metadata is the offset of the value of metadata.
	Metadata int
	// Significant is the length of the prefix that holds no bookkeeping.
	Significant int
}

var encoders = sync.Pool{New: func() any { return new(encoder) }}

// Marshal encodes an object.
func Marshal(object map[string]any) (Encoding, error) {
	e := encoders.Get().(*encoder)
	defer encoders.Put(e)
	e.buf, e.err = append(e.buf[:0], '{'), nil

	var out Encoding
	e.members(object, "metadata")
	e.key("metadata")
	out.Metadata = len(e.buf)
	metadata, ok := e.plain(object["metadata"]).(map[string]any)
	if !ok && object["metadata"] != nil {
		return Encoding{}, fmt.Errorf("metadata is a %T, not an object", object["metadata"])
	}
	out.Significant = e.metadata(metadata)
	out.JSON = bytes.Clone(append(e.buf, '}'))
	return out, e.err
}

type encoder struct {
	buf    []byte
	sorted []member // a stack of the members of the objects being written
	err    error
}

// metadata writes an object's metadata and returns where its bookkeeping starts.
func (e *encoder) metadata(metadata map[string]any) (significant int) {
	e.buf = append(e.buf, '{')
	e.members(metadata, "annotations", "generation", "managedFields", "resourceVersion")
	significant = len(e.buf)

	if annotations, ok := e.plain(metadata["annotations"]).(map[string]any); ok && len(annotations) > 0 {
		e.key("annotations")
		e.buf = append(e.buf, '{')
		if e.members(annotations, triggerTime) > 0 {
			significant = len(e.buf)
		}
		e.member(annotations, triggerTime)
		e.buf = append(e.buf, '}')
	}
	e.member(metadata, "generation")
	e.member(metadata, "managedFields")
	e.member(metadata, "resourceVersion")
	e.buf = append(e.buf, '}')
	return significant
}

// members writes the members of m but those in skip, sorted, and counts them.
func (e *encoder) members(m map[string]any, skip ...string) int {
	if len(m) == 0 {
		return 0
	}
	start := len(e.sorted)
	for k, v := range m {
		if !slices.Contains(skip, k) {
			e.sorted = append(e.sorted, member{k, v})
		}
	}
	end := len(e.sorted)
	slices.SortFunc(e.sorted[start:], func(a, b member) int { return strings.Compare(a.key, b.key) })
	for i := start; i < end; i++ {
		e.key(e.sorted[i].key)
		e.value(e.sorted[i].value)
	}
	clear(e.sorted[start:])
	e.sorted = e.sorted[:start]
	return end - start
}

func (e *encoder) member(m map[string]any, key string) {
	if v, ok := m[key]; ok {
		e.key(key)
		e.value(v)
	}
}

func (e *encoder) key(k string) {
	if e.buf[len(e.buf)-1] != '{' {
		e.buf = append(e.buf, ',')
	}
	e.string(k)
	e.buf = append(e.buf, ':')
}

func (e *encoder) value(v any) {
	switch v := e.plain(v).(type) {
	case nil:
		e.buf = append(e.buf, "null"...)
	case string:
		e.string(v)
	case bool:
		e.buf = strconv.AppendBool(e.buf, v)
	case int64:
		e.buf = strconv.AppendInt(e.buf, v, 10)
	case map[string]any:
		e.buf = append(e.buf, '{')
		e.members(v)
		e.buf = append(e.buf, '}')
	case []any:
		e.buf = append(e.buf, '[')
		for i, item := range v {
			if i > 0 {
				e.buf = append(e.buf, ',')
			}
			e.value(item)
		}
		e.buf = append(e.buf, ']')
	default:
		e.buf = append(e.buf, e.marshal(v)...)
	}
}

// plain turns whatever a filter put into an object, such as a struct or a
// []string, into the types that decoding JSON yields.
func (e *encoder) plain(v any) any {
	switch v.(type) {
	case nil, string, bool, int64, float64, map[string]any, []any:
		return v
	}
	var decoded any
	if err := kjson.Unmarshal(e.marshal(v), &decoded); err != nil && e.err == nil {
		e.err = err
	}
	return decoded
}

func (e *encoder) marshal(v any) []byte {
	data, err := json.Marshal(v)
	if err != nil {
		e.err = err
		return []byte("null")
	}
	return data
}

// string writes a string that needs no escape as it is, and any other as encoding/json does.
func (e *encoder) string(s string) {
	start := len(e.buf)
	e.buf = append(e.buf, '"')
	if plainPrefix(s) == len(s) {
		e.buf = append(e.buf, s...)
		e.buf = append(e.buf, '"')
		return
	}
	// Many keys of managedFields have quotes.
	for i := range len(s) {
		switch c := s[i]; {
		case c == '"' || c == '\\':
			e.buf = append(e.buf, '\\', c)
		case c < ' ' || c >= utf8.RuneSelf || c == '<' || c == '>' || c == '&':
			e.buf = append(e.buf[:start], e.marshal(s)...)
			return
		default:
			e.buf = append(e.buf, c)
		}
	}
	e.buf = append(e.buf, '"')
}
