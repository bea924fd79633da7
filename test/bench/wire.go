package main

import (
	"bytes"
	"iter"

	"github.com/cespare/xxhash/v2"
	"google.golang.org/protobuf/encoding/protowire"
)

// Field numbers in Kubernetes' protobuf messages.
const (
	envelopeRaw     = 2 // runtime.Unknown
	eventType       = 1 // WatchEvent
	eventObject     = 2
	extensionRaw    = 1 // RawExtension
	anyMetadata     = 1 // objects and lists
	listItems       = 2
	listVersion     = 2 // ListMeta
	metaName        = 1 // ObjectMeta
	metaNamespace   = 3
	metaVersion     = 6
	podSpec         = 2
	podSpecNodeName = 10
)

// skimmed is an encoded object, of which only the name and version were read.
// Bytes that make no sense give empty fields, which then fail the checks.
type skimmed struct {
	key, version string
	hash         uint64
	data         []byte
}

func skim(data []byte) skimmed {
	meta := field(data, anyMetadata)
	key := string(field(meta, metaNamespace)) + "/" + string(field(meta, metaName))
	return skimmed{key, string(field(meta, metaVersion)), xxhash.Sum64(data), data}
}

func (s skimmed) name() string { return string(field(field(s.data, anyMetadata), metaName)) }

func (s skimmed) podNode() string { return string(field(field(s.data, podSpec), podSpecNodeName)) }

func skimList(data []byte) (version string, objects []skimmed) {
	list := unwrap(data)
	for item := range fields(list, listItems) {
		objects = append(objects, skim(item))
	}
	return string(field(field(list, anyMetadata), listVersion)), objects
}

func skimEvent(frame []byte) (kind string, object skimmed) {
	return string(field(frame, eventType)), skim(unwrap(field(field(frame, eventObject), extensionRaw)))
}

func unwrap(data []byte) []byte { return field(bytes.TrimPrefix(data, []byte("k8s\x00")), envelopeRaw) }

func field(message []byte, number protowire.Number) []byte {
	for value := range fields(message, number) {
		return value
	}
	return nil
}

// fields yields each value of a length-delimited field.
func fields(message []byte, number protowire.Number) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for len(message) > 0 {
			found, kind, size := protowire.ConsumeField(message)
			if size < 0 {
				return
			}
			if found == number && kind == protowire.BytesType {
				if value, _ := protowire.ConsumeBytes(message[protowire.SizeTag(found):size]); !yield(value) {
					return
				}
			}
			message = message[size:]
		}
	}
}
