package canon

import (
	"hash/maphash"
	"strconv"
	"sync"
	"unicode/utf8"

	kjson "k8s.io/apimachinery/pkg/util/json"
)

// Unmarshal decodes an object, keeping integers exact. The result shares no memory with data.
//
// It gives what apimachinery's decoder gives, and leaves errors and rare values
// to that one. BenchmarkUnmarshal compares the two.
func Unmarshal(data []byte) (map[string]any, error) {
	d := decoders.Get().(*decoder)
	defer decoders.Put(d)
	if object, ok := d.decode(data); ok {
		return object, nil
	}
	var object map[string]any
	if err := kjson.Unmarshal(data, &object); err != nil {
		return nil, err
	}
	return object, nil
}

const (
	maxDepth = 100
	// maxShared is the length up to which equal strings share their memory.
	maxShared = 40
)

var decoders = sync.Pool{New: func() any { return &decoder{seed: maphash.MakeSeed()} }}

// member is one entry of an object.
type member struct {
	key   string
	value any
}

// decoder's methods return false for what they cannot decode.
type decoder struct {
	data []byte
	pos  int
	// members is a stack of the contents of the open objects and arrays, so that each is allocated once.
	members   []member
	unescaped []byte
	// shared has recent strings by their hash. Most keys and many values repeat.
	shared [1024]any
	seed   maphash.Seed
}

func (d *decoder) decode(data []byte) (map[string]any, bool) {
	d.data, d.pos = data, 0
	value, ok := d.value(0)
	d.peek()
	object, isObject := value.(map[string]any)
	d.data = nil
	d.pop(0)
	return object, ok && isObject && d.pos == len(data)
}

// peek skips white space and returns the next byte, or 0 at the end.
func (d *decoder) peek() byte {
	for ; d.pos < len(d.data); d.pos++ {
		if c := d.data[d.pos]; c > ' ' || c != ' ' && c != '\n' && c != '\t' && c != '\r' {
			return c
		}
	}
	return 0
}

// take passes c if it comes next.
func (d *decoder) take(c byte) bool {
	if d.peek() != c {
		return false
	}
	d.pos++
	return true
}

func (d *decoder) pop(length int) {
	clear(d.members[length:])
	d.members = d.members[:length]
}

func (d *decoder) value(depth int) (any, bool) {
	if depth > maxDepth {
		return nil, false
	}
	switch d.peek() {
	case '"':
		return d.string()
	case '{':
		return d.object(depth)
	case '[':
		return d.array(depth)
	case 't':
		return true, d.literal("true")
	case 'f':
		return false, d.literal("false")
	case 'n':
		return nil, d.literal("null")
	default:
		return d.number()
	}
}

func (d *decoder) literal(text string) bool {
	start := d.pos
	d.pos = min(start+len(text), len(d.data))
	return string(d.data[start:d.pos]) == text
}

func (d *decoder) object(depth int) (any, bool) {
	d.pos++
	start := len(d.members)
	for !d.take('}') {
		if len(d.members) > start && !d.take(',') || d.peek() != '"' {
			return nil, false
		}
		key, ok := d.string()
		if !ok || !d.take(':') {
			return nil, false
		}
		value, ok := d.value(depth + 1)
		if !ok {
			return nil, false
		}
		d.members = append(d.members, member{key.(string), value})
	}
	object := make(map[string]any, len(d.members)-start)
	for _, m := range d.members[start:] {
		object[m.key] = m.value
	}
	d.pop(start)
	return object, true
}

func (d *decoder) array(depth int) (any, bool) {
	d.pos++
	start := len(d.members)
	for !d.take(']') {
		if len(d.members) > start && !d.take(',') {
			return nil, false
		}
		value, ok := d.value(depth + 1)
		if !ok {
			return nil, false
		}
		d.members = append(d.members, member{value: value})
	}
	array := make([]any, len(d.members)-start)
	for i, m := range d.members[start:] {
		array[i] = m.value
	}
	d.pop(start)
	return array, true
}

func (d *decoder) number() (any, bool) {
	start := d.pos
	for d.pos < len(d.data) && isNumeric(d.data[d.pos]) {
		d.pos++
	}
	text := d.data[start:d.pos]
	// ParseInt would also take a plus sign and leading zeros.
	if len(text) == 1 || len(text) > 1 && text[0] >= '1' {
		if n, err := strconv.ParseInt(string(text), 10, 64); err == nil {
			return n, true
		}
	}
	return rare(text)
}

func isNumeric(c byte) bool {
	return '0' <= c && c <= '9' || c == '-' || c == '+' || c == '.' || c == 'e' || c == 'E'
}

// string returns a string, already in an interface so that this allocation is shared too.
func (d *decoder) string() (any, bool) {
	data, start := d.data, d.pos+1
	end := start + plainPrefix(data[start:])
	if end < len(data) && data[end] == '"' {
		d.pos = end + 1
		return d.share(data[start:end]), true
	}

	d.unescaped = append(d.unescaped[:0], data[start:end]...)
	simple := true
	for ; end < len(data) && data[end] != '"'; end++ {
		c := data[end]
		simple = simple && c >= ' '
		if c == '\\' && end+1 < len(data) {
			end++
			switch c = data[end]; c {
			case '"', '\\':
			case 'n':
				c = '\n'
			default:
				simple = false
			}
		}
		d.unescaped = append(d.unescaped, c)
	}
	if end == len(data) {
		return nil, false
	}
	d.pos = end + 1
	if simple && utf8.Valid(d.unescaped) {
		return d.share(d.unescaped), true
	}
	return rare(data[start-1 : d.pos])
}

func (d *decoder) share(text []byte) any {
	if len(text) > maxShared {
		return string(text)
	}
	slot := &d.shared[maphash.Bytes(d.seed, text)%uint64(len(d.shared))]
	if known, ok := (*slot).(string); !ok || known != string(text) {
		*slot = string(text)
	}
	return *slot
}

// rare decodes one string or number.
func rare(text []byte) (any, bool) {
	var value any
	err := kjson.Unmarshal(text, &value)
	return value, err == nil
}

// plainPrefix counts the leading bytes that are ASCII and stand for themselves in a JSON string.
func plainPrefix[T string | []byte](text T) int {
	for i := range len(text) {
		if c := text[i]; c-' ' >= utf8.RuneSelf-' ' || c == '"' || c == '\\' {
			return i
		}
	}
	return len(text)
}
