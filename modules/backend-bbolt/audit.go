package bbolt

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"io"
	"math"

	"github.com/rungkv/rung/modules/core/backend"
)

// The layout of version 2 of bbolt's file, in the machine's byte order.
const (
	pageHeaderSize, elementSize, bucketHeaderSize = 16, 16, 16

	branchPage, leafPage, freelistPage = 0x01, 0x02, 0x10
	holdsBucket                        = 0x01

	metaRoot, metaFreelist, metaPages, metaTransaction, metaChecksum, metaSize = 16, 32, 40, 48, 56, 64
)

var native = binary.NativeEndian

type pageID uint64

// page is a page with its overflow. Reading outside it panics, which an audit
// takes for damage.
type page []byte

func (p page) id() pageID       { return pageID(native.Uint64(p)) }
func (p page) kind() uint16     { return native.Uint16(p[8:]) }
func (p page) count() int       { return int(native.Uint16(p[10:])) }
func (p page) overflow() pageID { return pageID(native.Uint32(p[12:])) }

func (p page) branch(i int) (key []byte, child pageID) {
	e := p[pageHeaderSize+i*elementSize:]
	return e[native.Uint32(e):][:native.Uint32(e[4:])], pageID(native.Uint64(e[8:]))
}

func (p page) leaf(i int) (flags uint32, key, value []byte) {
	e := p[pageHeaderSize+i*elementSize:]
	data, keySize := e[native.Uint32(e[4:]):], native.Uint32(e[8:])
	return native.Uint32(e), data[:keySize], data[keySize:][:native.Uint32(e[12:])]
}

// depth is how much of a file an audit reads.
type depth bool

const (
	// skeleton is all but the tables' leaves, about a hundredth of the file. It
	// shows that no pointer leads to a free page, where old rows lie with good
	// checksums, and so makes the file safe to read.
	skeleton depth = false
	// everything makes it safe to write. bbolt trusts each page that it rewrites.
	everything depth = true
)

// auditor checks a file without bbolt, which has no means to. It reads through
// the descriptor, so the pages do not join the process's resident memory.
type auditor struct {
	from     io.ReaderAt
	pageSize int
	depth    depth
	// claimed says of each page whether it is known to be in use or free.
	claimed []bool
	// buffers holds one page for each level that is being visited.
	buffers []page
}

// audit checks a file that is not being written.
func (f *file) audit(d depth) (err error) {
	defer catch(&err)
	info, err := f.os.Stat()
	if err != nil {
		return err
	}
	a := auditor{from: f.os, pageSize: f.db.Info().PageSize, depth: d}
	meta, err := a.newestMeta()
	if err != nil {
		return err
	}
	pages := native.Uint64(meta[metaPages:])
	if pages > uint64(info.Size())/uint64(a.pageSize) {
		return corrupt(fmt.Sprintf("it has %d of its %d bytes", info.Size(), pages*uint64(a.pageSize)))
	}
	a.claimed = make([]bool, pages)
	a.claimed[0], a.claimed[1] = true, true
	if err := a.claimFree(pageID(native.Uint64(meta[metaFreelist:]))); err != nil {
		return err
	}
	_, err = a.visit(pageID(native.Uint64(meta[metaRoot:])), 0, nil, tree{whole: true, leaf: a.visitBuckets})
	return err
}

// newestMeta requires both meta pages to be good. Each is written within one
// sector, so a bad one is damage, and the other may lack synced batches.
func (a *auditor) newestMeta() (newest []byte, err error) {
	for i := range 2 {
		meta := make([]byte, metaSize)
		if _, err := a.from.ReadAt(meta, int64(i*a.pageSize+pageHeaderSize)); err != nil {
			return nil, err
		}
		sum := fnv.New64a()
		_, _ = sum.Write(meta[:metaChecksum])
		if sum.Sum64() != native.Uint64(meta[metaChecksum:]) {
			return nil, corrupt(fmt.Sprintf("meta page %d does not match its checksum", i))
		}
		if newest == nil || native.Uint64(meta[metaTransaction:]) > native.Uint64(newest[metaTransaction:]) {
			newest = meta
		}
	}
	return newest, nil
}

func damagedPage(id pageID) error { return corrupt(fmt.Sprintf("page %d is damaged", id)) }

