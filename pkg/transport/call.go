package transport

import (
	"bytes"
	"maps"
	"net/http"
	"slices"

	"edgeproxy.io/edgeproxy/internal/wire/delta"
)

// Request is an HTTP request for the API server.
type Request struct {
	Method string
	// URI is the path and query.
	URI string
	// Token is the caller's bearer token. Without one the caller is the node.
	Token  string
	Header http.Header
	Body   []byte
}

// Response answers a Request.
type Response struct {
	Code   int
	Header http.Header
	Body   []byte
}

func (r Request) encode() []byte {
	return appendHeader(fields{}.string(r.Method).string(r.URI).string(r.Token), r.Header).bytes(r.Body)
}

func decodeRequest(data []byte) (Request, error) {
	s := &scanner{rest: data}
	r := Request{Method: s.string(), URI: s.string(), Token: s.string(), Header: scanHeader(s), Body: s.bytes()}
	return r, s.err("request")
}

func (r Response) encode() []byte { return appendHeader(fields{}.int(r.Code), r.Header).bytes(r.Body) }

func decodeResponse(data []byte) (Response, error) {
	s := &scanner{rest: data}
	r := Response{Code: s.int(999), Header: scanHeader(s), Body: s.bytes()}
	if r.Code < 100 {
		s.fail()
	}
	return r, s.err("response")
}

const maxHeaders = 256

func appendHeader(f fields, h http.Header) fields {
	var pairs fields
	n := 0
	for _, name := range slices.Sorted(maps.Keys(h)) {
		for _, value := range h[name] {
			if n < maxHeaders {
				pairs, n = pairs.string(name).string(value), n+1
			}
		}
	}
	return append(f.int(n), pairs...)
}

func scanHeader(s *scanner) http.Header {
	h := http.Header{}
	for range s.int(maxHeaders) {
		h.Add(s.string(), s.string())
	}
	return h
}

// An idle node does little but renew its lease, with nearly the same request
// and response each time. Both ends therefore remember the last exchange in a
// few slots, and send the next as a delta. The agent picks the slot, and does
// not use it again before the response has come.
const (
	slotCount = 4
	slotSize  = 2 << 10
)

// slot holds the last request and response. Slot 0 stands for none, and stays empty.
type slot struct{ request, response []byte }

type slots [1 + slotCount]slot

// squeeze returns the delta from what memory holds to payload, and remembers
// payload. Without a slot, or with nothing remembered, that is payload itself.
func squeeze(memory *[]byte, slotted bool, payload []byte) []byte {
	base := *memory
	remember(memory, slotted, payload)
	if base == nil {
		return payload
	}
	return delta.Append(nil, base, payload)
}

// expand undoes squeeze. The result does not share memory with squeezed.
func expand(memory *[]byte, slotted bool, squeezed []byte, limit int) (payload []byte, err error) {
	if *memory == nil {
		payload = bytes.Clone(squeezed)
	} else if payload, err = delta.Apply(*memory, squeezed, limit); err != nil {
		return nil, malformed("%v", err)
	}
	remember(memory, slotted, payload)
	return payload, nil
}

func remember(memory *[]byte, slotted bool, payload []byte) {
	if *memory = nil; slotted && len(payload) > 0 && len(payload) <= slotSize {
		*memory = bytes.Clone(payload)
	}
}
