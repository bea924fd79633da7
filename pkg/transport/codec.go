package transport

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/gorilla/websocket"
	"github.com/klauspost/compress/zstd"
)

// protocolError is the peer's breach of the protocol. It closes the connection.
type protocolError struct {
	code   int
	reason string
}

func (v *protocolError) Error() string { return v.reason }

func malformed(format string, args ...any) error {
	return &protocolError{websocket.CloseProtocolError, "malformed frame: " + fmt.Sprintf(format, args...)}
}

func tooLarge(what string, limit int) error {
	return &protocolError{websocket.CloseMessageTooBig, fmt.Sprintf("%s is larger than the limit of %d bytes", what, limit)}
}

// fields builds the body of a record.
type fields []byte

func (f fields) uint(v uint64) fields   { return binary.AppendUvarint(f, v) }
func (f fields) int(v int) fields       { return f.uint(uint64(v)) }
func (f fields) hash(v uint64) fields   { return binary.LittleEndian.AppendUint64(f, v) }
func (f fields) string(s string) fields { return append(f.int(len(s)), s...) }
func (f fields) bytes(b []byte) fields  { return append(f.int(len(b)), b...) }

// appendRecord appends a record whose body is the given parts, joined.
func appendRecord(dst []byte, t recordType, parts ...[]byte) []byte {
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	dst = binary.AppendUvarint(append(dst, byte(t)), uint64(size))
	for _, part := range parts {
		dst = append(dst, part...)
	}
	return dst
}

func record(t recordType, body fields) []byte { return appendRecord(nil, t, body) }

// scanner reads fields. After a failure it yields zeros, so that a caller can
// read a whole record and then check once.
type scanner struct {
	rest   []byte
	failed bool
	// wireSize is what a record took on the link: its length, or its share of a Packed one's.
	wireSize int
}

func (s *scanner) fail() { s.rest, s.failed = nil, true }

func (s *scanner) uint() uint64 {
	v, width := binary.Uvarint(s.rest)
	if width <= 0 {
		s.fail()
		return 0
	}
	s.rest = s.rest[width:]
	return v
}

// optional reads a number that an earlier release does not send.
func (s *scanner) optional() (n uint64, present bool) {
	if len(s.rest) == 0 {
		return 0, false
	}
	return s.uint(), true
}

// int reads a number that may be at most limit.
func (s *scanner) int(limit int) int {
	if v := s.uint(); v <= uint64(limit) {
		return int(v)
	}
	s.fail()
	return 0
}

// count reads the length of a list whose items take at least size bytes each.
func (s *scanner) count(size int) int { return s.int(len(s.rest) / size) }

func (s *scanner) take(n int) []byte {
	if n > len(s.rest) {
		s.fail()
		return nil
	}
	taken := s.rest[:n:n]
	s.rest = s.rest[n:]
	return taken
}

func (s *scanner) hash() uint64 {
	if b := s.take(8); b != nil {
		return binary.LittleEndian.Uint64(b)
	}
	return 0
}

// bytes returns part of the input, not a copy.
func (s *scanner) bytes() []byte  { return s.take(s.count(1)) }
func (s *scanner) string() string { return string(s.bytes()) }

func (s *scanner) err(what string) error {
	if s.failed {
		return malformed("a %s record is cut short or out of range", what)
	}
	return nil
}

// compressor keeps no state between messages, so one serves all connections.
type compressor struct {
	encoder *zstd.Encoder
	decoder *zstd.Decoder
	limit   int // on an incoming message
}

func newCompressor(limit, concurrency int) (*compressor, error) {
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(concurrency), zstd.WithEncoderCRC(false),
		zstd.WithWindowSize(2*batchSize), zstd.WithLowerEncoderMem(true))
	if err != nil {
		return nil, err
	}
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(concurrency), zstd.WithDecoderMaxMemory(uint64(limit)))
	if err != nil {
		return nil, err
	}
	return &compressor{encoder, decoder, limit}, nil
}

// compress returns records as one Packed record, or as they are if that is shorter.
func (comp *compressor) compress(records []byte) []byte {
	if len(records) < minCompressSize {
		return records
	}
	if packed := record(recPacked, comp.encoder.EncodeAll(records, nil)); len(packed) < len(records) {
		return packed
	}
	return records
}

// readMessage calls handle for each record of a message, also inside Packed ones.
func (comp *compressor) readMessage(message []byte, handle func(recordType, *scanner) error) error {
	room := comp.limit
	return eachRecord(message, func(t recordType, body *scanner) error {
		if t != recPacked {
			return handle(t, body)
		}
		records, err := comp.decoder.DecodeAll(body.rest, nil)
		room -= len(records)
		if room < 0 || errors.Is(err, zstd.ErrDecoderSizeExceeded) || errors.Is(err, zstd.ErrWindowSizeExceeded) {
			return tooLarge("a decompressed message", comp.limit)
		}
		if err != nil {
			return malformed("cannot decompress: %v", err)
		}
		packedSize := int64(body.wireSize)
		return eachRecord(records, func(t recordType, body *scanner) error {
			if t == recPacked {
				return malformed("packed records are nested")
			}
			body.wireSize = int(packedSize * int64(body.wireSize) / int64(len(records)))
			return handle(t, body)
		})
	})
}

func eachRecord(records []byte, handle func(recordType, *scanner) error) error {
	for s := (scanner{rest: records}); len(s.rest) > 0; {
		t := recordType(s.take(1)[0])
		body := scanner{rest: s.bytes()}
		body.wireSize = len(body.rest)
		if s.failed {
			return malformed("a record of type %d is longer than its message", t)
		}
		if err := handle(t, &body); err != nil {
			return err
		}
	}
	return nil
}
