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
// and response each time. Both ends therefore keep the last exchange in a
// few slots, and send the next as a delta. The agent picks the slot, and does
// not use it again before the response has come.
const (
	slotCount = 4
	slotSize  = 2 << 10
)

// slot has the last request and response that used it, each the base of the next delta.
type slot struct{ request, response []byte }

// slots is indexed by the number on the wire. Slot 0 stands for none, and stays empty.
type slots [1 + slotCount]slot

// deltaEncode returns the delta from *base to payload, or payload itself if there
// is no base. If the call has a slot, payload becomes the next base.
func deltaEncode(base *[]byte, hasSlot bool, payload []byte) []byte {
	encoded := payload
	if *base != nil {
		encoded = delta.Append(nil, *base, payload)
	}
	*base = nextBase(hasSlot, payload)
	return encoded
}

// deltaDecode undoes deltaEncode. The result does not share memory with encoded.
func deltaDecode(base *[]byte, hasSlot bool, encoded []byte, limit int) (payload []byte, err error) {
	if *base == nil {
		payload = bytes.Clone(encoded)
	} else if payload, err = delta.Apply(*base, encoded, limit); err != nil {
		return nil, malformed("%v", err)
	}
	*base = nextBase(hasSlot, payload)
	return payload, nil
}

func nextBase(hasSlot bool, payload []byte) []byte {
	if !hasSlot || len(payload) == 0 || len(payload) > slotSize {
		return nil
	}
	return bytes.Clone(payload)
}
