package backup

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"io"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/server/internal/disk/boltfile"
)

const (
	writtenPageSize = 4096
	// leafSize is the size of a full leaf. A leaf spans several pages, so that a smaller
	// share is wasted at its end.
	leafSize = 4 * writtenPageSize

	metaPage     = 0x04
	freelistPage = 0x10
	freelistID   = 2
	// headPages are the two meta pages and the empty list of free pages.
	headPages = 3
)

// bbolt writes its structures as they lie in memory.
var native = binary.NativeEndian

// boltWriter writes a bbolt file from front to back, in memory that does not grow
// with it. The library cannot: it needs a file to go back into.
//
// Rows come in order, and each page is written as soon as it is full, before its
// parent. The meta pages come first and name the last page, so the same rows must
// first go through a writer that only measures.
type boltWriter struct {
	// out is nil in a writer that measures.
	out  io.Writer
	page []byte
	boltShape
}

// boltShape is what the meta pages say.
type boltShape struct{ pages, root uint64 }

func (s boltShape) size() int64 { return int64(s.pages) * writtenPageSize }

func newBoltWriter(out io.Writer) *boltWriter {
	return &boltWriter{out: out, boltShape: boltShape{pages: headPages}}
}

// head returns the first pages of a file.
func (s boltShape) head() []byte {
	var head []byte
	for id := range uint64(2) {
		page := appendPageHeader(nil, id, metaPage, 0, 0)
		for _, field := range []uint32{boltfile.Magic, boltfile.Version, writtenPageSize, 0} {
			page = native.AppendUint32(page, field)
		}
		for _, field := range []uint64{s.root, 0, freelistID, s.pages, id} { // the last is the transaction's ID
			page = native.AppendUint64(page, field)
		}
		sum := fnv.New64a()
		_, _ = sum.Write(page[boltfile.PageHeaderSize:]) // it cannot fail
		head = append(head, padded(native.AppendUint64(page, sum.Sum64()))...)
	}
	return append(head, padded(appendPageHeader(nil, freelistID, freelistPage, 0, 0))...)
}

func appendPageHeader(b []byte, id uint64, kind uint16, count int, overflow uint64) []byte {
	b = native.AppendUint16(native.AppendUint64(b, id), kind)
	return native.AppendUint32(native.AppendUint16(b, uint16(count)), uint32(overflow))
}

var zeroPage [writtenPageSize]byte

// padding returns the zeros that fill the last page of so many bytes.
func padding(size int) []byte { return zeroPage[:-size&(writtenPageSize-1)] }

func padded(page []byte) []byte { return append(page, padding(len(page))...) }

// element is a row of a leaf, or a child of a branch.
type element struct {
	keySize, valueSize int
	child              uint64
}

// node is a page that is being filled.
type node struct {
	elements []element
	// data holds the keys and values in turn. A writer that measures leaves out the values.
	data []byte
	size int
}

func (n *node) add(key []byte, e element) {
	e.keySize = len(key)
	n.elements, n.data = append(n.elements, e), append(n.data, key...)
	n.size += boltfile.ElementSize + e.keySize + e.valueSize
}

// tree is a bucket that is being written.
type tree struct {
	*boltWriter
	// flags are those of each row.
	flags uint32
	// levels holds the open leaf, and then the open branch at each height.
	levels  []*node
	lastKey []byte
}

func (w *boltWriter) newTree(flags uint32) *tree {
	return &tree{boltWriter: w, flags: flags, levels: []*node{{}}}
}

// beginRow adds a row without its value, which the caller appends to the leaf.
func (t *tree) beginRow(key []byte, valueSize int) (leaf *node, err error) {
	if bytes.Compare(key, t.lastKey) <= 0 {
		return nil, fmt.Errorf("the key %.100q is out of order", key)
	}
	t.lastKey, leaf = append(t.lastKey[:0], key...), t.levels[0]
	if len(leaf.elements) > 0 && boltfile.PageHeaderSize+leaf.size+boltfile.ElementSize+len(key)+valueSize > leafSize {
		err = t.flush(0)
	}
	leaf.add(key, element{valueSize: valueSize})
	return leaf, err
}

func (t *tree) put(key, value []byte) error {
	leaf, err := t.beginRow(key, len(value))
	if err == nil && t.out != nil {
		leaf.data = append(leaf.data, value...)
	}
	return err
}

func (t *tree) putMessage(key []byte, m proto.Message) error {
	leaf, err := t.beginRow(key, proto.Size(m))
	if err == nil && t.out != nil {
		leaf.data, err = proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(leaf.data, m)
	}
	return err
}

// flush writes the open node of a level, and adds it to its parent.
func (t *tree) flush(level int) error {
	n := t.levels[level]
	id, err := t.write(n, level)
	if err != nil {
		return err
	}
	if level+1 == len(t.levels) {
		t.levels = append(t.levels, new(node))
	}
	parent := t.levels[level+1]
	parent.add(n.data[:n.elements[0].keySize], element{child: id})
	*n = node{elements: n.elements[:0], data: n.data[:0]}
	if boltfile.PageHeaderSize+parent.size <= writtenPageSize || len(parent.elements) < 4 {
		return nil
	}
	// bbolt cannot delete under a branch with one child, so two are kept for the next.
	kept := parent.takeLast(2)
	err = t.flush(level + 1)
	*parent = kept
	return err
}

// takeLast moves a branch's last children to a new branch.
func (n *node) takeLast(count int) (last node) {
	split := len(n.elements) - count
	for _, e := range n.elements[split:] {
		last.size += boltfile.ElementSize + e.keySize
	}
	keys := len(n.data) - (last.size - count*boltfile.ElementSize)
	last.elements, last.data = slices.Clone(n.elements[split:]), slices.Clone(n.data[keys:])
	n.elements, n.data, n.size = n.elements[:split], n.data[:keys], n.size-last.size
	return last
}

// finish writes what is open, and returns the root page.
func (t *tree) finish() (root uint64, err error) {
	level := 0
	for ; level+1 < len(t.levels); level++ {
		if err := t.flush(level); err != nil {
			return 0, err
		}
	}
	return t.write(t.levels[level], level)
}

func (t *tree) write(n *node, level int) (id uint64, err error) {
	id, overflow := t.pages, uint64((boltfile.PageHeaderSize+n.size-1)/writtenPageSize)
	if t.pages += 1 + overflow; t.out == nil {
		return id, nil
	}
	kind := uint16(boltfile.LeafPage)
	if level > 0 {
		kind = boltfile.BranchPage
	}
	page := appendPageHeader(t.page[:0], id, kind, len(n.elements), overflow)
	// An element locates its key relative to itself.
	offset := len(n.elements) * boltfile.ElementSize
	for _, e := range n.elements {
		if kind == boltfile.LeafPage {
			page = native.AppendUint32(page, t.flags)
		}
		page = native.AppendUint32(native.AppendUint32(page, uint32(offset)), uint32(e.keySize))
		if kind == boltfile.LeafPage {
			page = native.AppendUint32(page, uint32(e.valueSize))
		} else {
			page = native.AppendUint64(page, e.child)
		}
		offset += e.keySize + e.valueSize - boltfile.ElementSize
	}
	t.page = page
	for _, part := range [][]byte{page, n.data, padding(len(page) + len(n.data))} {
		if _, err := t.out.Write(part); err != nil {
			return 0, err
		}
	}
	return id, nil
}
