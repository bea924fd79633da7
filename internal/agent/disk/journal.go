package disk

import (
	"bytes"
	"encoding/binary"
	"os"
)

const (
	journalSuffix = ".journal"
	// maxJournal matters only while commits fail or hang.
	maxJournal = 64 << 20
	bootIDFile = "/proc/sys/kernel/random/boot_id"
)

// journal holds the ops that are not committed yet, so that an agent that is
// killed does not come back with less than it had shown its clients.
//
// It is never synced, and is removed within a second, so it stays in the page
// cache and wears no flash. For the same reason it cannot be trusted after the
// machine has restarted, and need not be: the clients have restarted too. It
// therefore starts with the kernel's boot ID, and is off where there is none.
//
// Each entry is one or more whole calls of Write, as a chunk of ops. An op is its kind and a
// chunk with a record. A chunk is a length, as a uvarint, and that many bytes.
type journal struct {
	path   string
	bootID []byte
	file   *os.File
	size   int
	// gap says that ops are missing, so that later ones must not be added.
	gap bool
}

func newJournal(storePath string) journal {
	bootID, _ := os.ReadFile(bootIDFile) // without it there is no journal
	return journal{path: storePath + journalSuffix, bootID: bootID}
}

func appendChunk[T string | []byte](dst []byte, chunk T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(chunk))), chunk...)
}

func cutChunk(data []byte) (chunk, rest []byte, ok bool) {
	length, n := binary.Uvarint(data)
	if n <= 0 || length > uint64(len(data)-n) {
		return nil, nil, false
	}
	return data[n:][:length], data[n:][length:], true
}

func encodeEntry(ops []Op) []byte {
	var entry []byte
	for _, op := range ops {
		entry = appendChunk(append(entry, byte(op.kind)), record{op.bucket, op.key, op.value}.encode())
	}
	return appendChunk(nil, entry)
}

// parseEntries returns the ops of the entries that are whole, up to the first that is not.
func parseEntries(data []byte) (ops []Op) {
	for {
		entry, rest, ok := cutChunk(data)
		if !ok {
			return ops
		}
		whole := len(ops)
		for len(entry) > 0 {
			kind := opKind(entry[0])
			var encoded []byte
			encoded, entry, _ = cutChunk(entry[1:])
			r, err := parseRecord(encoded)
			if err != nil {
				return ops[:whole]
			}
			ops = append(ops, Op{kind, r.bucket, r.key, bytes.Clone(r.value)})
		}
		data = rest
	}
}

// read returns what an agent that was killed since the machine started had not committed.
func (j *journal) read() []Op {
	data, _ := os.ReadFile(j.path) // without it the store is a little older, and still whole
	if entries, ok := bytes.CutPrefix(data, j.bootID); ok && len(j.bootID) > 0 {
		return parseEntries(entries)
	}
	return nil
}

// add appends an entry, and reports whether that made the journal too large to keep.
func (j *journal) add(ops []Op) (overflowed bool) {
	if j.gap || len(j.bootID) == 0 {
		return false
	}
	if j.file == nil {
		j.create(ops)
		return false
	}
	n, err := j.file.Write(encodeEntry(ops))
	if j.size += n; err != nil || j.size > maxJournal {
		j.remove()
		j.gap = true
	}
	return j.size > maxJournal
}

// restart makes the journal hold just ops, in one step.
func (j *journal) restart(ops []Op) {
	if len(ops) == 0 || len(j.bootID) == 0 {
		j.remove()
		j.gap = false
		return
	}
	j.create(ops)
}

func (j *journal) create(ops []Op) {
	// Renaming over a file makes some file systems write it out, so that is
	// only done when there is one.
	path := j.path
	if j.file != nil || j.gap {
		path += ".new"
	}
	j.close()
	var err error
	if j.file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600); err == nil {
		j.size, err = j.file.Write(append(bytes.Clone(j.bootID), encodeEntry(ops)...))
	}
	if err == nil && path != j.path {
		err = os.Rename(path, j.path)
	}
	if j.gap = err != nil; j.gap {
		j.remove()
	}
}

func (j *journal) close() {
	if j.file != nil {
		_ = j.file.Close() // nothing depends on what it holds reaching the disk
		j.file = nil
	}
}

func (j *journal) remove() {
	j.close()
	_ = os.Remove(j.path + ".new")
	_ = os.Remove(j.path)
}
