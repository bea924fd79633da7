package disk

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"iter"
	"os"
)

const (
	journalSuffix = ".journal"
	// maxJournal matters only while commits fail or hang.
	maxJournal = 64 << 20
	// journalBuffer is how much of the journal is read or written at a time.
	journalBuffer = 64 << 10
	bootIDFile    = "/proc/sys/kernel/random/boot_id"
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

// writeEntry writes an entry piece by piece, and returns its length.
func writeEntry(w io.Writer, ops iter.Seq[Op]) (int, error) {
	size := 0
	for op := range ops {
		size += 1 + chunkSize(op.record().size())
	}
	buffer := binary.AppendUvarint(make([]byte, 0, min(chunkSize(size), 2*journalBuffer)), uint64(size))
	for op := range ops {
		if len(buffer) >= journalBuffer {
			if _, err := w.Write(buffer); err != nil {
				return 0, err
			}
			buffer = buffer[:0]
		}
		r := op.record()
		buffer = binary.AppendUvarint(append(buffer, byte(op.kind)), uint64(r.size()))
		buffer = r.appendTo(buffer)
	}
	_, err := w.Write(buffer)
	return chunkSize(size), err
}

// readEntries returns the ops of the entries that are whole, up to the first that is not.
func readEntries(r *bufio.Reader, values copies) (ops []Op) {
	var encoded bytes.Buffer
	for {
		left, err := binary.ReadUvarint(r)
		if err != nil {
			return ops
		}
		whole := len(ops)
		for left > 0 {
			op, size, err := readOp(r, &encoded)
			if err != nil || size > left {
				return ops[:whole]
			}
			op.value = values.of(op.value)
			ops, left = append(ops, op), left-size
		}
	}
}

// readOp returns an op whose value is in encoded, and what it takes in the journal.
func readOp(r *bufio.Reader, encoded *bytes.Buffer) (op Op, size uint64, err error) {
	kind, err := r.ReadByte()
	if err != nil {
		return Op{}, 0, err
	}
	length, err := binary.ReadUvarint(r)
	if err != nil {
		return Op{}, 0, err
	}
	// The buffer grows with what is there, and not to a length that may be damaged.
	encoded.Reset()
	if _, err := io.CopyN(encoded, r, int64(length)); err != nil {
		return Op{}, 0, err
	}
	parsed, err := parseRecord(encoded.Bytes())
	op = Op{kind: opKind(kind), bucket: parsed.bucket, key: parsed.key, value: parsed.value}
	return op, uint64(1 + chunkSize(encoded.Len())), err
}

// read returns what an agent that was killed since the machine started had not committed.
// Without that the store is a little older, and still whole.
func (j *journal) read(values copies) []Op {
	file, err := os.Open(j.path)
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	r, bootID := bufio.NewReaderSize(file, journalBuffer), make([]byte, len(j.bootID))
	if _, err := io.ReadFull(r, bootID); err != nil || len(bootID) == 0 || !bytes.Equal(bootID, j.bootID) {
		return nil
	}
	return readEntries(r, values)
}

// add appends an entry, and reports whether that made the journal too large to keep.
func (j *journal) add(ops iter.Seq[Op]) (overflowed bool) {
	if j.gap || len(j.bootID) == 0 {
		return false
	}
	if j.file == nil {
		j.create(ops)
		return false
	}
	n, err := writeEntry(j.file, ops)
	if j.size += n; err != nil || j.size > maxJournal {
		j.remove()
		j.gap = true
	}
	return j.size > maxJournal
}

// restart makes the journal hold just a batch, in one step.
func (j *journal) restart(b *batch) {
	if b.empty() || len(j.bootID) == 0 {
		j.remove()
		j.gap = false
		return
	}
	j.create(b.all())
}

func (j *journal) create(ops iter.Seq[Op]) {
	// Renaming over a file makes some file systems write it out, so that is
	// only done when there is one.
	path := j.path
	if j.file != nil || j.gap {
		path += ".new"
	}
	j.close()
	var err error
	if j.file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600); err == nil {
		_, err = j.file.Write(j.bootID)
	}
	if err == nil {
		j.size, err = writeEntry(j.file, ops)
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
