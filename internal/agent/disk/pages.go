package disk

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"

	bolt "go.etcd.io/bbolt"
)

// The layout of a bbolt file, in the machine's byte order.
const (
	headerSize       = 16 // id (8), kind (2), count (2), overflow pages (4)
	elementSize      = 16 // branch: offset, key size (4 each), child (8); leaf: flags, offset, key size, value size (4 each)
	bucketHeaderSize = 16 // root page (8), sequence (8); with root 0 the only page follows inline
	freelistOffset   = 48 // of the freelist's id, in a meta page
	metaPages        = 2

	kindBranch   = 0x01
	kindLeaf     = 0x02
	kindFreelist = 0x10
	flagBucket   = 0x01
	longFreelist = 0xffff // as a count: the true count comes first

	maxDepth = 64
)

type pageUse uint8

const (
	pageUnseen pageUse = iota
	pageLive
	pageFree
)

// pageMap checks the file's structure before bbolt follows it. The package comment says why.
type pageMap struct {
	raw      *os.File
	pageSize int64
	root     uint64
	meta     int64
	use      []pageUse
	// buffers has one for each depth of the tree.
	buffers [maxDepth + 1][]byte
	visit   func(entry)
}

// entry is a key in a leaf page. Its bytes are valid only during the visit.
type entry struct {
	// bucket is the outermost one around the key, or nil at the root.
	bucket, key, value []byte
	isBucket           bool
}

func newPageMap(tx *bolt.Tx, raw *os.File) (*pageMap, error) {
	info, err := raw.Stat()
	if err != nil {
		return nil, err
	}
	size := int64(tx.DB().Info().PageSize)
	if tx.Size() > info.Size() || tx.Size() < metaPages*size {
		return nil, fmt.Errorf("it is cut short: %d of %d bytes", info.Size(), tx.Size())
	}
	m := &pageMap{
		raw:      raw,
		pageSize: size,
		root:     uint64(tx.Cursor().Bucket().Root()),
		meta:     int64(tx.ID() & 1),
		use:      make([]pageUse, tx.Size()/size),
	}
	m.use[0], m.use[1] = pageLive, pageLive
	return m, nil
}

func (m *pageMap) claim(id uint64, use pageUse) error {
	if id >= uint64(len(m.use)) || m.use[id] != pageUnseen {
		return fmt.Errorf("page %d is out of range or used twice", id)
	}
	m.use[id] = use
	return nil
}

// read claims and returns a page together with its overflow pages. It is valid until the
// next read at the same depth.
func (m *pageMap) read(id uint64, depth int) ([]byte, error) {
	if depth > maxDepth {
		return nil, errors.New("the tree of pages is too deep")
	}
	if err := m.claim(id, pageLive); err != nil {
		return nil, err
	}
	header := make([]byte, headerSize)
	if _, err := m.raw.ReadAt(header, int64(id)*m.pageSize); err != nil {
		return nil, err
	}
	if u64(header) != id {
		return nil, fmt.Errorf("page %d has another page's number", id)
	}
	overflow := u32(header[12:])
	for i := range overflow {
		if err := m.claim(id+1+i, pageLive); err != nil {
			return nil, err
		}
	}
	size := int(int64(overflow+1) * m.pageSize)
	page := slices.Grow(m.buffers[depth][:0], size)[:size]
	m.buffers[depth] = page
	_, err := m.raw.ReadAt(page, int64(id)*m.pageSize)
	return page, err
}

// walkTree checks every bucket's pages, and visits their entries.
func (m *pageMap) walkTree(visit func(entry)) error {
	m.visit = visit
	return m.walkPage(m.root, nil, nil, 0)
}

// walkPage checks a subtree, which must start at the key first unless that is nil.
func (m *pageMap) walkPage(id uint64, bucket, first []byte, depth int) error {
	page, err := m.read(id, depth)
	if err != nil {
		return err
	}
	return m.walkElements(page, bucket, first, depth)
}

func (m *pageMap) walkElements(page, bucket, first []byte, depth int) error {
	kind, count := u16(page[8:]), u16(page[10:])
	knownKind := kind == kindBranch || kind == kindLeaf
	fits := headerSize+count*elementSize <= uint64(len(page))
	mayBeEmpty := kind == kindLeaf && first == nil // only as the root of a bucket
	if !knownKind || !fits || depth > maxDepth || (count == 0 && !mayBeEmpty) {
		return errors.New("a page has a bad header")
	}
	for i := range count {
		element := page[headerSize+i*elementSize:]
		offset, keySize, valueSize := u32(element), u32(element[4:]), uint64(0)
		if kind == kindLeaf {
			offset, keySize, valueSize = u32(element[4:]), u32(element[8:]), u32(element[12:])
		}
		if keySize == 0 || offset+keySize+valueSize > uint64(len(element)) {
			return errors.New("an entry runs past the end of its page")
		}
		key, value := element[offset:][:keySize], element[offset+keySize:][:valueSize]
		if i == 0 && first != nil && !bytes.Equal(key, first) {
			return errors.New("a page is not where its parent says")
		}
		var err error
		if kind == kindBranch {
			err = m.walkPage(u64(element[8:]), bucket, key, depth+1)
		} else {
			err = m.walkEntry(entry{bucket, key, value, u32(element)&flagBucket != 0}, depth)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (m *pageMap) walkEntry(e entry, depth int) error {
	m.visit(e)
	switch {
	case !e.isBucket:
		return nil
	case e.bucket == nil:
		return m.walkBucket(e.key, e.value, depth+1)
	default:
		return m.walkBucket(e.bucket, e.value, depth+1)
	}
}

func (m *pageMap) walkBucket(bucket, value []byte, depth int) error {
	if len(value) >= bucketHeaderSize && u64(value) != 0 {
		return m.walkPage(u64(value), bucket, nil, depth)
	}
	if len(value) < bucketHeaderSize+headerSize {
		return errors.New("a bucket is cut short")
	}
	inline := value[bucketHeaderSize:]
	if u64(inline) != 0 || u16(inline[8:]) != kindLeaf {
		return errors.New("a bucket has a bad header")
	}
	return m.walkElements(inline, bucket, nil, depth)
}

// walkFreelist marks the free pages. After walkTree, it also proves that none
// of them is in use: bbolt would overwrite such a page later.
func (m *pageMap) walkFreelist() error {
	id := make([]byte, 8)
	if _, err := m.raw.ReadAt(id, m.meta*m.pageSize+freelistOffset); err != nil {
		return err
	}
	page, err := m.read(u64(id), 0)
	if err != nil {
		return err
	}
	count, ids := u16(page[10:]), page[headerSize:]
	if count == longFreelist {
		count, ids = u64(ids), ids[8:]
	}
	if u16(page[8:]) != kindFreelist || count > uint64(len(ids)/8) {
		return errors.New("the list of free pages has a bad header")
	}
	for free := range slices.Chunk(ids[:count*8], 8) {
		if err := m.claim(u64(free), pageFree); err != nil {
			return err
		}
	}
	return nil
}

// Fields are widened as they are read, so that their sums cannot overflow.
func u16(b []byte) uint64 { return uint64(binary.NativeEndian.Uint16(b)) }
func u32(b []byte) uint64 { return uint64(binary.NativeEndian.Uint32(b)) }
func u64(b []byte) uint64 { return binary.NativeEndian.Uint64(b) }