func (a *auditor) claim(id pageID) error {
	if id >= pageID(len(a.claimed)) || a.claimed[id] {
		return corrupt(fmt.Sprintf("page %d is outside the file, or has two uses", id))
	}
	a.claimed[id] = true
	return nil
}

// read claims a page and returns it, valid until the next read for that level.
func (a *auditor) read(id pageID, level int) (page, error) {
	if err := a.claim(id); err != nil {
		return nil, err
	}
	for len(a.buffers) <= level {
		a.buffers = append(a.buffers, make(page, a.pageSize))
	}
	p, offset := a.buffers[level][:a.pageSize], int64(id)*int64(a.pageSize)
	if _, err := a.from.ReadAt(p, offset); err != nil {
		return nil, err
	}
	if p.id() != id {
		return nil, damagedPage(id)
	}
	for i := range p.overflow() {
		if err := a.claim(id + 1 + i); err != nil {
			return nil, err
		}
	}
	p = append(p, make(page, int(p.overflow())*a.pageSize)...)
	a.buffers[level] = p
	_, err := a.from.ReadAt(p[a.pageSize:], offset+int64(a.pageSize))
	return p[:len(p):len(p)], err
}

func (a *auditor) claimFree(id pageID) error {
	p, err := a.read(id, 0)
	if err != nil {
		return err
	}
	if p.kind() != freelistPage {
		return damagedPage(id)
	}
	count, ids := uint64(p.count()), p[pageHeaderSize:]
	if count == math.MaxUint16 {
		count, ids = native.Uint64(ids), ids[8:]
	}
	for i := range count {
		if err := a.claim(pageID(native.Uint64(ids[8*i:]))); err != nil {
			return err
		}
	}
	return nil
}

// tree says what to do with the leaves of one tree.
type tree struct {
	// whole asks for all the leaves, and not only the first of each branch.
	whole bool
	leaf  func(p page, level int) error
}

// visit checks the subtree at id, which begins with the given key unless it is
// a root, and reports whether it is a leaf.
func (a *auditor) visit(id pageID, level int, first []byte, t tree) (isLeaf bool, err error) {
	p, err := a.read(id, level)
	switch {
	case err != nil:
		return false, err
	case p.kind() == leafPage:
		if first != nil {
			if _, key, _ := p.leaf(0); p.count() == 0 || !bytes.Equal(key, first) {
				return false, damagedPage(id)
			}
		}
		return true, t.leaf(p, level)
	case p.kind() != branchPage || p.count() == 0:
		return false, damagedPage(id)
	}
	if key, _ := p.branch(0); first != nil && !bytes.Equal(key, first) {
		return false, damagedPage(id)
	}
	// A branch's children are all leaves, or none is.
	for i, skip := 0, false; i < p.count() && err == nil; i++ {
		if key, child := p.branch(i); skip {
			err = a.claim(child)
		} else {
			isLeaf, err = a.visit(child, level+1, key, t)
			skip = isLeaf && !t.whole
		}
	}
	return false, err
}

func (a *auditor) visitBuckets(p page, level int) error {
	for i := range p.count() {
		flags, name, header := p.leaf(i)
		if flags != holdsBucket {
			return damagedPage(p.id())
		}
		if err := a.visitBucket(name, header[:len(header):len(header)], level+1); err != nil {
			return err
		}
	}
	return nil
}

func (a *auditor) visitBucket(name, header []byte, level int) (err error) {
	table := backend.Table(name[0])
	rows := chain{table: table, last: sumKey(table, nil)}
	t := tree{whole: a.depth == everything}
	t.leaf = func(p page, _ int) error {
		for i := 0; t.whole && i < p.count(); i++ {
			flags, key, stored := p.leaf(i)
			if flags != 0 {
				return damagedPage(p.id())
			}
			if _, err := rows.follow(key, stored); err != nil {
				return err
			}
		}
		return nil
	}

	switch root, inline := pageID(native.Uint64(header)), page(header[bucketHeaderSize:]); {
	case root != 0:
		_, err = a.visit(root, level, nil, t)
	case inline.kind() != leafPage:
		err = corrupt(fmt.Sprintf("the page of bucket %q is damaged", name))
	default:
		err = t.leaf(inline, level)
	}
	if err != nil || !t.whole || string(name) == rollName {
		return err
	}
	return rows.end(native.Uint64(header[8:]))
}
