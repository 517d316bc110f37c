// Package boltfile reads a bbolt file without trusting it. The library maps the file
// and follows whatever a page says, so damage makes it panic, fault or loop.
package boltfile

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"io"
)

// The sizes and flags of bbolt's file format, version 2.
const (
	Magic   = 0xED0CDAED
	Version = 2

	MinPageSize      = 512
	maxPageSize      = 16 << 20
	PageHeaderSize   = 16
	ElementSize      = 16
	metaSize         = 64
	bucketHeaderSize = 16

	BranchPage    = 0x01
	LeafPage      = 0x02
	BucketElement = 0x01

	// maxDepth is far beyond any real tree, whose branches have at least two
	// children.
	maxDepth = 64
)

// bbolt writes its structures as they lie in memory.
var native = binary.NativeEndian

// File is a database as its last transaction left it.
type File struct {
	r        io.ReaderAt
	pageSize int64
	// pages is the number of pages that the database uses.
	pages   uint64
	root    uint64
	damaged error
}

// Open picks the newer of the two meta pages that are intact. Each error that reports
// damage, here or in a [Walk], wraps damaged.
func Open(r io.ReaderAt, size int64, damaged error) (*File, error) {
	f, txid := readMeta(r, 0)
	for offset := int64(MinPageSize); offset <= maxPageSize; offset *= 2 {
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
		return nil, fmt.Errorf("%w: it is not a bbolt database", damaged)
	case f.pages > uint64(size/f.pageSize):
		return nil, fmt.Errorf("%w: it is cut short: it has %d of its %d pages", damaged, size/f.pageSize, f.pages)
	}
	f.damaged = damaged
	return f, nil
}

func readMeta(r io.ReaderAt, offset int64) (f *File, txid uint64) {
	meta := make([]byte, metaSize)
	if n, _ := r.ReadAt(meta, offset+PageHeaderSize); n < metaSize {
		return nil, 0
	}
	sum := fnv.New64a()
	_, _ = sum.Write(meta[:56])
	f = &File{r: r, pageSize: int64(native.Uint32(meta[8:])), root: native.Uint64(meta[16:]), pages: native.Uint64(meta[40:])}
	if native.Uint32(meta) != Magic || native.Uint32(meta[4:]) != Version || native.Uint64(meta[56:]) != sum.Sum64() ||
		f.pageSize < MinPageSize || f.pageSize > maxPageSize {
		return nil, 0
	}
	return f, native.Uint64(meta[48:])
}

// Size returns the bytes that the database uses. The file may be longer.
func (f *File) Size() int64 { return int64(f.pages) * f.pageSize }

func (f *File) damagedf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", f.damaged, fmt.Sprintf(format, args...))
}

// Walk is one pass over a file. It enters no page twice, so it ends.
type Walk struct {
	*File
	seen []uint64
	read int64
}

// Walk begins a pass.
func (f *File) Walk() *Walk { return &Walk{File: f, seen: make([]uint64, f.pages/64+1)} }

// Entered returns the bytes of the pages that the pass has read.
func (w *Walk) Entered() int64 { return w.read }

// Bucket is a table of rows: a tree of pages, or one page stored inline.
type Bucket struct {
	root   uint64
	inline []byte
}

// Buckets returns the top-level buckets by name.
func (w *Walk) Buckets() (map[string]Bucket, error) {
	buckets := map[string]Bucket{}
	return buckets, w.tree(Bucket{root: w.root}, func(name, value []byte, nested bool) error {
		if !nested || len(value) < bucketHeaderSize {
			return w.damagedf("%q is not a bucket", name)
		}
		buckets[string(name)] = Bucket{root: native.Uint64(value), inline: value[bucketHeaderSize:]}
		return nil
	})
}

// Rows visits a bucket's rows in order of key. A nested bucket has no value.
func (w *Walk) Rows(b Bucket, visit func(key, value []byte) error) error {
	return w.tree(b, func(key, value []byte, nested bool) error {
		if nested {
			value = nil
		}
		return visit(key, value)
	})
}

type elementVisitor func(key, value []byte, nested bool) error

func (w *Walk) tree(b Bucket, visit elementVisitor) error {
	var previous []byte
	ordered := func(key, value []byte, nested bool) error {
		if bytes.Compare(previous, key) >= 0 {
			return w.damagedf("key %x is out of order", key)
		}
		previous = key
		return visit(key, value, nested)
	}
	if b.root == 0 {
		return w.node(b.inline, 0, ordered)
	}
	return w.descend(b.root, 0, ordered)
}

func (w *Walk) descend(id uint64, depth int, visit elementVisitor) error {
	if depth > maxDepth {
		return w.damagedf("a tree is too deep")
	}
	page, err := w.page(id)
	if err != nil {
		return err
	}
	return w.node(page, depth, visit)
}

func (w *Walk) node(page []byte, depth int, visit elementVisitor) error {
	if len(page) < PageHeaderSize {
		return w.damagedf("a page has no header")
	}
	kind, count := native.Uint16(page[8:]), int(native.Uint16(page[10:]))
	if kind != BranchPage && kind != LeafPage || kind == BranchPage && count == 0 || len(page) < PageHeaderSize+count*ElementSize {
		return w.damagedf("page %d is neither a branch nor a leaf", native.Uint64(page))
	}
	for i := range count {
		// An element locates its key and value relative to itself.
		element := page[PageHeaderSize+i*ElementSize:]
		if kind == BranchPage {
			if err := w.descend(native.Uint64(element[8:]), depth+1, visit); err != nil {
				return err
			}
			continue
		}
		key := uint64(native.Uint32(element[4:]))
		value := key + uint64(native.Uint32(element[8:]))
		end := value + uint64(native.Uint32(element[12:]))
		if end > uint64(len(element)) {
			return w.damagedf("a row runs past the end of page %d", native.Uint64(page))
		}
		if err := visit(element[key:value], element[value:end], native.Uint32(element)&BucketElement != 0); err != nil {
			return err
		}
	}
	return nil
}

// page reads a page and its overflow into memory of their own.
func (w *Walk) page(id uint64) ([]byte, error) {
	if id < 2 || id >= w.pages {
		return nil, w.damagedf("page %d is outside the file", id)
	}
	page := make([]byte, w.pageSize)
	if _, err := w.r.ReadAt(page, int64(id)*w.pageSize); err != nil {
		return nil, err
	}
	overflow := uint64(native.Uint32(page[12:]))
	if native.Uint64(page) != id || overflow >= w.pages-id {
		return nil, w.damagedf("page %d has a wrong header", id)
	}
	for p := id; p <= id+overflow; p++ {
		if w.seen[p/64]&(1<<(p%64)) != 0 {
			return nil, w.damagedf("page %d is used twice", p)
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
