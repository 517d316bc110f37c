package bbolt

import (
	"bytes"
	"fmt"
	"hash/fnv"
	"io"
	"slices"
	"sync"

	"github.com/rungkv/rung/modules/core/backend"
)

// auditor checks a file, as it was when it was opened, by parsing its pages
// itself, as bbolt has no checksums. It reads through the descriptor, so the
// pages do not join the process's resident memory.
type auditor struct {
	from     io.ReaderAt
	pageSize int

	// mu guards the rest once the file is open.
	mu sync.Mutex
	// claimed says of each page whether it is known to be in use or free.
	claimed []bool
	// buffers holds one page for each level that is being visited.
	buffers []page
	// leaves has an entry for each page, until all are checked.
	leaves []leafEntry
	// next is the first page that the pass over all leaves has yet to reach.
	next pageID
	// links is the XOR of the links between leaves, each taken once from either
	// side. It ends as zero unless rows are missing there.
	links   uint32
	failure error
}

// auditBranches checks the branches, the list of free pages and a few leaves, which are
// about a hundredth of the file. That shows that no pointer leads to a free page, where
// old rows lie with good checksums, and so makes the file safe to read.
func (f *file) auditBranches() (_ *auditor, err error) {
	defer catch(&err)
	info, err := f.handle.OS().Stat()
	if err != nil {
		return nil, err
	}
	a := &auditor{from: f.handle.OS(), pageSize: f.db.Info().PageSize}
	meta, err := a.newestMeta()
	if err != nil {
		return nil, err
	}
	pages := native.Uint64(meta[metaPages:])
	if pages > uint64(info.Size())/uint64(a.pageSize) {
		return nil, corrupt(fmt.Sprintf("it has %d of its %d bytes", info.Size(), pages*uint64(a.pageSize)))
	}
	a.claimed, a.leaves = make([]bool, pages), make([]leafEntry, pages)
	a.claimed[0], a.claimed[1] = true, true
	if err := a.claimFree(pageID(native.Uint64(meta[metaFreelist:]))); err != nil {
		return nil, err
	}
	_, err = a.visit(pageID(native.Uint64(meta[metaRoot:])), 0, nil, &tree{ofBuckets: true})
	if err == nil && !slices.ContainsFunc(a.leaves, func(l leafEntry) bool { return l.unchecked }) {
		err = a.finish()
	}
	return a, err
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

// readStart returns a page without its overflow, valid until the next read for
// that level.
func (a *auditor) readStart(id pageID, level int) (page, error) {
	for len(a.buffers) <= level {
		a.buffers = append(a.buffers, make(page, a.pageSize))
	}
	p := a.buffers[level][:a.pageSize]
	if _, err := a.from.ReadAt(p, int64(id)*int64(a.pageSize)); err != nil {
		return nil, err
	}
	if p.id() != id {
		return nil, damagedPage(id)
	}
	return p, nil
}

// readOverflow completes what readStart returned.
func (a *auditor) readOverflow(p page, level int) (page, error) {
	p = append(p, make(page, int(p.overflow())*a.pageSize)...)
	a.buffers[level] = p
	_, err := a.from.ReadAt(p[a.pageSize:], int64(p.id()+1)*int64(a.pageSize))
	return p[:len(p):len(p)], err
}

// read claims a page and returns it.
func (a *auditor) read(id pageID, level int) (page, error) {
	if err := a.claim(id); err != nil {
		return nil, err
	}
	return a.readClaimed(id, level)
}

// readClaimed returns a page that is claimed, and claims its overflow.
func (a *auditor) readClaimed(id pageID, level int) (page, error) {
	p, err := a.readStart(id, level)
	if err != nil {
		return nil, err
	}
	for i := range p.overflow() {
		if err := a.claim(id + 1 + i); err != nil {
			return nil, err
		}
	}
	return a.readOverflow(p, level)
}

func (a *auditor) claimFree(id pageID) error {
	p, err := a.read(id, 0)
	if err != nil {
		return err
	}
	if p.kind() != freelistPage {
		return damagedPage(id)
	}
	for id := range p.freeIDs {
		if err := a.claim(id); err != nil {
			return err
		}
	}
	return nil
}

// tree is the state of a visit to the tree of buckets, or to a table's.
type tree struct {
	ofBuckets bool
	table     backend.Table
	// last is the branch key of the leaf that was passed last.
	last []byte
}

// follow checks that a leaf's branch key is above those before it. bbolt finds
// its way by them.
func (t *tree) follow(key []byte, leaf pageID) error {
	if bytes.Compare(key, t.last) <= 0 {
		return damagedPage(leaf)
	}
	t.last = append(t.last[:0], key...)
	return nil
}

// visit checks the subtree at id, which begins with the given key unless it is
// a root, and reports whether it is a leaf.
func (a *auditor) visit(id pageID, level int, first []byte, t *tree) (isLeaf bool, err error) {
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
		if t.ofBuckets {
			return true, a.visitBuckets(p, level)
		}
		return true, a.checkRows(p, t.table)
	case p.kind() != branchPage || p.count() == 0:
		return false, damagedPage(id)
	}
	if key, _ := p.branch(0); first != nil && !bytes.Equal(key, first) {
		return false, damagedPage(id)
	}
	// A branch's children are all leaves, or none is.
	for i := 0; i < p.count() && err == nil; i++ {
		key, child := p.branch(i)
		if isLeaf && !t.ofBuckets {
			err = a.postpone(child, t.table, key)
		} else {
			isLeaf, err = a.visit(child, level+1, key, t)
		}
		if isLeaf && err == nil {
			err = t.follow(key, child)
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
	if string(name) != tableListName {
		// The sequence links the table's end, which also comes before its first row.
		end := sumKey(table, nil)
		a.links ^= uint32(native.Uint64(header[8:])) ^ end.after(end)
	}
	switch root, inline := pageID(native.Uint64(header)), page(header[bucketHeaderSize:]); {
	case root != 0:
		_, err = a.visit(root, level, nil, &tree{table: table})
	case inline.kind() != leafPage:
		err = corrupt(fmt.Sprintf("the page of bucket %q is damaged", name))
	default:
		err = a.checkRows(inline, table)
	}
	return err
}
