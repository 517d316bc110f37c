package backup

import (
	"bytes"
	"encoding/binary"
	"hash/fnv"
	"io"
)

// The sizes and flags of bbolt's file format, version 2.
const (
	boltMagic   = 0xED0CDAED
	boltVersion = 2

	minPageSize      = 512
	maxPageSize      = 16 << 20
	pageHeaderSize   = 16
	elementSize      = 16
	metaSize         = 64
	bucketHeaderSize = 16

	branchPage    = 0x01
	leafPage      = 0x02
	bucketElement = 0x01

	// maxDepth is far beyond any real tree, whose branches have at least two
	// children.
	maxDepth = 64
)

// bbolt writes its structures as they lie in memory.
var native = binary.NativeEndian

// boltFile reads a bbolt file without trusting it. The library maps the file
// and follows whatever a page says, so damage makes it panic, fault or loop.
type boltFile struct {
	r        io.ReaderAt
	pageSize int64
	// pages is the number of pages that the database uses.
	pages uint64
	root  uint64
}

// openBolt picks the newer of the two meta pages that are intact.
func openBolt(r io.ReaderAt, size int64) (*boltFile, error) {
	f, txid := readMeta(r, 0)
	for offset := int64(minPageSize); offset <= maxPageSize; offset *= 2 {
		second, secondTxid := readMeta(r, offset)
		if second == nil || second.pageSize != offset {
			continue
		}
		if f == nil || f.pageSize == offset && secondTxid > txid {
			f = second
		}
		break
	}
	switch {
	case f == nil:
		return nil, damagedf("it is not a bbolt database")
	case f.pages > uint64(size/f.pageSize):
		return nil, damagedf("it is cut short: it has %d of its %d pages", size/f.pageSize, f.pages)
	}
	return f, nil
}

func readMeta(r io.ReaderAt, offset int64) (f *boltFile, txid uint64) {
	meta := make([]byte, metaSize)
	if n, _ := r.ReadAt(meta, offset+pageHeaderSize); n < metaSize {
		return nil, 0
	}
	sum := fnv.New64a()
	_, _ = sum.Write(meta[:56])
	f = &boltFile{r: r, pageSize: int64(native.Uint32(meta[8:])), root: native.Uint64(meta[16:]), pages: native.Uint64(meta[40:])}
	if native.Uint32(meta) != boltMagic || native.Uint32(meta[4:]) != boltVersion || native.Uint64(meta[56:]) != sum.Sum64() ||
		f.pageSize < minPageSize || f.pageSize > maxPageSize {
		return nil, 0
	}
	return f, native.Uint64(meta[48:])
}

func (f *boltFile) size() int64 { return int64(f.pages) * f.pageSize }

// walk is one pass over a file. It enters no page twice, so it ends.
type walk struct {
	*boltFile
	seen []uint64
	// read counts the bytes of the pages entered.
	read int64
}

func (f *boltFile) walk() *walk { return &walk{boltFile: f, seen: make([]uint64, f.pages/64+1)} }

// bucket is a table of rows: a tree of pages, or one page stored inline.
type bucket struct {
	root   uint64
	inline []byte
}

// buckets visits the top-level buckets in order of name.
func (w *walk) buckets(visit func(name string, b bucket) error) error {
	return w.tree(bucket{root: w.root}, func(name, value []byte, nested bool) error {
		if !nested || len(value) < bucketHeaderSize {
			return damagedf("%q is not a bucket", name)
		}
		return visit(string(name), bucket{root: native.Uint64(value), inline: value[bucketHeaderSize:]})
	})
}

// rows visits a bucket's rows in order of key. A nested bucket has no value.
func (w *walk) rows(b bucket, visit func(key, value []byte) error) error {
	return w.tree(b, func(key, value []byte, nested bool) error {
		if nested {
			value = nil
		}
		return visit(key, value)
	})
}

type elementVisitor func(key, value []byte, nested bool) error

func (w *walk) tree(b bucket, visit elementVisitor) error {
	var previous []byte
	ordered := func(key, value []byte, nested bool) error {
		if bytes.Compare(previous, key) >= 0 {
			return damagedf("key %x is out of order", key)
		}
		previous = key
		return visit(key, value, nested)
	}
	if b.root == 0 {
		return w.node(b.inline, 0, ordered)
	}
	return w.descend(b.root, 0, ordered)
}

func (w *walk) descend(id uint64, depth int, visit elementVisitor) error {
	if depth > maxDepth {
		return damagedf("a tree is too deep")
	}
	page, err := w.page(id)
	if err != nil {
		return err
	}
	return w.node(page, depth, visit)
}

func (w *walk) node(page []byte, depth int, visit elementVisitor) error {
	if len(page) < pageHeaderSize {
		return damagedf("a page has no header")
	}
	kind, count := native.Uint16(page[8:]), int(native.Uint16(page[10:]))
	if kind != branchPage && kind != leafPage || kind == branchPage && count == 0 || len(page) < pageHeaderSize+count*elementSize {
		return damagedf("page %d is neither a branch nor a leaf", native.Uint64(page))
	}
	for i := range count {
		// An element locates its key and value relative to itself.
		element := page[pageHeaderSize+i*elementSize:]
		if kind == branchPage {
			if err := w.descend(native.Uint64(element[8:]), depth+1, visit); err != nil {
				return err
			}
			continue
		}
		key := uint64(native.Uint32(element[4:]))
		value := key + uint64(native.Uint32(element[8:]))
		end := value + uint64(native.Uint32(element[12:]))
		if end > uint64(len(element)) {
			return damagedf("a row runs past the end of page %d", native.Uint64(page))
		}
		if err := visit(element[key:value], element[value:end], native.Uint32(element)&bucketElement != 0); err != nil {
			return err
		}
	}
	return nil
}

// page reads a page and its overflow into memory of their own.
func (w *walk) page(id uint64) ([]byte, error) {
	if id < 2 || id >= w.pages {
		return nil, damagedf("page %d is outside the file", id)
	}
	page := make([]byte, w.pageSize)
	if _, err := w.r.ReadAt(page, int64(id)*w.pageSize); err != nil {
		return nil, err
	}
	overflow := uint64(native.Uint32(page[12:]))
	if native.Uint64(page) != id || overflow >= w.pages-id {
		return nil, damagedf("page %d has a wrong header", id)
	}
	for p := id; p <= id+overflow; p++ {
		if w.seen[p/64]&(1<<(p%64)) != 0 {
			return nil, damagedf("page %d is used twice", p)
		}
		w.seen[p/64] |= 1 << (p % 64)
	}
	if overflow > 0 {
		page = append(page, make([]byte, int64(overflow)*w.pageSize)...)
		if _, err := w.r.ReadAt(page[w.pageSize:], int64(id+1)*w.pageSize); err != nil {
			return nil, err
		}
	}
	w.read += int64(len(page))
	return page, nil
}
