package bbolt

import (
	"fmt"
	"math"
	"math/bits"
	"unsafe"
)

// freePages is the set of the pages that one transaction's tree does not use. They
// hold older copies of rows, with good checksums, so a damaged pointer that leads
// to one would otherwise pass.
type freePages struct {
	// bitmap covers the file. It has the pages past the last one in use too.
	bitmap []uint64
	// shift turns an offset into a page's number.
	shift int
}

// readFreePages reads the list of the newest transaction. Nothing may write meanwhile.
func (f *file) readFreePages() (_ freePages, err error) {
	defer catch(&err)
	info, err := f.handle.OS().Stat()
	if err != nil {
		return freePages{}, err
	}
	a := &auditor{from: f.handle.OS(), pageSize: f.db.Info().PageSize}
	meta, err := a.newestMeta()
	if err != nil {
		return freePages{}, err
	}
	all, id := pageID(info.Size())/pageID(a.pageSize), pageID(native.Uint64(meta[metaFreelist:]))
	list, err := a.readStart(id, 0)
	if err == nil && (list.kind() != freelistPage || list.overflow() >= all) {
		err = damagedPage(id)
	}
	if err == nil {
		list, err = a.readOverflow(list, 0)
	}
	if err != nil {
		return freePages{}, err
	}
	free := freePages{bitmap: make([]uint64, all/64+1), shift: bits.TrailingZeros(uint(a.pageSize))}
	for id := range list.freeIDs {
		free.add(id)
	}
	for id := pageID(native.Uint64(meta[metaPages:])); id < all; id++ {
		free.add(id)
	}
	return free, nil
}

// freeIDs yields the pages that a list of free pages names.
func (p page) freeIDs(yield func(pageID) bool) {
	count, ids := uint64(p.count()), p[pageHeaderSize:]
	if count == math.MaxUint16 {
		count, ids = native.Uint64(ids), ids[8:]
	}
	for i := range count {
		if !yield(pageID(native.Uint64(ids[8*i:]))) {
			return
		}
	}
}

func (f freePages) add(id pageID) { f.bitmap[id/64] |= 1 << (id % 64) }

// check refuses a key that lies in a free page of the file that is mapped at an
// address. bbolt copies a few keys out of the map, and those pass.
func (f freePages) check(key []byte, mapped uintptr) error {
	id := (uintptr(unsafe.Pointer(unsafe.SliceData(key))) - mapped) >> f.shift
	if id/64 < uintptr(len(f.bitmap)) && f.bitmap[id/64]&(1<<(id%64)) != 0 {
		return corrupt(fmt.Sprintf("a pointer leads to page %d, which is free", id))
	}
	return nil
}
